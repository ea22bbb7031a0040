#include "pycrust/select.h"

#include <algorithm>
#include <cmath>

#include "common/distance.h"
#include "pycrust/host.h"

namespace pycrust {
namespace {

constexpr int64_t kRowBytes = 48;  // the arrays here with an entry for each row

void require(bool condition, const std::string& message) {
  if (!condition) throw std::invalid_argument(message);
}

// Whether nearly all of some 64 rows are larger on the diagonal than on average.
bool holds_similarities(const Matrix& rows) {
  int64_t probed = 0, alike = 0;
  for (int64_t i = 0; i < rows.rows; i += (rows.rows + 63) / 64, ++probed) {
    double excess = 0;
    for (int64_t j = 0; j < rows.cols; ++j) excess += element(rows, i, i) - element(rows, i, j);
    alike += excess > 0;
  }
  return 10 * alike > 9 * probed;
}

Space checked_space(Engine& engine, const Matrix& rows, const Options& options) {
  const Extent extent = engine.inspect(rows, options.limits);
  require(extent.bad_row < 0, "row " + std::to_string(extent.bad_row) + " holds NaN or infinity");
  const double magnitude = std::max(-extent.low, extent.high);
  require(magnitude <= 1e60, "values must stay within 1e60 of zero");
  if (options.metric == Metric::precomputed) {
    require(rows.rows == rows.cols, "precomputed distances must be square");
    require(!holds_similarities(rows),
            "precomputed distances are largest on the diagonal, as similarities are; convert them");
    require(extent.low >= -1e-6 * magnitude, "precomputed distances must not be negative");
  }
  Space space;
  space.n = rows.rows;
  space.features = rows;
  space.metric = options.metric;
  space.feature_gain = gain(magnitude);
  return space;
}

Inverted by_class(const int64_t* labels, int64_t n) {
  std::vector<int64_t> names(labels, labels ? labels + n : labels), codes(n);
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  // {-1, 1} and {-1, 0, 1} are signs, and {-1, 70, 900} are not numbered.
  require(!(names.size() > 2 && names[0] == -1 && names.back() > 1 &&
            (names[1] <= 1 || names.size() > 20)),
          "labels hold -1 beside class numbers, which often marks unlabelled rows: leave those "
          "out, or add 1 to every label if it is a class");
  for (int64_t i = 0; labels && i < n; ++i) {
    codes[i] = std::lower_bound(names.begin(), names.end(), labels[i]) - names.begin();
  }
  return invert({codes.data(), n}, std::max<int64_t>(names.size(), 1), 1);
}

// Fills in `problem` as Engine::cover does, with the rows of the smallest summed distances.
void central(Engine& engine, const Space& space, const Cover& problem, int threads,
             const Limits& limits) {
  const Lists& groups = problem.blocks.samples;
  std::vector<double> sums(space.n);
  engine.sums(space, problem.blocks, nullptr, problem.budgets, sums.data(), limits);
  const Inverted picks = smallest(groups, sums.data(), problem.budgets, threads, limits);
  std::copy(picks.items.begin(), picks.items.end(), problem.picks);
  std::vector<int64_t> owners(space.n);
  std::vector<float> distances(space.n);
  const Blocks blocks{{groups.count, picks.offsets.data(), problem.picks}, groups};
  engine.nearest(space, blocks, 1, false, owners.data(), distances.data(), limits);
  for (int64_t place = 0; place < space.n; ++place) {
    problem.owners[groups.items[place]] = owners[place];
    problem.distances[groups.items[place]] = distances[place];
  }
}

}  // namespace

Selection select(const Matrix& rows, int64_t k, const Options& options) {
  const int64_t n = rows.rows, held = n * kRowBytes;
  require(rows.data && n >= 0 && n <= INT32_MAX && rows.cols > 0,
          "rows must have data, a column, and fewer than 2^31 rows");
  require(k >= 0 && k <= n, "k is " + std::to_string(k) + ", but must be from 0 to the " +
                                std::to_string(n) + " rows");
  require(options.threads >= 1 && options.threads <= 1024, "threads must be from 1 to 1024");
  if (held > options.limits.memory) throw MemoryShortage(held);
  const auto engine = cpu_engine(options.threads);
  const Space space = checked_space(*engine, rows, options);
  if (!k) return {};

  const Inverted classes = by_class(options.labels, n);
  const int64_t count = classes.offsets.size() - 1;
  const Lists groups{count, classes.offsets.data(), classes.items.data()};
  std::vector<int64_t> sizes(count), first_block(count + 1), owners(n, -1);
  for (int64_t g = 0; g < count; ++g) sizes[g] = groups[g].size, first_block[g + 1] = g + 1;
  const std::vector<int64_t> budgets = apportion(k, {sizes.data(), count});
  std::vector<float> distances(n, HUGE_VALF);
  Selection selection;
  selection.indices.resize(k);
  const Cover problem{
      {groups, groups}, count,         first_block.data(),      budgets.data(), nullptr,
      distances.data(), owners.data(), selection.indices.data()};
  const Limits limits{options.limits.memory - held, options.limits.poll};
  try {
    options.method == Method::central ? central(*engine, space, problem, options.threads, limits)
                                      : engine->cover(space, problem, limits);
  } catch (const MemoryShortage& shortage) {
    throw MemoryShortage(held + shortage.needed);
  }
  const Weighing found =
      weigh(space, {problem.picks, k}, problem.owners, problem.distances, nullptr);
  selection.weights.assign(found.weights.begin(), found.weights.end());
  selection.cost = found.cost;
  return selection;
}

}  // namespace pycrust
