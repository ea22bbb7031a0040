// Tiles of 64 x 64 distances, each worked out by one thread block, 4 x 4 to a thread.
//
// A row of a tile lies in the registers of half a warp, its "crew", so that work along a row needs
// no shared memory and no barrier, and a tile of a few rows keeps only its first warps busy.
#pragma once

#include "points.cuh"

namespace pycrust::cuda {

constexpr int kSide = 16;  // threads along each side of a tile, and in a crew
constexpr int kTileThreads = kSide * kSide;
constexpr int kEach = kTile / kSide;

// A thread's share: element [i][j] is row tile_row(i), column tile_col(j). Past a strip's count its
// last entry repeats, except that a warp with no rows may hold anything.
using Tile = float[kEach][kEach];
__device__ inline int crew_lane() { return threadIdx.x % kSide; }
__device__ inline int tile_row(int i) { return threadIdx.x / kSide * kEach + i; }
__device__ inline int tile_col(int j) { return crew_lane() + kSide * j; }
__device__ inline bool warp_has_rows(const Strip& rows) {
  return warp_index() * (kWarp / kSide * kEach) < rows.count;
}

// Unrolled, so that arrays indexed by the argument stay in registers.
template <int Count = kEach, class Visit>
__device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
  for (int i = 0; i < Count; ++i) visit(i);
}

template <class Visit>
__device__ __forceinline__ void for_each_pair(Visit visit) {
  for_each([&](int i) { for_each([&](int j) { visit(i, j); }); });
}

// The crew's own bits of a whole warp's ballot.
__device__ inline unsigned of_crew(unsigned ballot) {
  return ballot >> (lane_index() - crew_lane()) & ((1u << kSide) - 1);
}

// The value held by one lane of the crew. The whole warp asks together.
template <class T>
__device__ T from_crew_lane(T value, int lane) {
  return from_lane(value, lane_index() - crew_lane() + lane);
}

}  // namespace pycrust::cuda
