// Reads rows with their columns centred and free of their units.
#pragma once

#include <vector>

#include "cpu/geometry.h"

namespace pycrust::trust {

class ScaledRows {
 public:
  // Measures the columns on `sample`, which is in the order of the classes.
  ScaledRows(const Space& space, const cpu::Kernels& kernels, Span sample, Span codes,
             cpu::Team team);

  int64_t cols() const { return geometry_.space.features.cols; }
  int64_t room() const { return geometry_.room(); }
  // Writes a row to `out`, which has room() places, and returns its squared length.
  float read(int64_t row, float* out) const;

 private:
  cpu::Geometry geometry_;
  std::vector<double> centre_;
  std::vector<float> scales_;
  double longest_ = 0;  // beyond this, lengths grow by their logarithm
};

}  // namespace pycrust::trust
