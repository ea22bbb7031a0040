// Near copies: rows far nearer to each other than the density around them can explain.
#include <cmath>
#include <numeric>

#include "pycrust/trust.h"
#include "trust/dense.h"

namespace pycrust::trust {
namespace {

// A copy is at most this far off, as a share of the last neighbour's distance ...
constexpr double kFarthest = 0.4;
// ... and so near that only this share of unrelated rows would have a neighbour there. In few
// dimensions, that is much nearer.
constexpr double kByChance = 1e-3;

// The share of the last neighbour's distance that marks a copy. Neighbours within a radius grow as
// a power of it, which the outer half of the lists gives.
double copy_ratio(const Neighbours& neighbours, int64_t n) {
  const int64_t k = neighbours.width, half = (k + 1) / 2;
  std::vector<float> ratios;
  for (int64_t i = 0; i < n; ++i) {
    const float* apart = neighbours.distances + i * k;
    if (apart[half - 1] > 0) ratios.push_back(apart[half - 1] / apart[k - 1]);
  }
  if (ratios.empty() || half == k) return 0;
  const double power = std::log(quantile(ratios, 0.5)) / std::log(double(half) / k);
  return std::min(kFarthest, std::pow(kByChance / k, power));
}

}  // namespace

Copies find_copies(const Neighbours& neighbours, const Embedding& embedding, Span codes) {
  const int64_t n = codes.size, k = neighbours.width;
  // The embedding draws remote rows together, as far as it shortens them.
  const auto shrink = [&](int64_t i) { return embedding.values ? embedding.lift(i) : 1; };
  std::vector<float> reach(n);
  for (int64_t i = 0; i < n; ++i) reach[i] = neighbours.distances[i * k + k - 1] / shrink(i);
  // A row with more copies than neighbours has no scale of its own, and nor has a remote cluster.
  const float usual = quantile(reach, 0.5), ratio = copy_ratio(neighbours, n);
  for (int64_t i = 0; i < n; ++i) {
    reach[i] = ratio * std::clamp(reach[i], usual, 1.5f * usual) * shrink(i);
  }

  Copies copies{std::vector<int64_t>(n), {}};
  std::vector<int64_t>& group = copies.group;
  std::iota(group.begin(), group.end(), 0);
  copies.speaker = group;
  const auto root = [&](int64_t i) {
    while (group[i] != i) i = group[i] = group[group[i]];
    return i;
  };
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t at = i * k; at < (i + 1) * k && neighbours.distances[at] <= reach[i]; ++at) {
      if (neighbours.distances[at] > reach[neighbours.rows[at]]) continue;
      const int64_t a = root(i), b = root(neighbours.rows[at]);
      group[std::max(a, b)] = std::min(a, b);
    }
  }

  // Copies whose labels differ were labelled one by one, so each is a witness. Nor is a group
  // silenced that makes up most of its class: that is what the class looks like.
  std::vector<int64_t> sizes(n), class_sizes(*std::max_element(codes.begin(), codes.end()) + 1);
  std::vector<bool> mixed(n);
  for (int64_t i = 0; i < n; ++i) {
    group[i] = root(i);
    ++sizes[group[i]], ++class_sizes[codes[i]];
    if (codes[i] != codes[group[i]]) mixed[group[i]] = true;
  }
  for (int64_t i = 0; i < n; ++i) {
    if (!mixed[group[i]] && 2 * sizes[group[i]] <= class_sizes[codes[i]]) {
      copies.speaker[i] = group[i];
    }
  }
  return copies;
}

}  // namespace pycrust::trust
