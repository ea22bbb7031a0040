// Distances that are worked out once and kept: for each block, a matrix of samples by candidates.
#pragma once

#include "sweep.cuh"
#include "tile.cuh"

namespace pycrust::cuda {

struct Stored {
  static constexpr int kResident = 3;
  float* matrices;
  const int64_t* offsets;  // by block
  bool symmetric;
  bool rows_are_samples;

  Stored turned() const { return {matrices, offsets, symmetric, symmetric || !rows_are_samples}; }

  __device__ void operator()(const Strip& rows, const Strip& cols, Tile& out) const {
    for_each_place(rows, cols, [&](int i, int j, float* place) { out[i][j] = *place; });
  }
  __device__ void put(const Strip& rows, const Strip& cols, const Tile& d) const {
    for_each_place(rows, cols, [&](int i, int j, float* place) {
      if (tile_row(i) < rows.count && tile_col(j) < cols.count) *place = d[i][j];
    });
  }

 private:
  template <class Visit>
  __device__ void for_each_place(const Strip& rows, const Strip& cols, Visit visit) const {
    const int64_t row_step = rows_are_samples ? cols.list_size : 1;
    const int64_t col_step = rows_are_samples ? 1 : rows.list_size;
    for_each([&](int i) {
      float* row = matrices + offsets[rows.block] + rows.position(tile_row(i)) * row_step;
      for_each([&](int j) { visit(i, j, row + cols.position(tile_col(j)) * col_step); });
    });
  }
};

// `shares` thread blocks to each strip of samples. If the matrix is symmetric, the tiles above its
// diagonal also fill those below.
template <class Distances>
__global__ void __launch_bounds__(kTileThreads, 2)
    store(Distances distances, DeviceLists samples, DeviceLists candidates, Slice slice,
          int32_t shares, Stored out) {
  __shared__ float turned[kTile][kTile + 1];  // so that the mirrored writes run along rows too
  const Task task = slice.tasks[blockIdx.x / shares];
  const Strip rows = samples.strip(task.owner, task.index);
  const int32_t first = (out.symmetric ? task.index : 0) + blockIdx.x % shares;
  for (int32_t tile = first; tile < candidates.tiles(task.owner); tile += shares) {
    const Strip cols = candidates.strip(task.owner, tile);
    Tile d;
    distances(rows, cols, d);
    out.put(rows, cols, d);
    if (!out.symmetric || tile == task.index) continue;
    for_each_pair([&](int i, int j) { turned[tile_col(j)][tile_row(i)] = d[i][j]; });
    __syncthreads();
    for_each_pair([&](int i, int j) { d[i][j] = turned[tile_row(i)][tile_col(j)]; });
    __syncthreads();
    out.put(cols, rows, d);
  }
}

}  // namespace pycrust::cuda
