// Picks a sample's nearest columns from its row of lower bounds, measuring as few as it can.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/distance.h"
#include "cpu/table.h"

namespace pycrust::cpu {

// A run of whole panels among a table's columns.
struct Window {
  int64_t first, width;
};

class Shortlist {
 public:
  // Column c of the table is listed[places[c]], or listed[c] if `places` is null. Equal points are
  // in their listed order.
  Shortlist(const Table& table, Span listed, const int32_t* places, int64_t count, bool skip_self,
            Team team)
      : table_(table),
        listed_(listed),
        places_(places),
        count_(count),
        skip_self_(skip_self),
        team_(team),
        exact_(4 * (count + 1) + kPanel),
        columns_(2 * table.width + kPanel),
        ids_(batch() + kPanel) {}

  void run(int64_t sample, Window window, float* bounds, int64_t* points, float* distances) {
    const Kernels& kernels = table_.geometry.kernels;
    const auto [first, width] = window;
    std::fill(bounds + std::min(table_.columns.size - first, width), bounds + width, HUGE_VALF);
    if (count_ == 1 && !skip_self_) {  // the least bound mostly settles it
      const auto [column, next] = kernels.lowest(bounds, width);
      measure_ids(sample, table_.ids() + first + column, 1, distances);
      *points = table_.columns[first + column];
      if (*distances < next) return;
    }
    best_.clear();
    // A little more spares most rows a second pass.
    float high =
        std::min(kFar, 1.002f * kernels.ceiling(bounds, width, count_ + skip_self_, exact_.get()));
    for (float low = -1; low < high;) {
      measure(sample, first, bounds, kernels.between(bounds, width, low, high, columns_.get()));
      low = high;
      high = full() ? value(best_.back()) : kFar;
    }
    for (int64_t i = 0; i < count_; ++i) {
      const bool found = i < static_cast<int64_t>(best_.size());
      points[i] = found ? listed_[place(best_[i])] : -1;
      distances[i] = found ? value(best_[i]) : HUGE_VALF;
    }
  }

 private:
  // A distance and a place in one integer, which orders by the first and then the second.
  static uint64_t entry(float value, int32_t place) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return uint64_t{bits & 0x7fffffff} << 32 | place;
  }
  static float value(uint64_t entry) { return float_from_bits(entry >> 32); }
  static int32_t place(uint64_t entry) { return entry & 0x7fffffff; }

  bool full() const { return static_cast<int64_t>(best_.size()) == count_; }
  int64_t batch() const { return 2 * count_ + 2; }

  void measure_ids(int32_t sample, const int32_t* ids, int64_t size, float* out) const {
    const Geometry& geometry = table_.geometry;
    if (!geometry.precomputed()) return geometry.measure(sample, ids, size, out, team_);
    // The only distance with a direction.
    for (int64_t i = 0; i < size; ++i) geometry.measure(ids[i], &sample, 1, out + i, team_);
  }

  // Measures those of the `found` columns that can enter the best, a batch at a time.
  void measure(int32_t sample, int64_t first, const float* bounds, int64_t found) {
    const auto place_of = [&](int64_t column) {
      return places_ ? places_[first + column] : first + column;
    };
    const int64_t most = batch(), self = skip_self_ ? sample : -1;
    int32_t *columns = columns_.get(), *ids = ids_.get();
    for (int64_t at = 0; at < found;) {
      const uint64_t bar = full() ? best_.back() : ~uint64_t{};
      if (bar < entry(0, place_of(columns[at]))) return;  // as among duplicates
      int64_t size = 0;
      for (; size < most && at < found; ++at) {
        const int32_t column = columns[at], place = columns[size] = place_of(column);
        const int32_t id = ids[size] = table_.ids()[first + column];
        size += (entry(bounds[column], place) < bar) & (id != self);
      }
      measure_ids(sample, ids, size, exact_.get());
      admit(columns, size);
    }
  }

  void admit(const int32_t* places, int64_t size) {
    if (best_.empty()) {
      best_.resize(size);
      table_.geometry.kernels.rank(exact_.get(), size, ids_.get());
      for (int64_t i = 0; i < size; ++i) best_[ids_[i]] = entry(exact_[i], places[i]);
      for (int64_t i = 1; places_ && i < size; ++i) sink(best_[i], i);  // ties may be out of order
      return best_.resize(std::min(size, count_));
    }
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t next = entry(exact_[i], places[i]);
      if (!full()) best_.push_back(~uint64_t{});
      if (next < best_.back()) sink(next, best_.size() - 1);
    }
  }

  // Puts `next` in its place among the first `at` entries, which move up over entry `at`.
  void sink(uint64_t next, size_t at) {
    for (; at && best_[at - 1] > next; --at) best_[at] = best_[at - 1];
    best_[at] = next;
  }

  const Table& table_;
  const Span listed_;
  const int32_t* const places_;
  const int64_t count_;
  const bool skip_self_;
  const Team team_;
  Buffer<float> exact_;
  Buffer<int32_t> columns_, ids_;
  std::vector<uint64_t> best_;
};

}  // namespace pycrust::cpu
