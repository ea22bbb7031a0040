// Each candidate's weighted sum of distances.
#include "distances.cuh"
#include "operations.h"
#include "sweep.cuh"

namespace pycrust::cuda {
namespace {

template <class Distances>
__global__ void __launch_bounds__(kTileThreads, 2)
    sum_distances(Distances distances, DeviceLists candidates, DeviceLists samples, Slice slice,
                  const float* weights, double* out) {
  const Task task = slice.tasks[blockIdx.x];
  const Strip rows = candidates.strip(task.owner, task.index);
  double totals[kEach] = {};
  for (int32_t tile = 0; tile < samples.tiles(task.owner); ++tile) {
    const Strip cols = samples.strip(task.owner, tile);
    Tile d;
    distances(rows, cols, d);
    for_each([&](int j) {
      if (tile_col(j) >= cols.count) return;
      const double weight = weights ? weights[cols.point(tile_col(j))] : 1;
      for_each([&](int i) { totals[i] += weight * d[i][j]; });
    });
  }
  out += candidates.offsets[task.owner] + rows.first;
  for_each([&](int i) {
    const double total = warp_sum(totals[i], kSide);
    if (crew_lane() == 0 && tile_row(i) < rows.count) out[tile_row(i)] = total;
  });
}

}  // namespace

void sums(Call& call, const Space& space, const Blocks& blocks, const float* weights,
          const int64_t*, double* out) {
  Scratch scratch(call);
  const DevicePairs pairs(call, scratch, space, blocks);
  const float* device_weights = scratch.upload(weights, space.n);
  double* totals = scratch.take<double>(blocks.candidates.total());
  Sweep sweep(space, blocks.candidates, blocks.samples);
  sweep.add_all();
  for (const Slice& slice : sweep.slices(scratch)) {
    with_distances(pairs.points, RowsAre::candidates, [&](auto source) {
      call.launch(sum_distances<decltype(source)>, slice.count, kTileThreads, source,
                  pairs.candidates, pairs.samples, slice, device_weights, totals);
    });
    call.poll(slice.end_row);
  }
  call.download(totals, blocks.candidates.total(), out);
}

}  // namespace pycrust::cuda
