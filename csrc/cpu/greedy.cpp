// Lazy greedy k-medoids (Minoux 1978).
//
// A candidate's key bounds its gain from above. The best key is made fresh (screened against the
// current distances), then exact (measured in double); a key that is both and still best is the
// pick. Screening thus decides how much work is done, never what is picked.
//
// A sample that is nearer to a pick than to a candidate never matters to it again. A candidate
// starts dense, screened in batches against its whole block, and turns sparse once the list of
// its live samples is short enough to keep.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "cpu/coarse.h"
#include "cpu/heap.h"
#include "cpu/operations.h"
#include "cpu/screen.h"

namespace pycrust::cpu {
namespace {

constexpr double kRounding = 1 + 1e-5;  // covers the float sums in the kernels
constexpr int64_t kCandidateBytes = 96, kSampleBytes = 32;

struct Candidate {
  LiveList list;           // null ids while dense
  int32_t fresh_at = -1;   // the round in which its key was last computed
  bool exact_key = false;  // in that round
  bool exact_list = false;
};

struct Block {
  Span candidates, samples;
  int64_t first_slot = 0;
  Heap dense;
  // Kept between batches only when the group has a single block.
  std::optional<Table> table;
  Buffer<float> current, weights;
  int32_t gathered_at = -1;
};

struct Worker {
  Screen screen;
  ListStore store;
};

class Greedy {
 public:
  // twins[p] is the number of a block, plus one, in which an earlier candidate equals point p.
  Greedy(const Geometry& geometry, const Cover& problem, int64_t group, int32_t* twins, Team team,
         int64_t memory)
      : geometry_(geometry),
        problem_(problem),
        budget_(problem.budgets[group]),
        twins_(twins),
        team_(team),
        spare_bytes_(memory),
        blocks_(problem.first_block[group + 1] - problem.first_block[group]),
        workers_(team.size()) {
    int64_t slots = 0, b = problem.first_block[group];
    for (Block& block : blocks_) {
      block.candidates = problem.blocks.candidates[b];
      block.samples = problem.blocks.samples[b++];
      block.first_slot = slots;
      slots += block.candidates.size;
    }
    slots_ = slots;
  }

  void run(int64_t* picks) {
    if (single() && std::isinf(problem_.distances[blocks_[0].samples[0]])) {
      picks[round_++] = pick_first();
      team_.tick(1);
    }
    if (round_ < budget_) screen_all(round_ ? picks[0] : -1);
    for (int64_t untold = 0; round_ < budget_; ++round_) {
      picks[round_] = pick_next();
      if (++untold == 16 || round_ + 1 == budget_) team_.tick(std::exchange(untold, 0));
    }
  }

 private:
  bool single() const { return blocks_.size() == 1; }

  void open(Block& block, Team team) {
    if (block.table) return;
    const Table& table = block.table.emplace(geometry_, block.candidates, block.samples, team);
    table.gather(problem_.weights, block.weights.room(table.width));
    block.gathered_at = -1;
  }

  void gather_current(Block& block, Team team) {
    open(block, team);
    if (std::exchange(block.gathered_at, round_) == round_) return;
    block.table->gather(problem_.distances, block.current.room(block.table->width));
  }

  void close(Block& block) {
    if (single()) return;
    block.table.reset();
    block.current = {};
    block.weights = {};
  }

  std::vector<double> sweep(Table& table) {
    const bool store = budget_ > 1 && table.worth_storing(spare_bytes_ * 7 / 8);
    if (store) spare_bytes_ -= table.stored_bytes();
    return table.sweep(problem_.weights, store, team_);
  }

  int64_t pick_first() {
    Block& block = blocks_[0];
    open(block, team_);
    Table& table = *block.table;
    const int64_t point = table.rows[most_central(table, sweep(table), problem_.weights, team_)];
    float* distances = block.current.room(table.width);
    geometry_.measure(point, table.ids(), table.columns.size, distances, team_);
    for (int64_t c = 0; c < table.columns.size; ++c) {
      problem_.distances[table.columns[c]] = distances[c];
      problem_.owners[table.columns[c]] = point;
    }
    return point;
  }

  // The longest list worth keeping: one that is cheaper to walk than its row is to screen.
  int64_t longest_list(const Block& block) const {
    const int64_t worthwhile = single() ? block.samples.size / 16 + 16 : block.samples.size;
    return std::min(worthwhile, affordable_list_);
  }

  // Makes `keys`, all of dense candidates of `block`, fresh.
  void screen(Block& block, std::vector<Key>& keys, Team team, int first_worker) {
    gather_current(block, team);
    const Table& table = *block.table;
    const int64_t count = keys.size(), longest = longest_list(block);
    const double pair_work = table.stored() ? 0.15 : geometry_.pair_work();
    team = team.for_work(pair_work * count * table.width);
    const int64_t height = std::min(table.stored() ? 4 : geometry_.strip_height(),
                                    round_up(pieces(count, team.size()), 8));
    team.each_piece(count, height, [&](int64_t first, int64_t size, int worker) {
      auto& [screen, store] = workers_[first_worker + worker];
      int32_t rows[Geometry::kTallestStrip];
      for (int64_t r = 0; r < size; ++r) rows[r] = keys[first + r].slot - block.first_slot;
      screen.strip.load(table, rows, size);
      screen.run(table, size, block.current.get(), block.weights.get(), longest);
      for (int64_t r = 0; r < size; ++r) {
        Key& key = keys[first + r];
        key.gain = std::min(key.gain, screen.gain(r) * kRounding);
        Candidate& candidate = candidates_[key.slot];
        candidate = {{}, round_};
        if (screen.complete(r)) candidate.list = store.keep(screen.list(r), spare_bytes_);
      }
    });
    close(block);
  }

  void file(Block& block, Key key) {
    (candidates_[key.slot].list.ids ? queue_ : block.dense).push(key);
  }

  // A block stands in the queue under the key of its best dense candidate.
  void queue_block(int64_t b) {
    const Heap& dense = blocks_[b].dense;
    if (!dense.empty())
      queue_.push({dense.top().gain, dense.top().point, static_cast<int32_t>(~b)});
  }

  void screen_all(int64_t picked) {
    candidates_.resize(slots_);
    queue_.reserve(slots_ + blocks_.size());
    if (single() && !blocks_[0].table) {
      open(blocks_[0], team_);
      if (budget_ > 1 && blocks_[0].table->worth_storing(spare_bytes_ * 7 / 8)) {
        sweep(*blocks_[0].table);
      }
    }
    // A quarter of the memory at most goes to the lists being drawn up.
    const int64_t drafts = 4 * 8 * geometry_.strip_height() * team_.size();
    affordable_list_ = std::min(spare_bytes_ / drafts, spare_bytes_ / (4 * slots_));

    std::vector<std::vector<Key>> keys(blocks_.size());
    team_.each(blocks_.size(), [&](int64_t b, int worker) {
      Block& block = blocks_[b];
      keys[b].reserve(block.candidates.size);
      for (int64_t row = 0; row < block.candidates.size; ++row) {
        if (block.candidates[row] == picked) continue;
        keys[b].push_back({HUGE_VAL, static_cast<int32_t>(block.candidates[row]),
                           static_cast<int32_t>(block.first_slot + row)});
      }
      if (!keys[b].empty()) screen(block, keys[b], single() ? team_ : team_.alone(), worker);
    });
    for (size_t b = 0; b < blocks_.size(); ++b) {
      for (const Key& key : std::exchange(keys[b], {})) file(blocks_[b], key);
      queue_block(b);
    }
  }

  int64_t block_of(int64_t slot) const {
    const auto after = [](int64_t s, const Block& block) { return s < block.first_slot; };
    return std::upper_bound(blocks_.begin(), blocks_.end(), slot, after) - blocks_.begin() - 1;
  }

  // The exact gain. Measures the list first, unless that has been done.
  double exact_gain(const Key& key, LiveList list, bool measured) {
    if (!measured) {
      geometry_.measure(key.point, list.ids, list.count, list.values, team_);
      for (int32_t i = 0; i < list.count && !geometry_.precomputed(); ++i) {
        if (list.values[i] == 0 && list.ids[i] > key.point) {
          twins_[list.ids[i]] = block_of(key.slot) + 1;
        }
      }
    }
    double gain = 0;
    for (int32_t i = 0; i < list.count; ++i) {
      const double step = double{problem_.distances[list.ids[i]]} - list.values[i];
      gain += std::max(step, 0.0) * (problem_.weights ? problem_.weights[list.ids[i]] : 1);
    }
    return gain;
  }

  // The twin always ties with the earlier candidate, and gains nothing once that is picked.
  // Without this, each copy of a much repeated row would be measured.
  bool is_twin(const Key& key) const {
    return twins_[key.point] && twins_[key.point] == block_of(key.slot) + 1;
  }

  // Leaves a dense candidate's measured list in `lone_`, and returns its gain.
  double measure_dense(Block& block, const Key& key) {
    team_.tick();
    gather_current(block, team_);
    const int32_t row = key.slot - block.first_slot;
    lone_.strip.load(*block.table, &row, 1);
    lone_.run(*block.table, 1, block.current.get(), block.weights.get(), block.samples.size);
    close(block);
    lone_slot_ = key.slot;
    return exact_gain(key, lone_.list(0), false);
  }

  int64_t apply(int64_t point, LiveList list) {
    for (int32_t i = 0; i < list.count; ++i) {
      if (list.values[i] >= problem_.distances[list.ids[i]]) continue;
      problem_.distances[list.ids[i]] = list.values[i];
      problem_.owners[list.ids[i]] = point;
    }
    return point;
  }

  // Takes one step with the best dense candidate of block b; returns it if it is the pick.
  int64_t advance_block(int64_t b, int64_t& batch) {
    Block& block = blocks_[b];
    Key key = block.dense.top();
    Candidate& best = candidates_[key.slot];
    if (best.fresh_at != round_) {
      team_.tick();
      std::vector<Key> stale, fresh;
      while (!block.dense.empty() && (!single() || static_cast<int64_t>(stale.size()) < batch)) {
        key = block.dense.pop();
        (candidates_[key.slot].fresh_at == round_ ? fresh : stale).push_back(key);
      }
      screen(block, stale, team_, 0);
      for (const Key& each : stale) file(block, each);
      for (const Key& each : fresh) block.dense.push(each);
      batch = std::min<int64_t>(2 * batch, 128 * team_.size());
      return -1;
    }
    block.dense.pop();
    if (best.exact_key) {
      if (lone_slot_ != key.slot) measure_dense(block, key);
      return apply(key.point, lone_.list(0));
    }
    if (is_twin(key)) {
      key.gain = 0;
      best = {{twins_, nullptr, 0}, round_, true, true};
    } else {
      key.gain = measure_dense(block, key);
      best = {workers_[0].store.keep(lone_.list(0), spare_bytes_), round_, true, true};
    }
    file(block, key);
    return -1;
  }

  // In a large problem each step waits on memory. The next is one of the top's four children.
  void prefetch_next() const {
    if (queue_.size() < 21) return;
    for (int place = 1; place < 21; ++place) {
      const Candidate& next = candidates_[std::max(queue_[place].slot, 0)];
      if (place > 4) {
        __builtin_prefetch(&next);
      } else {
        __builtin_prefetch(next.list.ids);
        __builtin_prefetch(next.list.values);
      }
    }
    asm volatile("");  // or GCC finds that the function does nothing, and drops its calls
  }

  int64_t pick_next() {
    int64_t batch = 8 * team_.size();
    for (int64_t step = 1;; ++step) {
      if (step % 256 == 0) team_.tick();
      Key key = queue_.top();
      if (key.slot < 0) {
        queue_.pop();
        const int64_t pick = advance_block(~key.slot, batch);
        queue_block(~key.slot);
        if (pick >= 0) return pick;
        continue;
      }
      if (slots_ > 50'000) prefetch_next();
      Candidate& best = candidates_[key.slot];
      LiveList& list = best.list;
      if (best.fresh_at != round_) {
        const Gain bound = geometry_.kernels.thin(list.ids, list.values, list.count,
                                                  problem_.distances, problem_.weights);
        list.count = bound.live;
        key.gain = std::min(key.gain, bound.sum * kRounding);
        best.fresh_at = round_;
        best.exact_key = false;
      } else if (!best.exact_key) {
        if (!best.exact_list && is_twin(key)) list.count = 0;
        key.gain = exact_gain(key, list, std::exchange(best.exact_list, true));
        best.exact_key = true;
      } else {
        return apply(queue_.pop().point, list);
      }
      queue_.replace_top(key);
    }
  }

  const Geometry& geometry_;
  const Cover& problem_;
  const int64_t budget_;
  int32_t* const twins_;
  const Team team_;
  std::atomic<int64_t> spare_bytes_;
  std::vector<Block> blocks_;
  std::vector<Worker> workers_;
  std::vector<Candidate> candidates_;
  Heap queue_;
  Screen lone_;
  int64_t slots_ = 0, lone_slot_ = -1, affordable_list_ = 0;
  int32_t round_ = 0;
};

}  // namespace

void cover(const Geometry& geometry, const Cover& problem, Team team, int64_t memory) {
  const auto demand = [&](int64_t group) {
    Demand all{};
    if (!problem.budgets[group]) return all;
    const int64_t first = problem.first_block[group], last = problem.first_block[group + 1];
    int64_t widest = 0;
    for (int64_t b = first; b < last; ++b) {
      const int64_t rows = problem.blocks.candidates[b].size;
      const int64_t columns = problem.blocks.samples[b].size;
      all.work += Table::work(geometry, rows, columns) + 100.0 * rows;
      all.bytes += rows * kCandidateBytes + sizeof(Block);
      widest = std::max(widest, columns);
    }
    const int64_t open = Table::bytes(geometry, widest) + widest * kSampleBytes;
    all.bytes += last - first > 1 ? open * team.size() : open + widest * 8 * team.size();
    return all;
  };
  std::vector<int64_t> first_pick(problem.groups + 1);
  for (int64_t group = 0; group < problem.groups; ++group) {
    first_pick[group + 1] = first_pick[group] + problem.budgets[group];
  }
  const Buffer<int32_t> twins(geometry.space.n, 0);
  schedule(team, problem.groups, memory, demand, [&](int64_t group, Team own, int64_t share) {
    if (!problem.budgets[group]) return;
    const int64_t b = problem.first_block[group];
    const auto coarse = problem.first_block[group + 1] > b + 1
                            ? std::nullopt
                            : coarse_for_pairs(geometry, problem.blocks.candidates[b],
                                               problem.blocks.samples[b], own);
    Greedy(coarse ? *coarse : geometry, problem, group, twins.get(), own,
           (share - demand(group).bytes) * 3 / 4)
        .run(problem.picks + first_pick[group]);
  });
}

}  // namespace pycrust::cpu
