// How much nearer, by angle, a row lies to its own class's mean than to its rivals'.
#include <cfloat>
#include <cmath>

#include "common/distance.h"
#include "cpu/team.h"
#include "pycrust/host.h"

namespace pycrust {
namespace {

double dot(const double* a, const double* b, int64_t d) {
  using Lanes = double __attribute__((vector_size(16), aligned(8), may_alias));
  Lanes sums[4] = {};
  int64_t j = 0;
  for (; j + 8 <= d; j += 8) {
    for (int i = 0; i < 4; ++i) sums[i] += ((const Lanes*)(a + j))[i] * ((const Lanes*)(b + j))[i];
  }
  const Lanes lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double sum = lanes[0] + lanes[1];
  for (; j < d; ++j) sum += a[j] * b[j];
  return sum;
}

double length(const double* a, int64_t d) { return std::sqrt(dot(a, a, d)) + DBL_MIN; }

// out = start + the row
void add_row(const Matrix& m, int64_t row, const double* start, double* out) {
  with_row(m, row, [&, d = m.cols, stride = m.col_stride](auto* x) {
    for (int64_t j = 0; j < d; ++j) out[j] = start[j] + widen(x[j * stride]);
  });
}

}  // namespace

std::vector<double> centrality(const Matrix& rows, const int64_t* codes, const int64_t* rivals,
                               int64_t rival_count, int64_t class_count, int threads,
                               const Limits& limits) {
  const int64_t n = rows.rows, d = rows.cols;
  const Inverted inverted = invert({codes, n}, class_count, 1);
  const Lists members{class_count, inverted.offsets.data(), inverted.items.data()};
  cpu::Crew crew(n * d < 1e5 ? 1 : threads, limits);  // less than starting a thread
  const cpu::Team team(crew);

  // Each class's sum, and then the direction of its mean from the centre of all rows.
  std::vector<double> directions(class_count * d), shift(d);  // minus the centre
  team.each(class_count, [&](int64_t c, int) {
    std::vector<double> sum(d);
    for (int64_t i = 0; i < members[c].size; ++i) {
      add_row(rows, members[c][i], sum.data(), sum.data());
      if (i % 256 == 255) team.tick();
    }
    std::copy(sum.begin(), sum.end(), &directions[c * d]);
  });
  for (int64_t c = 0; c < class_count; ++c) {
    for (int64_t j = 0; j < d; ++j) shift[j] -= directions[c * d + j];
  }
  for (double& value : shift) value /= n;
  for (int64_t c = 0; c < class_count; ++c) {
    double* direction = &directions[c * d];
    for (int64_t j = 0; j < d; ++j) direction[j] += members[c].size * shift[j];
    const double norm = length(direction, d);
    for (int64_t j = 0; j < d; ++j) direction[j] /= norm;
  }

  std::vector<double> leads(n);
  team.each_piece(n, 1 + 30'000 / d, [&](int64_t first, int64_t size, int) {
    std::vector<double> centred(d);
    const auto along = [&](int64_t c) { return dot(centred.data(), &directions[c * d], d); };
    for (int64_t i = first; i < first + size; ++i) {
      add_row(rows, i, shift.data(), centred.data());
      double best = -HUGE_VAL;
      for (int64_t r = 0; r < rival_count; ++r) best = std::max(best, along(rivals[r * n + i]));
      leads[i] = (along(codes[i]) - best) / length(centred.data(), d);
    }
  });
  return leads;
}

}  // namespace pycrust
