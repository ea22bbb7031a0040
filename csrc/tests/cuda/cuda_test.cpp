// Runs the CUDA engine's kernels and launch logic on the emulator.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstring>

#include "emulator.h"
#include "tests/engine_checks.h"

using namespace pycrust;
using namespace pycrust::checks;
using emulator::counters;

namespace {

// ThreadSanitizer is slow to follow thousands of threads, so it gets the smaller cases.
#ifdef EMULATOR_THREAD_SANITIZER
constexpr bool kBrief = true;
#else
constexpr bool kBrief = false;
#endif

Engine& engine() {
  static const auto the_engine = cuda_engine(emulator::gpu());
  return *the_engine;
}

// A problem in which each group is one list, of both its candidates and its samples.
struct Picked {
  Picked(const Space& space, const Lists& groups, const std::vector<int64_t>& budgets,
         const Limits& limits = {})
      : picks(std::accumulate(budgets.begin(), budgets.end(), 0)),
        owners(space.n, -1),
        distances(space.n, HUGE_VALF) {
    std::vector<int64_t> first_block(budgets.size() + 1);
    std::iota(first_block.begin(), first_block.end(), 0);
    engine().cover(space,
                   {{groups, groups},
                    groups.count,
                    first_block.data(),
                    budgets.data(),
                    nullptr,
                    distances.data(),
                    owners.data(),
                    picks.data()},
                   limits);
  }
  bool operator==(const Picked& other) const {
    return picks == other.picks && owners == other.owners && distances == other.distances;
  }

  std::vector<int64_t> picks, owners;
  std::vector<float> distances;
};

OwnedLists runs(int64_t count, int64_t size) {
  OwnedLists lists;
  for (int64_t i = 0; i < count; ++i) lists.add(i * size, (i + 1) * size);
  return lists;
}

struct Found {
  Found(const Space& space, int64_t count, const Limits& limits = {})
      : points(space.n * count), distances(points.size()) {
    const OwnedLists all = runs(1, space.n);
    engine().nearest(space, {all, all}, count, false, points.data(), distances.data(), limits);
  }

  std::vector<int64_t> points;
  std::vector<float> distances;
};

void check_both(const Example& example, const Limits& limits = {}) {
  check_covers(engine(), example, limits);
  check_searches(engine(), example);
}

void answers() {
  for (const Metric metric :
       {Metric::euclidean, Metric::sqeuclidean, Metric::cosine, Metric::precomputed}) {
    check_both(Example(1, 3, metric));
    check_both(Example(kBrief ? 67 : 301, 17, metric));
    if (metric != Metric::precomputed && !kBrief) check_both(Example(133, 32, metric, 17));
    check_covers(engine(), Example(kBrief ? 70 : 130, 15, metric), {kBrief ? 9'000 : 16'000, {}});
  }
  check_both(Example(65, 16, Metric::euclidean, 3));
  for (int64_t n = 31; n <= 129 && !kBrief; n += n % 32 == 1 ? 30 : 1) {
    check_both(Example(n, n / 2, Metric::euclidean, 0, 1e4));
  }
  for (const int64_t classes : {1, 2, 33, 100}) check_rows(engine(), 21, classes);
  if (kBrief) return;
  std::vector<float> column(20'000);  // more rows than the grid has warps
  column[19'999] = NAN;
  CHECK(engine().inspect({column.data(), Dtype::float32, 20'000, 1, 1, 1}, {}).bad_row == 19'999);
}

// Many strips of candidates, whose best ones have to be compared.
void many_candidates() {
  const Example example(1100, 2, Metric::euclidean);
  const OwnedLists all = runs(1, example.n);
  check_cover(engine(), example, {all, all}, {0, 1}, {kBrief ? 1 : 12}, HUGE_VALF);
}

// Far more samples than candidates. Copies of all the points change no pick.
void many_samples() {
  if (kBrief) return;
  const Example example(50, 2, Metric::euclidean);
  const OwnedLists originals = runs(1, example.n), copies = runs(1, example.n * 350);
  std::vector<int64_t> index(copies.items.size());
  for (size_t i = 0; i < index.size(); ++i) index[i] = i < 50 ? i : (i - 50) / 349;
  Space space = example.space;
  space.n = index.size();
  space.index = index.data();
  std::vector<int64_t> picks(5), owners(space.n, -1);
  std::vector<float> distances(space.n, HUGE_VALF);
  const int64_t first_block[] = {0, 1}, budget = picks.size();
  engine().cover(space,
                 {{originals, copies},
                  1,
                  first_block,
                  &budget,
                  nullptr,
                  distances.data(),
                  owners.data(),
                  picks.data()},
                 {});
  const Picked wanted(example.space, originals, {budget});
  CHECK(picks == wanted.picks);
  for (int64_t i = 0; i < space.n; ++i) CHECK(distances[i] == wanted.distances[index[i]]);
}

// Overlapping cells of uneven sizes, some empty; then every candidate is picked.
void cells() {
  const Example example(kBrief ? 90 : 190, 4, Metric::euclidean);
  OwnedLists candidates, samples;
  for (int64_t first = 0, cell = 0; first < example.n; ++cell) {
    const int64_t end = std::min(first + (cell % 7 == 3 ? 0 : cell % 11), example.n);
    candidates.add(first, end);
    samples.add(std::max<int64_t>(first - 20, 0), std::min(end + 50, example.n));
    first = end;
  }
  const int64_t count = Lists(candidates).count;
  for (const Limits& limits : {Limits{}, Limits{kBrief ? 34'000 : 70'000, {}}}) {
    check_cover(engine(), example, {candidates, samples}, {0, count}, {kBrief ? 12 : example.n},
                example.scale, limits);
  }
}

// Each point is a thousandth of the last, so no one unit serves all the gains. The other group, of
// equal rows, has only gains of zero.
void shrinking_gains() {
  const int64_t n = 9;
  std::vector<double> values(2 * n, 0.5);
  for (int64_t i = 0; i < n; ++i) values[i] = i == 0 ? 0 : std::pow(1e-3, n - i);
  const Space space{2 * n, {values.data(), Dtype::float64, 2 * n, 1, 1, 1}, {}};
  const OwnedLists groups = runs(2, n);
  std::vector<int64_t> picks(2 * n - 2), owners(2 * n, -1);
  std::vector<float> distances(values.begin(), values.end());  // as if 0 were picked
  const int64_t first_block[] = {0, 1, 2}, budgets[] = {n - 1, n - 1};
  engine().cover(space,
                 {{groups, groups},
                  2,
                  first_block,
                  budgets,
                  nullptr,
                  distances.data(),
                  owners.data(),
                  picks.data()},
                 {});
  for (int64_t i = 0; i < n - 1; ++i) CHECK(picks[i] == n - 1 - i && picks[n - 1 + i] == n + i);
}

void many_groups() {
  const int64_t groups = kBrief ? 20 : 300;
  const Example example(groups * 3, 3, Metric::euclidean);
  const OwnedLists lists = runs(groups, 3);
  std::vector<int64_t> first_block(groups + 1);
  std::iota(first_block.begin(), first_block.end(), 0);
  counters() = {};
  check_cover(engine(), example, {lists, lists}, first_block, std::vector<int64_t>(groups, 1),
              HUGE_VALF);
  CHECK(counters().launches < 10);
}

void ties() {
  // Three rows, fifty times each, listed backwards.
  const int64_t n = 150;
  const Example example(3, 5, Metric::euclidean, 2);
  std::vector<int64_t> index(n);
  for (int64_t i = 0; i < n; ++i) index[i] = i / 50;
  OwnedLists backwards = runs(1, n);
  std::reverse(backwards.items.begin(), backwards.items.end());
  Space space = example.space;
  space.n = n;
  space.index = index.data();
  for (const Metric metric : {Metric::euclidean, Metric::cosine}) {
    space.metric = metric;
    Picked picked(space, backwards, {6});
    std::sort(picked.picks.begin(), picked.picks.begin() + 3);
    CHECK(picked.picks == std::vector<int64_t>({0, 50, 100, 1, 2, 3}));
    CHECK(picked.distances == std::vector<float>(n, 0));
  }
  const int64_t count = 70;
  const Found found(space, count);
  for (int64_t i = 0; i < n * count; ++i) {
    const int64_t rank = i % count, first = found.points[i - rank % 50];
    CHECK(found.points[i] == first + rank % 50 && first % 50 == 0);
    CHECK((rank < 50) == (first == i / count / 50 * 50));
  }
}

// Every distance, however small beside the points' lengths, is good to float rounding.
void accuracy() {
  const int64_t n = kBrief ? 40 : 131;
  for (const Metric metric : {Metric::euclidean, Metric::sqeuclidean, Metric::cosine}) {
    for (const auto& [d, classes, offset] :
         {std::tuple{300, 0, 1e3f}, {300, 3, 1e4f}, {1, 2, -1.f}}) {
      const Example example(n, d, metric, classes, offset);
      const Found found(example.space, n + 2);
      for (int64_t i = 0; i < n * (n + 2); ++i) {
        const int64_t sample = i / (n + 2), rank = i % (n + 2), point = found.points[i];
        CHECK(rank < n ? point >= 0 : point == -1);
        CHECK(rank == 0 ? point == sample && found.distances[i] == 0
                        : found.distances[i] >= found.distances[i - 1]);
        if (rank == 0 || rank >= n) continue;
        const double wanted = example.distance(sample, point);
        CHECK(std::abs(found.distances[i] - wanted) <= 1e-6 * wanted);
      }
    }
  }
}

// r (x) h = -r (x) -h, and a zero vector has no direction.
void opposite_and_zero_factors() {
  const float features[] = {0.3f, 0.7f, -0.3f, -0.7f, 0, 0, 0.1f, 0.2f};
  const float residuals[] = {0.6f, -0.6f, -0.6f, 0.6f, 0.5f, -0.5f, 0, 0};
  Space space{4, {features, Dtype::float32, 4, 2, 2, 1}, {residuals, Dtype::float32, 4, 2, 2, 1}};
  const Found plain(space, 2);
  CHECK(plain.distances == std::vector<float>(8, 0));
  CHECK(plain.points == std::vector<int64_t>({0, 1, 0, 1, 2, 3, 2, 3}));
  space.metric = Metric::cosine;
  const Found cosine(space, 3);
  for (int i = 0; i < 12; ++i) CHECK(cosine.distances[i] == (i % 3 == 2));
}

// The same small integers in each dtype, transposed, backwards and spaced out.
void layouts() {
  const int64_t n = 70, d = 19;
  std::vector<float> plain(n * d);
  std::vector<uint8_t> bytes(2 * n * d);
  std::vector<_Float16> halves(bytes.size());
  std::vector<uint16_t> brains(bytes.size());
  std::vector<float> singles(bytes.size());
  std::vector<double> doubles(bytes.size());
  std::minstd_rand random;
  for (int64_t i = 0; i < n * d; ++i) {
    const int64_t at = 2 * (i % d * n + n - 1 - i / d);
    halves[at] = doubles[at] = singles[at] = plain[i] = bytes[at] = random() % 200;
    uint32_t bits;
    std::memcpy(&bits, &plain[i], sizeof bits);
    brains[at] = bits >> 16;
  }
  const Space space{n, {plain.data(), Dtype::float32, n, d, d, 1}, {}};
  const Found wanted(space, 4);
  const int64_t last = 2 * (n - 1);
  for (const auto& [data, dtype] : {std::pair<const void*, Dtype>{&bytes[last], Dtype::uint8},
                                    {&halves[last], Dtype::float16},
                                    {&brains[last], Dtype::bfloat16},
                                    {&singles[last], Dtype::float32},
                                    {&doubles[last], Dtype::float64}}) {
    const Matrix matrix{data, dtype, n, d, -2, 2 * n};
    const Found found(Space{n, matrix, {}}, 4);
    CHECK(found.points == wanted.points && found.distances == wanted.distances);
    CHECK(engine().inspect(matrix, {}).high == 199);

    std::vector<float> dense(n * d * (d + 1));
    cuda_dense(emulator::gpu(), matrix, space.features, true, dense.data());
    for (size_t i = 0; i < dense.size(); ++i) {
      const int64_t line = i / (d + 1), col = i % (d + 1);
      CHECK(dense[i] == plain[line] * (col < d ? plain[line / d * d + col] : 1));
    }
  }
}

// From what it says it needs up to plenty: one matrix, several waves, none; the bits stay.
void memory() {
  const Example example(kBrief ? 140 : 600, 5, Metric::euclidean);
  OwnedLists groups;
  const int64_t sixth = example.n / 6;
  for (const auto& [first, end] : {std::pair{0, 1}, {1, 4}, {4, 5}, {5, 6}}) {
    groups.add(first * sixth, end * sixth);
  }
  const std::vector<int64_t> budgets{3, 4, 1, 2};
  const Picked wanted(example.space, groups, budgets);
  const Found nearest(example.space, 9);
  int fitted = 0;
  for (int64_t limit = 100; limit < example.n * example.n * 2;) {
    counters() = {};
    try {
      CHECK(Picked(example.space, groups, budgets, {limit, {}}) == wanted);
      CHECK(Found(example.space, 9, {limit, {}}).points == nearest.points);
      CHECK(counters().peak_bytes <= limit);
      limit *= 2;
      ++fitted;
    } catch (const MemoryShortage& shortage) {
      CHECK(shortage.needed > limit);
      limit = shortage.needed;
    }
    CHECK(counters().bytes == 0);
  }
  CHECK(fitted >= 2);
}

// Whichever launch, copy or allocation fails, the call throws and leaves nothing behind.
void failures() {
  const Example example(20, 3, Metric::cosine);
  const OwnedLists all = runs(1, example.n);
  const Picked wanted(example.space, all, {2});
  for (int64_t step = 0;; ++step) {
    counters() = {};
    counters().failure_in = step;
    bool same = false, threw = false;
    try {
      same = Picked(example.space, all, {2}) == wanted;
    } catch (const std::exception&) {
      threw = true;
    }
    int device;
    cudaGetDevice(&device);
    CHECK(counters().bytes == 0 && device == 0 && threw == (counters().failure_in < 0));
    if (threw) continue;
    CHECK(same && step > 30);
    break;
  }
  counters() = {};
  bool cancelled = false;
  try {
    Picked(example.space, all, {2}, {1 << 20, [](int64_t) { throw 1; }});
  } catch (int) {
    cancelled = true;
  }
  CHECK(cancelled && counters().bytes == 0);
  CHECK(Picked(example.space, all, {2}, {1 << 20, [](int64_t) { cudaSetDevice(0); }}) == wanted);
}

}  // namespace

int main() {
#define NAMED(test) std::pair(#test, test)
  for (const auto& [name, test] :
       {NAMED(answers), NAMED(many_candidates), NAMED(many_samples), NAMED(cells),
        NAMED(shrinking_gains), NAMED(many_groups), NAMED(ties), NAMED(accuracy),
        NAMED(opposite_and_zero_factors), NAMED(layouts), NAMED(memory), NAMED(failures)}) {
    const auto start = std::chrono::steady_clock::now();
    try {
      test();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s: %s\n", name, error.what());
      return 1;
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("passed: %s (%.1f s)\n", name, taken.count());
  }
}
