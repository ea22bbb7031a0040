// Greedy k-medoids: sorts the groups into waves that fit in memory, and runs each wave's rounds.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "distances.cuh"
#include "operations.h"
#include "rounds.cuh"
#include "stored.cuh"

namespace pycrust::cuda {
namespace {

constexpr int64_t kGrid = 1056;  // thread blocks that fill a large GPU a few times over

// How the groups and their blocks are numbered on the device.
struct Layout {
  explicit Layout(const Cover& problem) {
    for (int32_t g = 0; g < problem.groups; ++g) add_group(problem, g);
  }

  std::vector<Group> groups;
  std::vector<Block> blocks;
  std::vector<Progress> progress;
  int32_t strips = 0;
  int32_t picks = 0;

 private:
  void add_group(const Cover& problem, int32_t g) {
    Group& group = groups.emplace_back();
    group.first_block = problem.first_block[g];
    group.end_block = problem.first_block[g + 1];
    group.first_strip = strips;
    int64_t all_candidates = 0;
    Phase phase = Phase::stalled;
    blocks.resize(group.end_block);
    for (int32_t block = group.first_block; block < group.end_block; ++block) {
      const Span candidates = problem.blocks.candidates[block],
                 samples = problem.blocks.samples[block];
      blocks[block] = {g, strips};
      strips += divide_up(candidates.size, kTile);
      if (candidates.size == 0 || problem.budgets[g] == 0) continue;
      if (samples.size == 0) throw std::invalid_argument("a block has candidates but no samples");
      all_candidates += candidates.size;
      group.most_samples = std::max<int64_t>(group.most_samples, samples.size);
      if (std::isinf(problem.distances[samples[0]])) phase = Phase::opening;
    }
    if (problem.budgets[g] > all_candidates) {
      throw std::invalid_argument("a budget exceeds its group's candidates");
    }
    group.end_strip = strips;
    group.pickers = std::min(divide_up(group.most_samples, kTile), kGrid);
    group.first_pick = picks;
    picks += group.budget = problem.budgets[g];
    progress.push_back({phase});
  }
};

// What a group adds to its wave. Whether it stores its distances changes no gain, and so no pick.
struct Plan {
  Plan(const Blocks& blocks, const Layout& layout, int32_t g, int64_t room) : number(g) {
    const Group& group = layout.groups[g];
    bytes = sizeof number + (group.pickers + group.end_strip - group.first_strip) * sizeof(Task);
    int64_t storage = 0;
    for (int32_t block = group.first_block; block < group.end_block; ++block) {
      const int64_t samples = blocks.samples[block].size;
      storage += samples * blocks.candidates[block].size * sizeof(float) +
                 divide_up(samples, kTile) * sizeof(Task);
    }
    stored = group.budget > 1 && bytes + storage <= room;
    if (stored) bytes += storage;
  }

  int32_t number;
  int64_t bytes;
  bool stored;
};

// Groups that take their rounds together. Either all of them store their distances or none does.
class Wave {
 public:
  Wave(Call& call, const Space& space, const Blocks& blocks, const Layout& layout, Rounds& rounds,
       std::vector<int32_t> numbers, int64_t& picks_made)
      : call_(call),
        scratch_(call),
        space_(space),
        blocks_(blocks),
        layout_(layout),
        rounds_(rounds),
        numbers_(std::move(numbers)),
        picks_made_(picks_made) {
    std::vector<Task> pickers;
    for (const int32_t g : numbers_) add_tasks(pickers, g, layout.groups[g].pickers);
    Sweep sweep(space, blocks.candidates, blocks.samples);
    for_each_block([&](int32_t block) {
      sweep.add(block);
      most_strips_ = std::max(most_strips_, divide_up(blocks.candidates[block].size, kTile));
    });
    strips_ = sweep.size();
    slices_ = sweep.slices(scratch_);
    pickers_ = scratch_.upload(pickers);
    picker_count_ = pickers.size();
    device_numbers_ = scratch_.upload(numbers_);
  }

  // Works out every distance once.
  Stored keep_distances(const Points& points) {
    Sweep sweep(space_, blocks_.samples, blocks_.candidates);
    std::vector<int64_t> offsets(layout_.groups[numbers_.back()].end_block);
    int64_t pairs = 0;
    bool symmetric = space_.metric != Metric::precomputed;
    for_each_block([&](int32_t block) {
      sweep.add(block);
      offsets[block] = pairs;
      const Span rows = blocks_.samples[block], cols = blocks_.candidates[block];
      pairs += rows.size * cols.size;
      symmetric = symmetric && std::equal(rows.begin(), rows.end(), cols.begin(), cols.end());
    });
    const Stored stored{scratch_.take<float>(pairs), scratch_.upload(offsets), symmetric, true};
    for (const Slice& slice : sweep.slices(scratch_)) {
      // Few long thread blocks would leave much of the GPU idle while the last of them finish.
      const int32_t shares = std::min(divide_up(8 * kGrid, slice.count), most_strips_);
      with_distances(points, RowsAre::samples, [&](auto source) {
        call_.launch(store<decltype(source)>, slice.count * shares, kTileThreads, source,
                     rounds_.samples, rounds_.candidates, slice, shares, stored);
      });
      call_.poll(picks_made_);
    }
    return stored;
  }

  // Launches rounds in batches, looking at the progress only between them, until all the picks
  // are made. The rows of `distances` are samples.
  template <class Distances>
  void run(const Distances& distances) {
    using Clock = std::chrono::steady_clock;
    constexpr auto kBatchTime = std::chrono::milliseconds(10);
    const int64_t picks_before = picks_made_;
    Standing now = standing(layout_.progress);
    if (now.opening) {
      survey_all<Phase::opening>(distances);
      pick_once(distances);
    }
    for (int64_t batch = 4; now.most_left > 0;) {
      if (now.opening || now.stalled) {
        call_.launch(rescale, numbers_.size(), 1024, rounds_, device_numbers_);
        survey_all<Phase::rescaled>(distances);
      }
      const auto start = Clock::now();
      for (int64_t round = 0; round < std::min(batch, now.most_left); ++round) {
        pick_once(distances);
        update_gains(distances);
      }
      now = standing(call_.download(rounds_.progress, numbers_.back() + 1));
      call_.poll(picks_made_ = picks_before + now.made);
      batch = Clock::now() - start < kBatchTime ? 4 * batch : (batch + 1) / 2;
      batch = std::min(batch, now.most_left);
    }
  }

 private:
  struct Standing {
    int64_t made = 0, most_left = 0;
    bool opening = false, stalled = false;
  };

  Standing standing(const std::vector<Progress>& progress) const {
    Standing all;
    for (const int32_t g : numbers_) {
      all.made += progress[g].made;
      all.most_left = std::max<int64_t>(all.most_left, layout_.groups[g].budget - progress[g].made);
      all.opening |= progress[g].phase == Phase::opening;
      all.stalled |= progress[g].phase == Phase::stalled;
    }
    return all;
  }

  template <class Visit>
  void for_each_block(Visit visit) const {
    for (const int32_t g : numbers_) {
      const Group& group = layout_.groups[g];
      for (int32_t block = group.first_block; block < group.end_block; ++block) visit(block);
    }
  }

  template <Phase When, class Distances>
  void survey_all(const Distances& distances) {
    for (const Slice& slice : slices_) {
      call_.launch(survey<Distances, When>, slice.count, kTileThreads, distances, rounds_, slice);
      call_.poll(picks_made_);
    }
  }

  template <class Distances>
  void pick_once(const Distances& distances) {
    ++rounds_.round;
    call_.launch(pick<Distances>, picker_count_, kTileThreads, distances.turned(), rounds_,
                 pickers_);
    std::swap(rounds_.progress, rounds_.next_progress);
  }

  // In a very large block, an early round is long enough to need cutting up for Ctrl-C.
  template <class Distances>
  void update_gains(const Distances& distances) {
    const int32_t grid = std::min(strips_, kGrid), parts = divide_up(most_strips_, 2 * kGrid);
    for (int32_t part = 0; part < parts; ++part) {
      if (part > 0) call_.poll(picks_made_);
      call_.launch(update<Distances>, grid, kTileThreads, distances, rounds_, part * grid,
                   parts * grid);
    }
  }

  Call& call_;
  Scratch scratch_;
  const Space& space_;
  const Blocks& blocks_;
  const Layout& layout_;
  Rounds& rounds_;
  const std::vector<int32_t> numbers_;  // of its groups, ascending
  int64_t& picks_made_;
  const int32_t* device_numbers_ = nullptr;
  std::vector<Slice> slices_;  // of candidates
  const Task* pickers_ = nullptr;
  int64_t picker_count_ = 0;
  int64_t strips_ = 0;
  int64_t most_strips_ = 0;  // in one block
};

// The state that all waves share.
Rounds start_rounds(Call& call, Scratch& scratch, const DevicePairs& pairs, const Cover& problem,
                    const Layout& layout) {
  const int64_t n = pairs.points.space.n, entries = problem.blocks.samples.total();
  const int32_t blocks = problem.blocks.count();
  Rounds r{};
  r.candidates = pairs.candidates;
  r.samples = pairs.samples;
  r.groups = scratch.upload(layout.groups);
  r.blocks = scratch.upload(layout.blocks);
  r.first_places = scratch.filled<Place>(n, 0xff);
  r.next_places = scratch.take<Place>(entries);
  r.weights = scratch.upload(problem.weights, n);
  r.distances = scratch.upload(problem.distances, n);
  r.earlier = scratch.take<float>(n);
  r.owners = scratch.filled<int32_t>(n, 0xff);
  r.picks = scratch.take<int32_t>(layout.picks);
  r.gains = scratch.filled<int64_t>(problem.blocks.candidates.total(), 0);
  r.tops = scratch.take<Rank>(layout.strips);
  r.leaders = scratch.take<Place>(layout.strips);
  r.progress = scratch.upload(layout.progress);
  r.next_progress = scratch.upload(layout.progress);
  r.change_counts = scratch.filled<Counter>(blocks + 1, 0);
  r.changes = scratch.take<int32_t>(entries);
  r.queued = r.change_counts + blocks;
  r.queue = scratch.take<Task>(layout.strips);
  call.launch(chain_places, divide_up(entries, kTileThreads), kTileThreads, r, blocks);
  return r;
}

}  // namespace

void cover(Call& call, const Space& space, const Cover& problem) {
  const Layout layout(problem);
  if (layout.picks == 0) return;
  Scratch scratch(call);
  const DevicePairs pairs(call, scratch, space, problem.blocks);
  Rounds rounds = start_rounds(call, scratch, pairs, problem, layout);

  const int64_t offset_bytes = problem.blocks.count() * sizeof(int64_t);
  const int64_t room = call.spare_bytes() - offset_bytes;
  std::vector<Plan> plans;
  for (int32_t g = 0; g < problem.groups; ++g) {
    if (problem.budgets[g] == 0) continue;
    call.require(offset_bytes + plans.emplace_back(problem.blocks, layout, g, room).bytes);
  }
  std::stable_partition(plans.begin(), plans.end(), [](const Plan& plan) { return plan.stored; });

  int64_t picks_made = 0;
  for (auto plan = plans.begin(); plan != plans.end();) {
    const bool stored = plan->stored;
    std::vector<int32_t> numbers;
    for (int64_t bytes = 0; plan != plans.end() && plan->stored == stored; ++plan) {
      if ((bytes += plan->bytes) > room) break;
      numbers.push_back(plan->number);
    }
    Wave wave(call, space, problem.blocks, layout, rounds, std::move(numbers), picks_made);
    if (stored) {
      wave.run(wave.keep_distances(pairs.points));
    } else {
      with_distances(pairs.points, RowsAre::samples, [&](auto source) { wave.run(source); });
    }
  }

  call.download(rounds.distances, space.n, problem.distances);
  const std::vector<int32_t> owners = call.download(rounds.owners, space.n);
  for (int64_t i = 0; i < space.n; ++i) {
    if (owners[i] >= 0) problem.owners[i] = owners[i];
  }
  const std::vector<int32_t> picked = call.download(rounds.picks, layout.picks);
  std::copy(picked.begin(), picked.end(), problem.picks);
}

}  // namespace pycrust::cuda
