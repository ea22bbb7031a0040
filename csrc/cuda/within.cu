// The pairs inside their sample's radius: one pass counts them and a second lists them.
#include <numeric>

#include "distances.cuh"
#include "operations.h"
#include "sweep.cuh"

namespace pycrust::cuda {
namespace {

// Each candidate's pairs go where its entry of `starts` says. If `samples` is null, that entry
// becomes their number.
struct Listing {
  int64_t* starts;
  int32_t* samples;
  float* distances;
};

template <class Distances>
__global__ void __launch_bounds__(kTileThreads, 2)
    list_pairs(Distances distances, DeviceLists candidates, DeviceLists samples, Slice slice,
               const float* radii, Listing out) {
  const Task task = slice.tasks[blockIdx.x];
  const Strip rows = candidates.strip(task.owner, task.index);
  int64_t* starts = out.starts + candidates.offsets[task.owner] + rows.first;
  int32_t found[kEach] = {};
  for (int32_t tile = 0; tile < samples.tiles(task.owner); ++tile) {
    const Strip cols = samples.strip(task.owner, tile);
    Tile d;
    distances(rows, cols, d);
    for_each([&](int j) {
      const int32_t sample = cols.point(tile_col(j));
      const float radius = tile_col(j) < cols.count ? radii[sample] : -INFINITY;
      for_each([&](int i) {
        const bool inside = tile_row(i) < rows.count && d[i][j] < radius;
        const unsigned all = of_crew(__ballot_sync(kWholeWarp, inside));
        if (inside && out.samples) {
          const int64_t at =
              starts[tile_row(i)] + found[i] + __popc(all & ((1u << crew_lane()) - 1));
          out.samples[at] = sample;
          out.distances[at] = d[i][j];
        }
        found[i] += __popc(all);
      });
    });
  }
  for_each([&](int i) {
    if (!out.samples && crew_lane() == 0 && tile_row(i) < rows.count)
      starts[tile_row(i)] = found[i];
  });
}

}  // namespace

Pairs within(Call& call, const Space& space, const Blocks& blocks, const float* radii) {
  Scratch scratch(call);
  const DevicePairs pairs(call, scratch, space, blocks);
  const float* device_radii = scratch.upload(radii, space.n);
  Sweep sweep(space, blocks.candidates, blocks.samples);
  sweep.add_all();
  const std::vector<Slice> slices = sweep.slices(scratch);
  const int64_t rows = blocks.candidates.total();
  const auto pass = [&](const Listing& listing, int64_t rows_before) {
    for (const Slice& slice : slices) {
      with_distances(pairs.points, RowsAre::candidates, [&](auto source) {
        call.launch(list_pairs<decltype(source)>, slice.count, kTileThreads, source,
                    pairs.candidates, pairs.samples, slice, device_radii, listing);
      });
      call.poll((rows_before + slice.end_row) / 2);
    }
  };

  Pairs found;
  found.offsets.assign(rows + 1, 0);
  {
    Scratch counting(call);
    int64_t* counts = counting.upload(found.offsets);
    pass({counts, nullptr, nullptr}, 0);
    call.download(counts, rows, found.offsets.data() + 1);
  }
  std::partial_sum(found.offsets.begin(), found.offsets.end(), found.offsets.begin());
  const int64_t total = found.offsets.back();
  if (total == 0) return found;

  int64_t* starts = scratch.upload(found.offsets);
  call.require(total * (sizeof(int32_t) + sizeof(float)));
  const Listing listing{starts, scratch.take<int32_t>(total), scratch.take<float>(total)};
  pass(listing, rows);
  found.samples = call.download(listing.samples, total);
  found.distances = call.download(listing.distances, total);
  return found;
}

}  // namespace pycrust::cuda
