// Exact nearest neighbours: each sample keeps a sorted list, into which every tile is merged.
#include <algorithm>
#include <cmath>

#include "distances.cuh"
#include "operations.h"
#include "sweep.cuh"

namespace pycrust::cuda {
namespace {

constexpr int32_t kMissing = INT32_MAX;

struct Neighbour {
  float distance = INFINITY;
  int32_t position = kMissing;  // in the block's list of candidates

  __device__ bool before(const Neighbour& other) const {
    return distance < other.distance || (distance == other.distance && position < other.position);
  }
};

// `count` entries for each row of a slice. Until a row is finished, its points are positions.
struct NeighbourLists {
  int64_t* points;
  float* distances;
  int64_t count;
};

// A crew holds a stretch of a sorted list, an entry to a lane up to `last_lane`. The offers that
// belong in it change places with the entries that they push out. Returns the new last entry.
__device__ Neighbour merge(Neighbour& entry, int last_lane, Neighbour (&offers)[kEach]) {
  const int lane = crew_lane();
  Neighbour last = from_crew_lane(entry, last_lane);
  for_each([&](int j) {
    while (const unsigned nearer = __ballot_sync(kWholeWarp, offers[j].before(last))) {
      const int giver = __ffsll(of_crew(nearer)) - 1;  // -1 if only the other crew has an offer
      const Neighbour offer = from_crew_lane(offers[j], giver < 0 ? 0 : giver);
      const Neighbour previous = from_crew_lane(entry, lane == 0 ? 0 : lane - 1);
      if (lane == giver) offers[j] = last;
      if (offer.before(entry)) entry = lane > 0 && offer.before(previous) ? previous : offer;
      last = from_crew_lane(entry, last_lane);
    }
  });
  return last;
}

// Passes the offers down the list of `row`, if the row is `real`. Returns its last distance.
__device__ float offer_to(const NeighbourLists& lists, int64_t row, bool real,
                          Neighbour (&offers)[kEach]) {
  Neighbour last;
  for (int64_t first = 0; first < lists.count; first += kSide) {
    const int size = lists.count - first < kSide ? lists.count - first : kSide;
    const int64_t at = row * lists.count + first + crew_lane();
    const bool held = real && crew_lane() < size;
    Neighbour entry;
    if (held) entry = {lists.distances[at], static_cast<int32_t>(lists.points[at])};
    last = merge(entry, size - 1, offers);
    if (held) lists.distances[at] = entry.distance, lists.points[at] = entry.position;
  }
  return last.distance;
}

template <class Distances>
__global__ void __launch_bounds__(kTileThreads, 2)
    find_nearest(Distances distances, DeviceLists samples, DeviceLists candidates, Slice slice,
                 bool skip_self, NeighbourLists lists) {
  const Task task = slice.tasks[blockIdx.x];
  const Strip rows = samples.strip(task.owner, task.index);
  const int64_t first_row = samples.offsets[task.owner] + rows.first - slice.first_row;
  const int64_t first = first_row * lists.count, end = first + rows.count * lists.count;
  for (int64_t at = first + threadIdx.x; at < end; at += kTileThreads) {
    lists.points[at] = kMissing;
    lists.distances[at] = INFINITY;
  }
  __syncthreads();

  float farthest[kEach];
  for_each([&](int i) { farthest[i] = INFINITY; });
  for (int32_t tile = 0; tile < candidates.tiles(task.owner); ++tile) {
    const Strip cols = candidates.strip(task.owner, tile);
    Tile d;
    distances(rows, cols, d);
    for_each([&](int i) {
      const bool real = tile_row(i) < rows.count;
      Neighbour offers[kEach];
      bool any = false;
      for_each([&](int j) {
        if (!(d[i][j] < farthest[i] && real && tile_col(j) < cols.count)) return;
        if (skip_self && cols.point(tile_col(j)) == rows.point(tile_row(i))) return;
        offers[j] = {d[i][j], cols.first + tile_col(j)};
        any = true;
      });
      if (!__ballot_sync(kWholeWarp, any)) return;
      farthest[i] = offer_to(lists, first_row + tile_row(i), real, offers);
    });
  }

  __syncthreads();
  const int32_t* points = candidates.items + candidates.offsets[task.owner];
  for (int64_t at = first + threadIdx.x; at < end; at += kTileThreads) {
    lists.points[at] = lists.points[at] == kMissing ? -1 : points[lists.points[at]];
  }
}

}  // namespace

void nearest(Call& call, const Space& space, const Blocks& blocks, int64_t count, bool skip_self,
             int64_t* points, float* distances) {
  if (count == 0) return;
  Scratch scratch(call);
  const DevicePairs pairs(call, scratch, space, blocks);
  Sweep sweep(space, blocks.samples, blocks.candidates);
  sweep.add_all();

  constexpr int64_t kListBytes = int64_t{128} << 20;  // enough to fill a GPU
  const int64_t room =
      std::min<int64_t>(call.spare_bytes() - sweep.size() * sizeof(Task), kListBytes);
  const int64_t strip_bytes = kTile * count * (sizeof *points + sizeof *distances);
  const int64_t strips = std::max<int64_t>(room / strip_bytes, 1);
  const std::vector<Slice> slices = sweep.slices(scratch, strips);
  const int64_t entries = std::min(strips * kTile, blocks.samples.total()) * count;
  const NeighbourLists lists{scratch.take<int64_t>(entries), scratch.take<float>(entries), count};

  for (const Slice& slice : slices) {
    with_distances(pairs.points, RowsAre::samples, [&](auto source) {
      call.launch(find_nearest<decltype(source)>, slice.count, kTileThreads, source, pairs.samples,
                  pairs.candidates, slice, skip_self, lists);
    });
    const int64_t first = slice.first_row * count, size = slice.end_row * count - first;
    call.download(lists.points, size, points + first);
    call.download(lists.distances, size, distances + first);
    call.poll(slice.end_row);
  }
}

}  // namespace pycrust::cuda
