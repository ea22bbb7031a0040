#include "trust/dense.h"

#include <cmath>

namespace pycrust::trust {
namespace {

void run(const Algebra& algebra, const cpu::Product& whole) {
  const double work = 0.02 * whole.rows * whole.depth * whole.cols;
  (work < 1e5 ? algebra.team.alone() : algebra.team)  // less than starting a thread
      .each_piece(whole.rows, 64, [&](int64_t first, int64_t size, int) {
        cpu::Product part = whole;
        part.rows = size, part.a += first * part.a_row_stride, part.c += first * part.cols;
        algebra.kernels.multiply(part);
      });
}

}  // namespace

void Algebra::multiply(const float* a, int64_t stride, int64_t rows, const Dense& b,
                       Dense& c) const {
  std::fill_n(c[0], rows * c.stride, 0.0f);
  run(*this, {rows, b.rows, b.stride, a, stride, 1, b[0], c[0]});
}

void Algebra::add_outer(const Dense& a, const Dense& b, int64_t rows, Dense& c) const {
  run(*this, {a.cols, rows, b.stride, a[0], 1, a.stride, b[0], c[0]});
}

// Cholesky's elimination, with the same row operations on an identity, which so becomes w'.
Dense whitening(const Dense& gram, double ridge) {
  const int64_t m = gram.rows;
  // Right of the diagonal, what is left of `gram`; left of it, the identity's rows.
  std::vector<double> work(m * m);
  for (int64_t i = 0; i < m; ++i) std::copy(gram[i] + i, gram[i] + m, &work[i * m + i]);
  Dense w(m, m);
  for (int64_t k = 0; k < m; ++k) {
    double* row = &work[k * m];
    // Rounding can leave a dependent column with a pivot below 0.
    const double pivot = std::max(row[k], 0.0) + ridge, scale = 1 / std::sqrt(pivot);
    row[k] = 1;
    for (int64_t j = 0; j <= k; ++j) w[j][k] = row[j] * scale;
    for (int64_t i = k + 1; i < m; ++i) {
      double* other = &work[i * m];
      const double factor = row[i] / pivot;
      for (int64_t j = 0; j <= k; ++j) other[j] -= factor * row[j];
      for (int64_t j = i; j < m; ++j) other[j] -= factor * row[j];
    }
  }
  return w;
}

double trace(const Dense& square) {
  double sum = 0;
  for (int64_t i = 0; i < square.rows; ++i) sum += square[i][i];
  return sum;
}

float dot(const float* a, const float* b, int64_t size) {
  float lanes[16] = {}, sum = 0;  // so that the loop vectorises
  int64_t j = 0;
  for (; j + 16 <= size; j += 16) {
    for (int lane = 0; lane < 16; ++lane) lanes[lane] += a[j + lane] * b[j + lane];
  }
  for (int lane = 0; lane < 16 && j; ++lane) sum += lanes[lane];
  for (; j < size; ++j) sum += a[j] * b[j];
  return sum;
}

}  // namespace pycrust::trust
