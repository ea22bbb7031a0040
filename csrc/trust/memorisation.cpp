// A network that learns a wrong label by heart moves the sample among the others with that label,
// which fools neighbours and discriminants alike. But it seldom moves it to the centre of the
// class: by plain angles, the sample stays nearer to its true class's mean.
#include <cmath>
#include <numeric>

#include "cpu/geometry.h"
#include "trust/checks.h"

namespace pycrust::trust {
namespace {

// Hard samples with right labels look like another class too, and make up as much as this share.
constexpr double kHardShare = 0.05;
// Of the wrong labels that were fitted, about three in four still look like their true class.
constexpr double kHiddenPerSeen = 1.3;

// The cosine of each centred row to its class's mean, less the largest to a rival's.
std::vector<double> centrality(const Space& space, const Lists& members,
                               const std::vector<Shortlist>& lists, const Algebra& algebra) {
  const cpu::Geometry geometry(space, algebra.kernels, cpu::Grain::floats);
  const int64_t n = space.n, d = space.features.cols;
  std::vector<double> centre = geometry.centre({members.items, n});
  const auto read = [&](int64_t i, std::vector<float>& row) {
    return algebra.kernels.embed(space, geometry.layout, i, centre.data(), row.data());
  };
  Dense means(members.count, d);
  algebra.team.each(members.count, [&](int64_t c, int) {
    std::vector<float> row(geometry.room());
    std::vector<double> sum(d);
    for (const int64_t i : members[c]) {
      read(i, row);
      for (int64_t j = 0; j < d; ++j) sum[j] += row[j];
      if (i % 256 == 0) algebra.team.tick();
    }
    for (int64_t j = 0; j < d; ++j) means[c][j] = sum[j] / members[c].size;
  });
  std::vector<double> shift(d);
  for (int64_t c = 0; c < members.count; ++c) {
    for (int64_t j = 0; j < d; ++j) shift[j] += means[c][j] * (double(members[c].size) / n);
  }
  for (int64_t j = 0; j < d; ++j) centre[j] += shift[j];
  for (int64_t c = 0; c < members.count; ++c) {
    for (int64_t j = 0; j < d; ++j) means[c][j] -= shift[j];
    const float length = std::sqrt(dot(means[c], means[c], d)) + 1e-30f;
    for (int64_t j = 0; j < d; ++j) means[c][j] /= length;
  }

  std::vector<double> leads(n);
  algebra.team.each_piece(n, 1 + 30'000 / d, [&](int64_t first, int64_t size, int) {
    std::vector<float> row(geometry.room());
    for (int64_t i = first; i < first + size; ++i) {
      const double length = std::sqrt(read(i, row)) + 1e-30;
      const auto along = [&](int slot) {
        return dot(row.data(), means[lists[i].classes[slot]], d);
      };
      float best = along(1);
      for (int slot = 2; lists[i].classes[slot] != Shortlist::kNone; ++slot) {
        best = std::max(best, along(slot));
      }
      leads[i] = (along(0) - best) / length;
    }
  });
  return leads;
}

double share_wrong(const std::vector<double>& log_odds, double shift = 0) {
  double sum = 0;
  for (const double odds : log_odds) sum += 1 / (1 + std::exp(-odds - shift));
  return sum / log_odds.size();
}

double deviation(const std::vector<double>& values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / values.size()) + 1e-12;
}

}  // namespace

double expose_memorised(const Evidence& evidence, const Lists& members,
                        const std::vector<Shortlist>& lists, std::vector<double>& log_odds,
                        const Algebra& algebra) {
  const std::vector<double> leads = centrality(*evidence.shaped, members, lists, algebra);
  const int64_t n = leads.size();
  double memorised = 0;
  for (int64_t i = 0; i < n; ++i) {
    const float* logits = evidence.logits + i * members.count;
    const bool fitted =
        std::max_element(logits, logits + members.count) - logits == evidence.codes[i];
    memorised += (fitted && leads[i] < 0 && log_odds[i] < 0) / double(n);
  }

  // Centrality has a say in the order as far as it found the wrong labels.
  const double found = share_wrong(log_odds), say = memorised / (memorised + found + 0.01);
  const double scale = 2 * say * deviation(log_odds) / deviation(leads);
  for (int64_t i = 0; i < n; ++i) log_odds[i] -= scale * leads[i];
  const double wanted =
      std::min(found + kHiddenPerSeen * std::max(memorised - kHardShare, 0.0), 0.9);
  double shift = 0;
  for (double step = 64; step > 0.01; step /= 2)
    shift += share_wrong(log_odds, shift) < wanted ? step : -step;
  for (double& odds : log_odds) odds += shift;
  return memorised;
}

}  // namespace pycrust::trust
