// The distances, or lower bounds on them, from a block's rows to its columns, a tile at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/geometry.h"

namespace pycrust::cpu {

inline bool same(Span a, Span b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

class Table {
 public:
  static constexpr int64_t kTileColumns = 240;

  // The rows are the candidates unless `transposed`, which matters for precomputed distances.
  Table(const Geometry& geometry, Span rows, Span columns, Team team, bool transposed = false);

  static int64_t bytes(const Geometry& geometry, int64_t columns);
  static double work(const Geometry& geometry, int64_t rows, int64_t columns);

  const Geometry& geometry;
  const Span rows, columns;
  const int64_t width;  // the columns, rounded up to whole panels

  // `width` point numbers, or values looked up by them (ones for null), padded with zeros.
  const int32_t* ids() const { return ids_.get(); }
  void gather(const float* values, float* out) const;

  // Whether the rows are the columns, so that one triangle gives the whole table.
  bool symmetric() const { return symmetric_; }
  bool stored() const { return codes_.get() != nullptr; }
  int64_t stored_bytes() const { return round_up(rows.size, kPanel) * width * 2; }
  bool worth_storing(int64_t memory) const;

  // One pass over all pairs. If `store`, later reads come from 16-bit copies. Returns each row's
  // sum, with the columns weighted by `weights` (by point number; null for ones).
  std::vector<double> sweep(const float* weights, bool store, Team team);

  // Up to strip_height() rows, ready to be read. One for each thread.
  class Strip {
   public:
    void load(const Table& table, const int32_t* rows, int64_t count);
    void load(const Table& table, int64_t first, int64_t count);
    // Writes columns [first, first + count), both multiples of kPanel. `out` has room for the
    // strip's rows, rounded up to a multiple of 8.
    void read(int64_t first, int64_t count, float* out, int64_t stride) const;

   private:
    void prepare(const Table& table);

    const Table* table_ = nullptr;
    std::vector<int64_t> rows_, points_;
    Buffer<int32_t> own_panels_;
    const int32_t* panels_ = nullptr;
  };

 private:
  const bool transposed_, symmetric_;
  std::vector<double> centre_;
  Buffer<int32_t> ids_, panels_;
  Buffer<uint16_t> codes_;
  float floor_ = 0;

  float code_floor() const;
};

}  // namespace pycrust::cpu
