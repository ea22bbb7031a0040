// The ways to fill a tile for a Space. Each one's turned() has rows and columns the other way
// round.
#pragma once

#include <cmath>

#include "measured.cuh"

namespace pycrust::cuda {

// Distances that the caller worked out.
struct Precomputed {
  static constexpr int kResident = 2;
  Points points;
  bool rows_are_samples;

  Precomputed turned() const { return {points, !rows_are_samples}; }

  __device__ void operator()(const Strip& rows, const Strip& cols, Tile& out) const {
    const Space& space = points.space;
    for_each_pair([&](int i, int j) {
      const int64_t a = points.stored(rows.point(tile_row(i)));
      const int64_t b = points.stored(cols.point(tile_col(j)));
      out[i][j] = element(space.features, rows_are_samples ? a : b, rows_are_samples ? b : a) *
                  space.feature_gain;
    });
  }
};

enum class RowsAre { samples, candidates };

// Calls `use` with the way to fill tiles that suits the points.
template <class Use>
void with_distances(const Points& points, RowsAre rows, Use use) {
  const Space& space = points.space;
  const bool gain_fits_float = std::isnormal(static_cast<float>(space.feature_gain));
  if (space.metric == Metric::precomputed) {
    use(Precomputed{points, rows == RowsAre::samples});
  } else if (points.norms || space.features.dtype == Dtype::float64 || !gain_fits_float) {
    use(Measured<true>{points});
  } else {
    use(Measured<false>{points});
  }
}

}  // namespace pycrust::cuda
