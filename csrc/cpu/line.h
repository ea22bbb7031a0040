// Points in order along one coordinate. Two points are at least as far apart as they are on that
// line, so in few dimensions, or among copies, a point's neighbours lie in a short run of it.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/distance.h"
#include "cpu/shortlist.h"

namespace pycrust::cpu {

class Line {
 public:
  static bool serves(const Space& space) {
    return !space.factored() && space.features.cols &&
           (space.metric == Metric::euclidean || space.metric == Metric::sqeuclidean);
  }

  Line(const Space& space, Span listed) : root_(space.metric == Metric::euclidean) {
    const int64_t axis = widest_axis(space, listed);
    // A position and a place in one integer. Positions are whole steps, so that points whose
    // distance rounds to zero keep their order.
    std::vector<int64_t> order(listed.size);
    for (int64_t i = 0; i < listed.size; ++i) {
      const double x = element(space.features, space.stored(listed[i]), axis) * space.feature_gain;
      order[i] = static_cast<int64_t>(std::clamp(x, -1.0, 1.0) * kSteps) * (int64_t{1} << 32) + i;
    }
    std::sort(order.begin(), order.end());
    for (const int64_t key : order) {
      positions_.push_back(key >> 32);
      places.push_back(key & 0x7fffffff);
      points.push_back(listed[places.back()]);
    }
  }

  std::vector<int64_t> points;  // in order
  std::vector<int32_t> places;  // of those in the list

  // Holds every point within `distance` of points [first, last].
  Window around(int64_t first, int64_t last, float distance) const {
    const auto from =
        std::lower_bound(positions_.begin(), positions_.end(), positions_[first] - steps(distance));
    const auto to = std::upper_bound(from, positions_.end(), positions_[last] + steps(distance));
    const int64_t left = (from - positions_.begin()) / kPanel * kPanel;
    return {left, round_up(to - positions_.begin(), kPanel) - left};
  }

  bool holds(Window window, int64_t point, float distance) const {
    const int64_t end = window.first + window.width, size = positions_.size();
    return (!window.first || positions_[window.first - 1] < positions_[point] - steps(distance)) &&
           (end >= size || positions_[end] > positions_[point] + steps(distance));
  }

 private:
  static constexpr double kSteps = 1 << 30;

  static int64_t widest_axis(const Space& space, Span listed) {
    constexpr int64_t kPairs = 16;
    std::vector<double> spreads(space.features.cols);
    for (int64_t i = 0; i < kPairs; ++i) {
      const int64_t a = space.stored(listed[i * listed.size / (2 * kPairs)]);
      const int64_t b = space.stored(listed[(i + kPairs) * listed.size / (2 * kPairs)]);
      for (int64_t j = 0; j < space.features.cols; ++j) {
        spreads[j] += std::abs(element(space.features, a, j) - element(space.features, b, j));
      }
    }
    return std::max_element(spreads.begin(), spreads.end()) - spreads.begin();
  }

  // With room for the rounding of both.
  double steps(float distance) const {
    return (root_ ? distance : std::sqrt(distance)) * (kSteps * 1.000001) + 2;
  }

  const bool root_;
  std::vector<int32_t> positions_;
};

}  // namespace pycrust::cpu
