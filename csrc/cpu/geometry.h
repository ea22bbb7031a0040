// A space, together with the kernels and the packing that serve it.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/team.h"

namespace pycrust::cpu {

// The kernels of each instruction set that this machine runs, best first.
std::vector<std::pair<std::string, const Kernels*>> runnable();
// Those of `isa`, or the best if it is empty.
const Kernels& kernels_of(const std::string& isa);

class Geometry {
 public:
  static constexpr int64_t kTallestStrip = 6 * kPanel;

  Geometry(const Space& space, const Kernels& kernels, Grain grain);
  Geometry(Geometry&&) = default;  // a copy's layout would point into the original

  const Space& space;
  const Kernels& kernels;
  const Packing& packing;
  Layout layout;

  bool precomputed() const { return space.metric == Metric::precomputed; }
  int64_t room() const { return layout.feature_room + layout.residual_room; }
  // Rough nanoseconds to screen a pair, and to read a point.
  double pair_work() const { return 0.1 + layout.depth * 0.008; }
  double point_work() const { return 10 + room() * 0.2; }
  // How many points to hold packed while others stream past them; a multiple of kPanel.
  int64_t strip_height() const;
  // The scratch space of one thread, whatever the size of the problem.
  int64_t worker_bytes() const;

  // A point amid `points` to measure from, since products cancel badly far from the origin.
  // Zero for factored points, which cannot be shifted, unless they are packed as bytes.
  std::vector<double> centre(Span points) const;
  // Fills whole panels.
  void pack(Span points, const std::vector<double>& centre, int32_t* panels) const;
  // Exact distances from candidate `point` to the samples `others`.
  void measure(int64_t point, const int32_t* others, int64_t count, float* out, Team team) const;

 private:
  std::vector<float> dither_;
};

}  // namespace pycrust::cpu
