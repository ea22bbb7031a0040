#include "trust/columns.h"

#include <cmath>
#include <utility>

#include "trust/dense.h"

namespace pycrust::trust {
namespace {

// A row that is this many times as long as the usual one would set every scale and mean by itself.
constexpr double kWildLength = 30;

struct ColumnSums {
  explicit ColumnSums(int64_t cols) : absolute(cols), squares(cols), between(cols) {}
  std::vector<double> absolute, squares;
  std::vector<double> between;  // the part of the squares that the class means account for
  int64_t rows = 0, classes = 0;
};

// Which columns differ between the classes by more than the best of as many idle ones would. The
// limit is a bound on the chi-square's tail.
std::vector<bool> informative(const ColumnSums& sums) {
  const double freedom = sums.classes - 1, tail = std::log(20.0 * sums.squares.size());
  const double chance = (freedom + 2 * std::sqrt(freedom * tail) + 2 * tail) / sums.rows;
  std::vector<bool> found(sums.squares.size());
  for (size_t j = 0; j < found.size(); ++j) found[j] = sums.between[j] > chance * sums.squares[j];
  return found;
}

// A column's unit is its typical deviation, the squares over the absolute values. Unlike the
// standard deviation, that does not blow up a pixel that is seldom lit, or a rare category.
// Columns that show no link to the labels may weigh as much together as those that do.
std::vector<float> scales_of(const ColumnSums& sums) {
  const std::vector<bool> linked = informative(sums);
  std::vector<float> scales(linked.size());
  double weights[2] = {}, least = HUGE_VAL;
  for (size_t j = 0; j < scales.size(); ++j) {
    if (sums.absolute[j] < 1e-30) continue;
    scales[j] = sums.absolute[j] / sums.squares[j];
    weights[linked[j]] += sums.absolute[j] * scales[j];
    least = std::min<double>(least, scales[j]);
  }
  const double damping = 0 < weights[1] && weights[1] < weights[0] ? weights[1] / weights[0] : 1;
  for (size_t j = 0; j < scales.size(); ++j) {
    if (!scales[j]) scales[j] = least < HUGE_VAL ? least : 1;  // constant in the sample
    if (!linked[j]) scales[j] *= std::sqrt(damping);
  }
  return scales;
}

}  // namespace

ScaledRows::ScaledRows(const Space& space, const cpu::Kernels& kernels, Span sample, Span codes,
                       cpu::Team team)
    : geometry_(space, kernels, cpu::Grain::floats), centre_(geometry_.centre(sample)) {
  const int64_t d = cols();
  std::vector<float> row(room());
  const auto fetch = [&](int64_t i) {
    team.tick();
    return kernels.embed(space, geometry_.layout, i, centre_.data(), row.data());
  };
  std::vector<double> squares(std::min<int64_t>(sample.size, 64));
  for (size_t i = 0; i < squares.size(); ++i) {
    squares[i] = fetch(sample[i * sample.size / squares.size()]);
  }
  const double wild = kWildLength * kWildLength * quantile(squares, 0.75);

  std::vector<int64_t> tame;
  std::vector<double> sum(d);
  for (const int64_t i : sample) {
    if (fetch(i) > wild && wild) continue;
    tame.push_back(i);
    for (int64_t j = 0; j < d; ++j) sum[j] += row[j];
  }
  std::vector<double> mean(d);
  for (int64_t j = 0; j < d; ++j) mean[j] = std::exchange(sum[j], 0) / tame.size();

  ColumnSums sums(d);
  for (size_t at = 0, first = 0; at < tame.size(); ++at) {
    fetch(tame[at]);
    for (int64_t j = 0; j < d; ++j) {
      const double x = row[j] - mean[j];
      sum[j] += x, sums.absolute[j] += std::abs(x), sums.squares[j] += x * x;
    }
    if (at + 1 < tame.size() && codes[tame[at + 1]] == codes[tame[at]]) continue;
    const double share = 1.0 / (at + 1 - std::exchange(first, at + 1));
    for (int64_t j = 0; j < d; ++j) sums.between[j] += share * sum[j] * sum[j], sum[j] = 0;
    ++sums.classes;
  }
  sums.rows = tame.size();
  scales_ = scales_of(sums);
  for (int64_t j = 0; j < d; ++j) {
    centre_[j] += mean[j];
    longest_ += sums.squares[j] * scales_[j] * scales_[j] / sums.rows;
  }
  longest_ = kWildLength / 3 * std::sqrt(longest_ ? longest_ : 1);
}

float ScaledRows::read(int64_t row, float* out) const {
  geometry_.kernels.embed(geometry_.space, geometry_.layout, row, centre_.data(), out);
  const int64_t d = cols();
  // The bound keeps the squares within float.
  for (int64_t j = 0; j < d; ++j) out[j] = std::min(std::max(out[j] * scales_[j], -1e12f), 1e12f);
  const float square = dot(out, out, d), excess = std::sqrt(square) / longest_;
  if (excess <= 1) return square;
  const float shrink = (1 + std::log(excess)) / excess;
  for (int64_t j = 0; j < d; ++j) out[j] *= shrink;
  return square * shrink * shrink;
}

}  // namespace pycrust::trust
