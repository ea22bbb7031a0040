// The little dense linear algebra that the trust model needs.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/team.h"

namespace pycrust::trust {

// A matrix of zeros, whose rows are padded for the product kernel.
struct Dense {
  Dense(int64_t rows, int64_t cols)
      : rows(rows), cols(cols), stride(cpu::round_up(cols, cpu::kPanel)), values(rows * stride) {}

  float* operator[](int64_t row) { return values.data() + row * stride; }
  const float* operator[](int64_t row) const { return values.data() + row * stride; }
  void clear() { std::fill(values.begin(), values.end(), 0.0f); }

  int64_t rows, cols, stride;
  std::vector<float> values;
};

struct Algebra {
  const cpu::Kernels& kernels;
  cpu::Team team;

  Algebra alone() const { return {kernels, team.alone()}; }
  // The first `rows` of c = a b, where a's rows lie `stride` apart.
  void multiply(const float* a, int64_t stride, int64_t rows, const Dense& b, Dense& c) const;
  // c += a' b, over the first `rows` of both.
  void add_outer(const Dense& a, const Dense& b, int64_t rows, Dense& c) const;
};

// An upper triangular w for which w' (gram + ridge I) w is the identity.
Dense whitening(const Dense& gram, double ridge);

double trace(const Dense& square);
float dot(const float* a, const float* b, int64_t size);

// The value with a `share` of the others below it.
template <class T>
T quantile(std::vector<T> values, double share) {
  const auto at = values.begin() + int64_t(share * (values.size() - 1) + 0.5);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

}  // namespace pycrust::trust
