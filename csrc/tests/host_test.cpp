// The steps that run on the host's threads, against plain answers. The sanitizers see them here.
#include "pycrust/host.h"

#include <cstdio>

#include "engine_checks.h"

using namespace pycrust;
using namespace pycrust::checks;

namespace {

constexpr int64_t kRows = 1500, kGroups = 5;

// An example's rows fall into five clusters in turn.
OwnedLists clusters() {
  OwnedLists lists;
  for (int64_t g = 0; g < kGroups; ++g) lists.add(g, kRows, kGroups);
  return lists;
}

void check_swaps(const Example& example) {
  const OwnedLists groups = clusters();
  const std::vector<float> radii(kRows, 10 * example.scale);
  const Pairs pairs = cpu_engine(3)->within(example.space, {groups, groups}, radii.data(), {});
  OwnedLists firsts;
  for (int64_t g = 0; g < kGroups; ++g) firsts.add(groups.offsets[g], groups.offsets[g] + 1);
  const std::vector<int64_t> places =
      swap_picks(pairs, kRows, radii.data(), nullptr, groups.offsets.data(), firsts, 3, {});

  // A single pick ends as its group's most central row.
  std::vector<double> sums;
  for (const int64_t j : groups.items) {
    double& sum = sums.emplace_back();
    for (int64_t i = j % kGroups; i < kRows; i += kGroups) sum += example.distance(i, j);
  }
  const std::vector<int64_t> ones(kGroups, 1);
  const Inverted best = smallest(groups, sums.data(), ones.data(), 3, {});
  for (int64_t g = 0; g < kGroups; ++g) CHECK(groups.items[places[g]] == best.items[g]);
}

void check_pooling(const Example& example, int64_t d) {
  const OwnedLists homes = clusters();
  const std::vector<double> shares(kRows, double{kGroups} / kRows);
  const float* rows = example.features.data();
  std::vector<float> centres(kGroups * d);
  std::vector<double> moved(kGroups);
  std::vector<int64_t> speakers(kGroups);
  pool<float>({d, rows, rows, shares.data(), homes.items.data(), homes, centres.data(),
               moved.data(), speakers.data()},
              3, {});
  for (int64_t g = 0; g < kGroups; ++g) {
    double mean = 0;
    for (int64_t i = g; i < kRows; i += kGroups) mean += shares[i] * rows[i * d + d - 1];
    CHECK(near(centres[g * d + d - 1], mean, 10) && speakers[g] % kGroups == g);
    CHECK(std::abs(moved[g] / d - 1) < 0.05);  // the noise has unit variance
  }
}

}  // namespace

int main() try {
  const int64_t d = 75;
  const Example example(kRows, d, Metric::euclidean);
  check_swaps(example);
  check_pooling(example, d);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
