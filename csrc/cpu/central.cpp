// Summed distances: central selection, and the first pick of the greedy.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "cpu/coarse.h"
#include "cpu/operations.h"

namespace pycrust::cpu {
namespace {

constexpr double kRounding = 1 - 1e-5;  // covers the float sums in the kernels

std::vector<int64_t> ascending(const double* values, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return values[a] < values[b]; });
  return order;
}

// Exact sums for rows of a table. Equal points share one, so duplicates cost nothing.
class ExactSums {
 public:
  ExactSums(const Table& table, const float* weights, Team team)
      : table_(table), weights_(weights), team_(team), distances_(table.columns.size) {}

  double operator()(int64_t row) {
    const int64_t point = table_.rows[row], count = table_.columns.size;
    if (const auto found = known_.find(point); found != known_.end()) return found->second;
    team_.tick();
    const int32_t* ids = table_.ids();
    table_.geometry.measure(point, ids, count, distances_.get(), team_);
    double sum = 0;
    for (int64_t c = 0; c < count; ++c) {
      sum += double{distances_[c]} * (weights_ ? weights_[ids[c]] : 1);
    }
    for (int64_t c = 0; c < count && !table_.geometry.precomputed(); ++c) {
      if (distances_[c] == 0) known_.emplace(ids[c], sum);
    }
    return sum;
  }

 private:
  const Table& table_;
  const float* weights_;
  Team team_;
  Buffer<float> distances_;
  std::unordered_map<int64_t, double> known_;
};

// Makes exact each run of estimates that are too close to order, up to the `rank` smallest.
void settle(const Table& table, const float* weights, int64_t rank, double* sums, Team team) {
  constexpr double kTolerance = 4e-7;
  const int64_t count = table.rows.size;
  std::vector<std::pair<double, int64_t>> order(count);
  for (int64_t row = 0; row < count; ++row) order[row] = {sums[row], row};
  std::sort(order.begin(), order.end());
  ExactSums exact(table, weights, team);
  const auto close = [&](int64_t a, int64_t b) {
    return a >= 0 && b < count && order[b].first <= order[a].first * (1 + kTolerance);
  };
  for (int64_t i = 0; i < count && (i < rank || close(rank - 1, i)); ++i) {
    if (close(i - 1, i) || close(i, i + 1)) sums[order[i].second] = exact(order[i].second);
  }
}

// Each column's weighted sum over the rows, which are packed only a strip at a time.
std::vector<double> column_sums(const Table& table, const float* weights, Team team) {
  const int64_t height = table.geometry.strip_height();
  struct Worker {
    Table::Strip strip;
    Buffer<float> tile;
    std::vector<double> sums;
  };
  std::vector<Worker> workers(team.size());
  for (Worker& worker : workers) worker.sums.resize(table.width);
  team.each_piece(table.rows.size, height, [&](int64_t top, int64_t count, int worker) {
    auto& [strip, buffer, sums] = workers[worker];
    float *tile = buffer.room(height * Table::kTileColumns), row_weights[Geometry::kTallestStrip];
    for (int64_t r = 0; r < count; ++r) row_weights[r] = weights ? weights[table.rows[top + r]] : 1;
    strip.load(table, top, count);
    for (int64_t left = 0; left < table.width; left += Table::kTileColumns) {
      const int64_t size = std::min(Table::kTileColumns, table.width - left);
      strip.read(left, size, tile, size);
      table.geometry.kernels.add_sums(tile, size, count, size, row_weights, nullptr, nullptr,
                                      &sums[left]);
    }
  });
  std::vector<double> sums(table.columns.size);
  for (const Worker& worker : workers) {
    for (int64_t c = 0; c < table.columns.size; ++c) sums[c] += worker.sums[c];
  }
  return sums;
}

// Lower bounds on the sums of `table`, made estimates wherever they could be among the `rank`
// smallest.
std::vector<double> screened_sums(Table& table, const Geometry& precise, const float* weights,
                                  int64_t rank, Team team) {
  std::vector<double> sums = table.sweep(weights, false, team);
  const std::vector<int64_t> order = ascending(sums.data(), table.rows.size);
  // The gap between one bound and its sum suggests how many will be needed.
  const double bound = sums[order[rank - 1]];
  double bar =
      bound + 1.25 * std::max(ExactSums(table, weights, team)(order[rank - 1]) - bound, 0.0);
  std::vector<double> found;
  const auto open = [&](int64_t i) {
    return i < rank || (i < table.rows.size && sums[order[i]] * kRounding <= bar);
  };
  // As floats, half the columns take what the bytes have left of the table's memory.
  const size_t most = pieces(table.columns.size, 2);
  for (int64_t done = 0; open(done);) {
    std::vector<int64_t> points;
    while (points.size() < most && open(done + points.size()))
      points.push_back(table.rows[order[done + points.size()]]);
    const Table some(precise, table.columns, {points.data(), int64_t(points.size())}, team);
    for (const double sum : column_sums(some, weights, team)) {
      found.push_back(sums[order[done++]] = sum);
    }
    if (done < rank) continue;
    std::nth_element(found.begin(), found.begin() + rank - 1, found.end());
    bar = found[rank - 1];
  }
  return sums;
}

}  // namespace

int64_t most_central(const Table& table, const std::vector<double>& bounds, const float* weights,
                     Team team) {
  ExactSums exact(table, weights, team);
  int64_t best = std::min_element(bounds.begin(), bounds.end()) - bounds.begin();
  double least = exact(best);
  std::vector<int64_t> rivals;
  for (int64_t row = 0; row < table.rows.size; ++row) {
    if (row != best && bounds[row] * kRounding <= least) rivals.push_back(row);
  }
  for (const int64_t row : rivals) {
    if (bounds[row] * kRounding > least) continue;
    const double sum = exact(row);
    if (sum < least || (sum == least && table.rows[row] < table.rows[best])) {
      least = sum;
      best = row;
    }
  }
  return best;
}

void sums(const Geometry& geometry, const Blocks& blocks, const float* weights,
          const int64_t* ranks, double* out, Team team, int64_t memory) {
  const auto demand = [&](int64_t b) {
    const int64_t rows = blocks.candidates[b].size, columns = blocks.samples[b].size;
    return Demand{Table::work(geometry, rows, columns),
                  Table::bytes(geometry, columns) + rows * 24 + columns * (8 + 8 * team.size())};
  };
  schedule(team, blocks.count(), memory, demand, [&](int64_t b, Team own, int64_t) {
    const Span rows = blocks.candidates[b], columns = blocks.samples[b];
    const bool few = ranks[b] && 5 * ranks[b] <= rows.size;
    const auto coarse = few ? coarse_for_sums(geometry, rows, columns) : std::nullopt;
    Table table(coarse ? *coarse : geometry, rows, columns, own);
    const std::vector<double> estimates =
        coarse ? screened_sums(table, geometry, weights, ranks[b], own)
               : table.sweep(weights, false, own);
    double* block_sums = out + blocks.candidates.offsets[b];
    std::copy(estimates.begin(), estimates.end(), block_sums);
    settle(table, weights, ranks[b], block_sums, own);
    own.tick(table.rows.size);
  });
}

}  // namespace pycrust::cpu
