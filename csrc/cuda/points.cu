#include <cmath>

#include "common/distance.h"
#include "points.cuh"
#include "rows.cuh"

namespace pycrust::cuda {
namespace {

__global__ void measure_norms(Points points, Norms* out) {
  const Space& space = points.space;
  for_rows_of_warp(space.n, [&](int64_t point) {
    const int64_t row = points.stored(point);
    double features = 0;
    for (int64_t col = lane_index(); col < space.features.cols; col += kWarp) {
      const double value = element(space.features, row, col) * space.feature_gain;
      features += value * value;
    }
    features =
        sqrt(warp_sum(features) + (space.bias ? space.feature_gain * space.feature_gain : 0));

    double residuals = space.residuals.data ? 0 : 1;
    if (space.residuals.data) {
      for (int64_t col = lane_index(); col < space.residuals.cols; col += kWarp) {
        const double value = element(space.residuals, row, col) * space.residual_gain;
        residuals += value * value;
      }
      residuals = sqrt(warp_sum(residuals));
    }
    if (lane_index() != 0) return;
    const double length = features * residuals;
    out[point] = length > 0
                     ? Norms{space.feature_gain / features, space.residual_gain / residuals, length}
                     : Norms{0, 0, 0};
  });
}

bool same(const Lists& a, const Lists& b) { return a.offsets == b.offsets && a.items == b.items; }

DeviceLists upload(Scratch& scratch, const Lists& lists) {
  return {scratch.upload(lists.offsets, lists.count + 1),
          scratch.upload(std::vector<int32_t>(lists.items, lists.items + lists.total()))};
}

}  // namespace

DevicePairs::DevicePairs(Call& call, Scratch& scratch, const Space& space, const Blocks& blocks)
    : points{space, nullptr},
      candidates(upload(scratch, blocks.candidates)),
      samples(same(blocks.samples, blocks.candidates) ? candidates
                                                      : upload(scratch, blocks.samples)) {
  points.space.index = scratch.upload(space.index, space.n);
  if (space.metric == Metric::cosine || space.factored()) {
    Norms* norms = scratch.take<Norms>(space.n);
    call.launch(measure_norms, row_grid(space.n), kRowThreads, points, norms);
    points.norms = norms;
  }
}

}  // namespace pycrust::cuda
