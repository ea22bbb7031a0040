// The CPU engine is exact only if its integer products never overstate a distance. This tries the
// rows on which rounding errors would line up, on every instruction set that this machine has.
#include <cstdio>
#include <functional>

#include "cpu/table.h"
#include "engine_checks.h"

using namespace pycrust;
using namespace pycrust::cpu;

namespace {

constexpr int64_t kRows = 64, kClasses = 3;
std::mt19937 generator;

double normal() { return std::normal_distribution<>()(generator); }
double noise(int64_t i, int64_t j) { return std::sin(1e3 * i + j * j * 0.37 * (i + 1)); }
double sign(int64_t i) { return i % 2 ? -1 : 1; }

// Column j of row i.
using Family = std::function<double(int64_t i, int64_t j)>;
const Family kGaussian = [](int64_t, int64_t) { return normal(); };
const Family kFamilies[] = {
    kGaussian,
    [](int64_t, int64_t j) { return normal() / (j + 1); },  // few directions
    [](int64_t i, int64_t j) { return j == i % 7; },        // one-hot
    [](int64_t i, int64_t j) { return j == i % 7 ? 1
                                      : j == 9   ? normal()
                                                 : 0; },  // two values
    [](int64_t i, int64_t) { return i - 20.5; },                                    // flat
    [](int64_t i, int64_t j) { return sign(j >> i % 9); },                          // square waves
    [](int64_t i, int64_t j) { return noise(i / 16, j); },                          // copies
    [](int64_t i, int64_t j) { return sign(i) * noise(i / 8, j); },                 // and opposites
    [](int64_t i, int64_t j) {
      return noise(i / 16, j) + normal() / (2 << i % 16);
    },  // near copies
    [](int64_t i, int64_t j) { return noise(i / 16, j) + sign(i) * (i % 16) * 1e-3; },
    [](int64_t i, int64_t) { return normal() * std::pow(0.3, i); },  // of every size
    [](int64_t i, int64_t) { return i == 5 ? 0 : 1e4 + normal(); },  // far from zero
    [](int64_t, int64_t) { return 0; },
};

// Checks every bound, and returns their total as a share of the distances'.
double tightness(const Kernels& kernels, Grain grain, const Family& family, int64_t d,
                 Metric metric, bool factored) {
  std::vector<float> features(kRows * d), residuals(kRows * kClasses);
  for (int64_t i = 0; i < kRows * d; ++i) features[i] = family(i / d, i % d);
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t c = 0; c < kClasses; ++c) {
      residuals[i * kClasses + c] =
          sign(i / 2) * noise(i % 3, c + 1) * (i % 5 ? 1 : std::pow(0.3, i));
    }
  }
  Space space{kRows, {features.data(), Dtype::float32, kRows, d, d, 1}, {}, factored, metric};
  if (factored) space.residuals = {residuals.data(), Dtype::float32, kRows, kClasses, kClasses, 1};
  space.feature_gain = 0x1p-14;

  const Limits limits;
  Crew crew(1, limits);
  checks::OwnedLists all;
  all.add(0, kRows);
  const Geometry geometry(space, kernels, grain);
  const Table table(geometry, Lists(all)[0], Lists(all)[0], Team(crew));
  Table::Strip strip;
  float bounds[kRows * kRows], alone[kRows], exact[kRows];
  strip.load(table, int64_t{0}, kRows);
  strip.read(0, kRows, bounds, kRows);
  double below = 0, total = 0;
  for (int32_t i = 0; i < kRows; ++i) {
    strip.load(table, &i, 1);
    strip.read(0, kRows, alone, kRows);
    geometry.measure(i, table.ids(), kRows, exact, Team(crew));
    for (int64_t j = 0; j < kRows; ++j) {
      CHECK(bounds[i * kRows + j] <= exact[j] && alone[j] <= exact[j]);
      below += std::min(bounds[i * kRows + j], alone[j]), total += exact[j];
    }
  }
  return below / total;
}

void check_bounds(const Kernels& kernels, Grain grain) {
  for (const int64_t d : {301, 1650}) {
    for (const auto& [metric, factored] : {std::pair{Metric::euclidean, false},
                                           {Metric::euclidean, true},
                                           {Metric::sqeuclidean, false},
                                           {Metric::cosine, false},
                                           {Metric::cosine, true}}) {
      for (const Family& family : kFamilies) tightness(kernels, grain, family, d, metric, factored);
      CHECK(tightness(kernels, grain, kGaussian, d, metric, factored) >
            (grain == Grain::bytes ? 0.98 : 0.998));
    }
  }
}

}  // namespace

int main() {
  for (const auto& [isa, kernels] : runnable()) {
    check_bounds(*kernels, Grain::shorts);
    if (kernels->coarse.tile) check_bounds(*kernels, Grain::bytes);
    std::printf("passed: %s\n", isa.c_str());
  }
}
