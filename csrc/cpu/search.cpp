// Nearest neighbours, and pairs within a radius.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/distance.h"
#include "cpu/operations.h"
#include "cpu/screen.h"

namespace pycrust::cpu {
namespace {

// Picks a sample's nearest columns from its row of lower bounds, measuring as few as it can.
class Shortlist {
 public:
  void run(const Table& table, int64_t sample, float* bounds, int64_t count, bool skip_self,
           int64_t* points, float* distances, Team team) {
    const Kernels& kernels = table.geometry.kernels;
    std::fill(bounds + table.columns.size, bounds + table.width, HUGE_VALF);
    const int64_t rank = count + skip_self;
    float* scratch = exact_.room(4 * rank + kPanel);
    int32_t* columns = columns_.room(2 * table.width + kPanel);
    best_.clear();
    // A little more spares most rows a second pass.
    float high = std::min(kFar, 1.002f * kernels.ceiling(bounds, table.width, rank, scratch));
    for (float low = -1; low < high;) {
      const Found found{bounds, columns, kernels.between(bounds, table.width, low, high, columns)};
      measure(table, sample, found, count, skip_self, team);
      low = high;
      high = full(count) ? value(best_.back()) : kFar;
    }
    for (int64_t i = 0; i < count; ++i) {
      const bool found = i < static_cast<int64_t>(best_.size());
      points[i] = found ? table.columns[column(best_[i])] : -1;
      distances[i] = found ? value(best_[i]) : HUGE_VALF;
    }
  }

 private:
  // A distance and a column in one integer, which orders by the first and then the second.
  static uint64_t entry(float value, int32_t column) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return uint64_t{bits & 0x7fffffff} << 32 | column;
  }
  static float value(uint64_t entry) { return float_from_bits(entry >> 32); }
  static int32_t column(uint64_t entry) { return entry & 0x7fffffff; }

  bool full(int64_t count) const { return static_cast<int64_t>(best_.size()) == count; }

  struct Found {
    const float* bounds;
    int32_t* columns;
    int64_t count;
  };

  // Measures the columns that can enter the best `count`, a batch at a time.
  void measure(const Table& table, int64_t sample, Found found, int64_t count, bool skip_self,
               Team team) {
    const Geometry& geometry = table.geometry;
    const int64_t most = 2 * count + 2;
    int32_t* ids = ids_.room(most + kPanel);
    for (int64_t at = 0; at < found.count;) {
      const uint64_t bar = full(count) ? best_.back() : ~uint64_t{};
      if (bar < entry(0, found.columns[at])) return;  // as among duplicates
      int64_t size = 0;
      for (; size < most && at < found.count; ++at) {
        const int32_t column = found.columns[size] = found.columns[at];
        const int32_t id = ids[size] = table.ids()[column];
        size += (entry(found.bounds[column], column) < bar) & !(skip_self && id == sample);
      }
      if (geometry.precomputed()) {  // the only distance with a direction
        const int32_t self = sample;
        for (int64_t i = 0; i < size; ++i) geometry.measure(ids[i], &self, 1, &exact_[i], team);
      } else if (size) {
        geometry.measure(sample, ids, size, exact_.get(), team);
      }
      admit(geometry.kernels, found.columns, size, count);
    }
  }

  void admit(const Kernels& kernels, const int32_t* columns, int64_t size, int64_t count) {
    if (best_.empty()) {
      best_.resize(size);
      kernels.rank(exact_.get(), size, ids_.get());
      for (int64_t i = 0; i < size; ++i) best_[ids_[i]] = entry(exact_[i], columns[i]);
      return best_.resize(std::min(size, count));
    }
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t next = entry(exact_[i], columns[i]);
      if (!full(count)) best_.push_back(~uint64_t{});
      if (next > best_.back()) continue;
      size_t place = best_.size() - 1;
      for (; place && best_[place - 1] > next; --place) best_[place] = best_[place - 1];
      best_[place] = next;
    }
  }

  Buffer<float> exact_;
  Buffer<int32_t> columns_, ids_;
  std::vector<uint64_t> best_;
};

}  // namespace

void nearest(const Geometry& geometry, const Blocks& blocks, int64_t count, bool skip_self,
             int64_t* points, float* distances, Team team, int64_t memory) {
  const auto demand = [&](int64_t b) {
    const int64_t rows = blocks.samples[b].size, columns = blocks.candidates[b].size;
    return Demand{Table::work(geometry, rows, columns) + rows * count * geometry.point_work(),
                  Table::bytes(geometry, columns) + columns * (8 * 4 + 8) * team.size()};
  };
  schedule(team, blocks.count(), memory, demand, [&](int64_t b, Team own, int64_t share) {
    const int64_t offset = blocks.samples.offsets[b] * count;
    const Span samples = blocks.samples[b];
    if (!samples.size || !blocks.candidates[b].size) {
      std::fill_n(points + offset, samples.size * count, -1);
      std::fill_n(distances + offset, samples.size * count, HUGE_VALF);
      return;
    }
    Table table(geometry, samples, blocks.candidates[b], own, true);
    const int64_t spare = share - demand(b).bytes;
    // Storing the table halves the products, which pays when they are long.
    if (table.symmetric() && geometry.layout.depth > 96 && table.worth_storing(spare / 2)) {
      table.sweep(nullptr, true, own);
    }
    // Short products are bound by the rows of bounds, which should stay in cache.
    const int64_t wanted = table.stored() || geometry.layout.depth < 48 ? 16 : 1 << 20;
    const int64_t affordable = 8 + spare / (2 * own.size() * table.width * 4) / 8 * 8;
    const int64_t height = std::min({geometry.strip_height(), wanted, affordable});

    struct Worker {
      Table::Strip strip;
      Buffer<float> bounds;
      Shortlist shortlist;
    };
    std::vector<Worker> workers(own.size());
    const int64_t step = height * std::clamp<int64_t>(4096 / table.width, 1, 8);
    own.each_piece(samples.size, step, [&](int64_t first, int64_t size, int worker) {
      auto& [strip, buffer, shortlist] = workers[worker];
      float* bounds = buffer.room(height * table.width);
      for (int64_t top = first; top < first + size; top += height) {
        const int64_t rows = std::min(height, first + size - top);
        strip.load(table, top, rows);
        strip.read(0, table.width, bounds, table.width);
        for (int64_t r = 0; r < rows; ++r) {
          const int64_t at = offset + (top + r) * count;
          shortlist.run(table, samples[top + r], bounds + r * table.width, count, skip_self,
                        points + at, distances + at, own.alone());
        }
      }
      own.tick(size);
    });
  });
}

Pairs within(const Geometry& geometry, const Blocks& blocks, const float* radii, Team team,
             int64_t memory) {
  // Each pair is held twice for a moment: in its thread's store, and in the result.
  std::atomic<int64_t> spare_bytes = memory / 3;
  std::vector<LiveList> lists(blocks.candidates.total());
  std::vector<std::vector<ListStore>> stores(blocks.count());
  const auto demand = [&](int64_t b) {
    const int64_t rows = blocks.candidates[b].size, columns = blocks.samples[b].size;
    return Demand{Table::work(geometry, rows, columns),
                  Table::bytes(geometry, columns) + Screen::bytes(geometry, columns) * team.size()};
  };
  schedule(team, blocks.count(), memory / 3, demand, [&](int64_t b, Team own, int64_t) {
    const Table table(geometry, blocks.candidates[b], blocks.samples[b], own);
    const Buffer<float> current(table.width);
    table.gather(radii, current.get());
    std::vector<Screen> screens(own.size());
    stores[b].resize(own.size());
    own.each_piece(table.rows.size, geometry.strip_height(), [&](int64_t top, int64_t rows, int w) {
      screens[w].strip.load(table, top, rows);
      screens[w].run(table, rows, current.get(), current.get(), table.width);
      for (int64_t r = 0; r < rows; ++r) {
        LiveList& list = lists[blocks.candidates.offsets[b] + top + r];
        list = stores[b][w].keep(screens[w].list(r), spare_bytes);
        if (!list.ids) throw MemoryShortage(2 * memory);
      }
      own.tick(rows);
    });
  });
  Pairs pairs;
  pairs.offsets.assign(1, 0);
  for (const LiveList& list : lists) pairs.offsets.push_back(pairs.offsets.back() + list.count);
  pairs.samples.reserve(pairs.offsets.back());
  pairs.distances.reserve(pairs.offsets.back());
  for (const LiveList& list : lists) {
    pairs.samples.insert(pairs.samples.end(), list.ids, list.ids + list.count);
    pairs.distances.insert(pairs.distances.end(), list.values, list.values + list.count);
  }
  return pairs;
}

}  // namespace pycrust::cpu
