// Runs the engine's checks on every instruction set that this machine has.
#include <cstdio>
#include <thread>

#include "engine_checks.h"

using namespace pycrust;
using namespace pycrust::checks;

namespace {

void check_all_sets(const Example& example, const Limits& limits = {}) {
  for (const std::string& isa : instruction_sets()) {
    const auto engine = cpu_engine(3, isa);
    check_covers(*engine, example, limits);
    check_searches(*engine, example);
  }
}

void check_answers() {
  for (int64_t d = 1; d <= 40; ++d) check_all_sets(Example(d + 2, d, Metric::euclidean));
  for (const Metric metric :
       {Metric::euclidean, Metric::sqeuclidean, Metric::cosine, Metric::precomputed}) {
    check_all_sets(Example(1, 3, metric));
    check_all_sets(Example(301, 7, metric));
    check_all_sets(Example(250, 211, metric));
    if (metric != Metric::precomputed) check_all_sets(Example(133, 37, metric, 5));
  }
  check_all_sets(Example(70, 1700, Metric::euclidean));  // in several stretches
  check_all_sets(Example(530, 515, Metric::euclidean));  // as bytes
  check_all_sets(Example(600, 2, Metric::euclidean));    // along a line
  check_all_sets(Example(50, 900, Metric::euclidean, 3));
  check_all_sets(Example(200, 9, Metric::euclidean, 0, 1e4));
  check_all_sets(Example(900, 3, Metric::euclidean), {300'000, {}});  // too little for the lists
  for (const std::string& isa : instruction_sets()) {
    for (const int64_t classes : {1, 2, 7, 33}) check_rows(*cpu_engine(3, isa), 101, classes);
    check_rows(*cpu_engine(3, isa), 1200, 500);
  }
}

// Most of these sums are only bounded.
void check_few_sums() {
  const Example example(530, 515, Metric::euclidean);
  const int64_t n = example.n, rank = 30;
  OwnedLists all;
  all.add(0, n);
  std::vector<double> sums(n), expected(n);
  cpu_engine(3)->sums(example.space, {all, all}, nullptr, &rank, sums.data(), {});
  for (int64_t i = 0; i < n * n; ++i) expected[i % n] += example.distances[i];
  std::sort(sums.begin(), sums.end());
  std::sort(expected.begin(), expected.end());
  for (int64_t i = 0; i < rank; ++i) CHECK(near(sums[i], expected[i], expected[i]));
}

void check_callers_at_once() {
  const Example example(700, 20, Metric::euclidean);
  const auto engine = cpu_engine(2);
  std::thread other([&] { check_covers(*engine, example); });
  check_searches(*engine, example);
  other.join();
}

template <class Error>
bool throws(const Limits& limits) {
  const int64_t n = 200'000, rank = 1;
  const std::vector<float> zeros(16);
  const Space space{n, {zeros.data(), Dtype::float32, n, 16, 0, 1}, {}};
  OwnedLists all;
  all.add(0, n);
  std::vector<double> sums(n);
  try {
    cpu_engine(3)->sums(space, {all, all}, nullptr, &rank, sums.data(), limits);
  } catch (const Error&) {
    return true;
  }
  return false;
}

void check_refusals() {
  CHECK(throws<MemoryShortage>({1 << 20, {}}));
  CHECK(throws<int>({1 << 30, [](int64_t) { throw 1; }}));
}

}  // namespace

int main() {
  try {
    check_answers();
    check_few_sums();
    check_callers_at_once();
    check_refusals();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  for (const std::string& isa : instruction_sets()) std::printf("passed: %s\n", isa.c_str());
}
