#include <cmath>

#include "trust/checks.h"

namespace pycrust::trust {
namespace {

constexpr int64_t kNeighbours = 6, kClassmates = 64;  // that a row is compared with
// In robust standard deviations above its class's median: how isolated an outlier is if the
// evidence is against its label, and how isolated if not.
constexpr double kUnsupported = 4;
constexpr double kSupported = 8;
constexpr float kLeastDeviation = 0.05f;  // of the logarithm, for rows on a grid

// The logarithm of the distance to the second nearest of a row's first neighbours and its
// `classmates`, or NaN if that is 0. Three rows together are thus a cluster. The distance has the
// lengths that the embedding took away, and the row's residual.
float isolation(const Evidence& evidence, int64_t i, Span classmates = {}) {
  const auto& [rows, distances, k] = evidence.neighbours;
  const Embedding& embedded = evidence.embedding;
  const auto square_to = [&](int64_t j) {
    const double own = 1 / embedded.lift(i), other = 1 / embedded.lift(j);
    const double product = dot(embedded[i], embedded[j], embedded.width) * own * other;
    const double residual = embedded.residual(i);
    return std::max(own * own + other * other - 2 - 2 * product, 0.0) + residual * residual;
  };
  std::pair<double, int64_t> least[2] = {{HUGE_VAL, -1}, {HUGE_VAL, -1}};
  const auto meet = [&](std::pair<double, int64_t> row) {
    if (row.second == i || row.second == least[0].second) return;
    least[1] = std::min(least[1], std::max(least[0], row)), least[0] = std::min(least[0], row);
  };
  for (int64_t at = i * k, met = 0; at < (i + 1) * k && met < kNeighbours; ++at) {
    if (rows[at] < 0) continue;
    meet({embedded.values ? square_to(rows[at]) : double{distances[at]} * distances[at], rows[at]});
    ++met;
  }
  for (const int64_t j : classmates.part(0, embedded.values ? kClassmates : 0))
    meet({square_to(j), j});
  return 0 < least[1].first && least[1].first < HUGE_VAL ? std::log(least[1].first) / 2 : NAN;
}

}  // namespace

std::vector<int64_t> find_outliers(const Evidence& evidence, const Lists& members,
                                   const std::vector<Chances>& support, cpu::Team team) {
  const int64_t n = evidence.codes.size;
  std::vector<float> isolations(n), known, deviations;
  team.each_row(n, 50 + evidence.embedding.width,
                [&](int64_t i) { isolations[i] = isolation(evidence, i); });
  const auto gather = [&](Span rows) {
    known.clear();
    for (const int64_t i : rows) {
      if (!std::isnan(isolations[i])) known.push_back(isolations[i]);
    }
    return int64_t(known.size());
  };
  // In discrete data, a row without a twin is no junk.
  if (2 * gather({members.items, n}) <= n) return {};

  // A class may be sparser than the rest. A denser one sets no standard, since the rows that are
  // wrongly in it come from the others.
  std::vector<float> usual(members.count, quantile(known, 0.5));
  for (int64_t c = 0; c < members.count; ++c) {
    if (!gather(members[c])) continue;
    const float median = quantile(known, 0.5);
    usual[c] = std::max(usual[c], median);
    for (const float value : known) {
      if (value > median) deviations.push_back(value - median);
    }
  }
  if (deviations.empty()) return {};
  const float deviation = std::max(1.4826f * quantile(deviations, 0.5), kLeastDeviation);

  std::vector<int64_t> outliers;
  for (int64_t i = 0; i < n; ++i) {
    const int64_t c = evidence.codes[i];
    const float limit = usual[c] + deviation * (support[i][0] < 0.5f ? kUnsupported : kSupported);
    // A search within cells may have missed the row's class.
    if (isolations[i] > limit && isolation(evidence, i, members[c]) > limit) outliers.push_back(i);
  }
  return outliers;
}

}  // namespace pycrust::trust
