#include "cpu/table.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/distance.h"

namespace pycrust::cpu {

Table::Table(const Geometry& geometry, Span rows, Span columns, Team team, bool transposed)
    : geometry(geometry),
      rows(rows),
      columns(columns),
      width(round_up(columns.size, kPanel)),
      transposed_(transposed),
      symmetric_(!geometry.precomputed() && same(rows, columns)),
      centre_(geometry.centre(columns)),
      ids_(width, 0),
      panels_(width * geometry.layout.depth) {
  std::copy(columns.begin(), columns.end(), ids_.get());
  if (geometry.precomputed()) return;
  team.for_work(width * geometry.point_work())
      .each_piece(columns.size, 8 * kPanel, [&](int64_t first, int64_t count, int) {
        geometry.pack(columns.part(first, count), centre_, &panels_[first * geometry.layout.depth]);
      });
}

int64_t Table::bytes(const Geometry& geometry, int64_t columns) {
  return round_up(columns, kPanel) * (geometry.layout.depth + 1) * 4;
}

double Table::work(const Geometry& geometry, int64_t rows, int64_t columns) {
  return 1e3 + geometry.pair_work() * rows * columns + 2 * geometry.point_work() * (rows + columns);
}

void Table::gather(const float* values, float* out) const {
  for (int64_t c = 0; c < columns.size; ++c) out[c] = values ? values[ids_[c]] : 1;
  std::fill(out + columns.size, out + width, 0.0f);
}

bool Table::worth_storing(int64_t memory) const {
  return stored_bytes() <= memory &&
         (geometry.precomputed() || geometry.layout.depth >= geometry.kernels.store_from_depth);
}

// 32 octaves below a power of two that no distance between columns exceeds.
float Table::code_floor() const {
  float top = 2;
  if (!geometry.precomputed()) {
    float norm = 0;
    for (int64_t c = 0; c < columns.size; ++c) {
      const int32_t* panel = &panels_[c / kPanel * kPanel * geometry.layout.depth];
      norm = std::max(norm, float_from_bits(panel[kPanel + c % kPanel]));
    }
    top = geometry.layout.root ? 2 * std::sqrt(norm) : 4 * norm;
  }
  return std::ldexp(1.0f, std::ilogb(std::max(top, 1e-25f)) - 31);
}

std::vector<double> Table::sweep(const float* weights, bool store, Team team) {
  const Kernels& kernels = geometry.kernels;
  const int64_t height = geometry.strip_height(), padded = round_up(rows.size, kPanel);
  const Buffer<float> column_weights(width);
  gather(weights, column_weights.get());
  Buffer<uint16_t> codes(store ? padded * width : 0);
  if (store) floor_ = code_floor();

  struct Worker {
    Strip strip;
    Buffer<float> tile;
    std::vector<double> column_sums;
  };
  std::vector<Worker> workers(team.size());
  std::vector<double> sums(rows.size);
  team = team.for_work(work(geometry, rows.size, width));
  team.each_piece(rows.size, height, [&](int64_t top, int64_t count, int worker) {
    auto& [strip, buffer, column_sums] = workers[worker];
    strip.load(*this, top, count);
    float* tile = buffer.room(height * kTileColumns);
    if (symmetric_) column_sums.resize(width);
    for (int64_t left = symmetric_ ? top : 0, size; left < width; left += size) {
      const bool mirrored = symmetric_ && left > top;
      size = std::min(symmetric_ && !mirrored ? height : kTileColumns, width - left);
      strip.read(left, size, tile, size);
      kernels.add_sums(tile, size, count, size, mirrored ? &column_weights[top] : nullptr,
                       &column_weights[left], &sums[top], mirrored ? &column_sums[left] : nullptr);
      if (store) {
        kernels.encode(tile, size, count, size, floor_, &codes[top * width + left],
                       mirrored ? &codes[left * width + top] : nullptr, width);
      }
      if (left / kTileColumns % 256 == 255) team.tick();
    }
  });
  for (const Worker& worker : workers) {
    if (worker.column_sums.empty()) continue;
    for (int64_t r = 0; r < rows.size; ++r) sums[r] += worker.column_sums[r];
  }
  codes_ = std::move(codes);
  return sums;
}

void Table::Strip::load(const Table& table, const int32_t* rows, int64_t count) {
  rows_.assign(rows, rows + count);
  prepare(table);
}

void Table::Strip::load(const Table& table, int64_t first, int64_t count) {
  rows_.resize(count);
  std::iota(rows_.begin(), rows_.end(), first);
  if (!table.symmetric_ || first % kPanel) return prepare(table);
  table_ = &table;
  panels_ = &table.panels_[first * table.geometry.layout.depth];
}

void Table::Strip::prepare(const Table& table) {
  table_ = &table;
  if (table.stored() || table.geometry.precomputed()) return;
  const int64_t count = rows_.size(), depth = table.geometry.layout.depth;
  int32_t* own = own_panels_.room(round_up(count, kPanel) * depth);
  panels_ = own;
  if (!table.symmetric_) {
    points_.resize(count);
    for (int64_t r = 0; r < count; ++r) points_[r] = table.rows[rows_[r]];
    return table.geometry.pack({points_.data(), count}, table.centre_, own);
  }
  const auto place = [&](int64_t i) { return i / kPanel * kPanel * depth + i % kPanel; };
  const bool single = count == 1 && table.geometry.layout.grain != Grain::floats;
  for (int64_t r = 0; r < (single ? 1 : round_up(count, 8)); ++r) {
    const int32_t* from = &table.panels_[place(rows_[std::min(r, count - 1)])];
    int32_t* to = own + place(r);
    for (int64_t word = 0; word < depth; ++word) to[word * kPanel] = from[word * kPanel];
  }
}

void Table::Strip::read(int64_t first, int64_t count, float* out, int64_t stride) const {
  const Table& table = *table_;
  const Geometry& geometry = table.geometry;
  const int64_t height = rows_.size();
  if (table.stored()) {
    for (int64_t r = 0; r < height; ++r) {
      geometry.kernels.decode(&table.codes_[rows_[r] * table.width + first], count, table.floor_,
                              out + r * stride);
    }
  } else if (!geometry.precomputed()) {
    geometry.packing.tile(geometry.layout, panels_, height,
                          &table.panels_[first * geometry.layout.depth], count, out, stride);
  } else {
    const Space& space = geometry.space;
    Matrix matrix = space.features;
    if (!table.transposed_) std::swap(matrix.row_stride, matrix.col_stride);
    const int64_t real = std::min(count, table.columns.size - first);
    // Sixteen columns at a time stay in cache whichever way the matrix lies.
    for (int64_t left = 0; left < count; left += kPanel) {
      int64_t offsets[kPanel];
      for (int64_t c = 0; c < kPanel; ++c) {
        offsets[c] =
            space.stored(table.columns[first + std::min(left + c, real - 1)]) * matrix.col_stride;
      }
      for (int64_t r = 0; r < height; ++r) {
        with_row(matrix, space.stored(table.rows[rows_[r]]), [&](auto* x) {
          for (int64_t c = 0; c < kPanel; ++c) {
            out[r * stride + left + c] = widen(x[offsets[c]]) * space.feature_gain;
          }
        });
      }
    }
  }
}

}  // namespace pycrust::cpu
