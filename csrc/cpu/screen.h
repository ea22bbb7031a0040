// Finds, for a strip of candidates, the samples that each could bring nearer.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/table.h"

namespace pycrust::cpu {

// The live samples of one candidate, with their distances to it or lower bounds on those.
struct LiveList {
  int32_t* ids = nullptr;
  float* values = nullptr;
  int32_t count = 0;
};

// One thread's scratch space for screening.
class Screen {
 public:
  static int64_t bytes(const Geometry& geometry, int64_t longest) {
    return geometry.strip_height() * (longest + kSpare) * 8;
  }

  // Screens the rows loaded into `strip` against `current` and `weights`, which go by column.
  // Lists of more than `longest` samples are given up.
  void run(const Table& table, int64_t rows, const float* current, const float* weights,
           int64_t longest) {
    const Kernels& kernels = table.geometry.kernels;
    const int64_t step = rows == 1 ? kSpare - kPanel : Table::kTileColumns;
    longest_ = longest;
    room_ = std::min(longest + kSpare, table.width + kPanel);
    float* tile = tile_.room(std::max(round_up(rows, 8) * Table::kTileColumns, 8 * kSpare));
    ids_.room(rows * room_);
    values_.room(rows * room_);
    gains_.assign(rows, 0);
    counts_.assign(rows, 0);
    for (int64_t left = 0; left < table.width; left += step) {
      const int64_t size = std::min(step, table.width - left);
      strip.read(left, size, tile, size);
      for (int64_t r = 0; r < rows; ++r) {
        const int64_t at = r * room_ + counts_[r];
        const Gain part = kernels.gain(tile + r * size, current + left, weights + left, left, size,
                                       complete(r) ? ids_.get() + at : nullptr, values_.get() + at);
        gains_[r] += part.sum;
        counts_[r] += part.live;
      }
    }
    for (int64_t r = 0; r < rows; ++r) {
      if (!complete(r)) continue;
      const LiveList live = list(r);
      for (int32_t i = 0; i < live.count; ++i) live.ids[i] = table.ids()[live.ids[i]];
    }
  }

  double gain(int64_t r) const { return gains_[r]; }
  bool complete(int64_t r) const { return counts_[r] <= longest_; }
  LiveList list(int64_t r) const { return {&ids_[r * room_], &values_[r * room_], counts_[r]}; }

  Table::Strip strip;

 private:
  static constexpr int64_t kSpare = 2 * Table::kTileColumns + kPanel;
  int64_t longest_ = 0, room_ = 0;
  Buffer<float> tile_, values_;
  Buffer<int32_t> ids_;
  std::vector<double> gains_;
  std::vector<int32_t> counts_;
};

// One thread's store of lists, drawing on a number of bytes that all threads share.
class ListStore {
 public:
  // Returns a lasting copy, or a list with null ids once the bytes are spent.
  LiveList keep(LiveList list, std::atomic<int64_t>& spare_bytes) {
    const int64_t words = 2 * int64_t{list.count};
    if (!next_ || words > left_) {
      const int64_t size = std::max(words, std::min(chunk_, spare_bytes / 32));
      if (spare_bytes.fetch_sub(4 * size) < 4 * size || size <= 0) {
        spare_bytes += 4 * size;
        return {};
      }
      next_ = chunks_.emplace_back(size).get();
      left_ = size;
      chunk_ = std::min<int64_t>(2 * chunk_, 1 << 20);
    }
    const LiveList copy{next_, reinterpret_cast<float*>(next_ + list.count), list.count};
    std::copy_n(list.ids, list.count, copy.ids);
    std::copy_n(list.values, list.count, copy.values);
    next_ += words;
    left_ -= words;
    return copy;
  }

 private:
  std::vector<Buffer<int32_t>> chunks_;
  int32_t* next_ = nullptr;
  int64_t left_ = 0, chunk_ = 1 << 10;
};

}  // namespace pycrust::cpu
