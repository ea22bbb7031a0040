// Nearest neighbours.
#include <algorithm>
#include <cmath>
#include <optional>

#include "cpu/coarse.h"
#include "cpu/line.h"
#include "cpu/operations.h"

namespace pycrust::cpu {
namespace {

constexpr int64_t kLeastOnLine = 512;  // fewer points are scanned sooner than sorted
constexpr int64_t kColumnBytes = 8 * 4 + 8, kLineBytes = 24;

struct Search {
  Span candidates;
  const Table& table;
  const Line* line;  // if the table's rows and columns are in its order
  int64_t count;
  bool skip_self;
  int64_t* points;
  float* distances;
};

// One thread's part of a search.
class Searcher {
 public:
  Searcher(const Search& search, Team team)
      : search_(search),
        shortlist_(search.table, search.candidates,
                   search.line ? search.line->places.data() : nullptr, search.count,
                   search.skip_self, team) {}

  // On a line, the last rows suggest how far to look. A row for which that is too little has
  // found out how far is enough.
  void run(int64_t top, int64_t rows) {
    const Window window = scan(top, rows, reach_);
    if (!search_.line) return;
    float sum = 0;
    for (int64_t row = top; row < top + rows; ++row) {
      if (!search_.line->holds(window, row, furthest(row))) scan(row, 1, furthest(row));
      sum += furthest(row);
    }
    reach_ = (search_.table.geometry.layout.root ? 1.5f : 2.25f) * sum / rows;
  }

 private:
  int64_t slot(int64_t row) const {
    return (search_.line ? search_.line->places[row] : row) * search_.count;
  }
  float furthest(int64_t row) const { return search_.distances[slot(row) + search_.count - 1]; }

  Window scan(int64_t top, int64_t rows, float reach) {
    const Table& table = search_.table;
    Window window{0, table.width};
    if (search_.line) {
      // A wide window saves too little to risk a second scan.
      const Window near = search_.line->around(top, top + rows - 1, reach);
      if (2 * near.width < table.width) window = near;
    }
    float* bounds = bounds_.room(round_up(rows, 8) * table.width);
    strip_.load(table, top, rows);
    strip_.read(window.first, window.width, bounds, window.width);
    for (int64_t row = top; row < top + rows; ++row, bounds += window.width) {
      shortlist_.run(table.rows[row], window, bounds, search_.points + slot(row),
                     search_.distances + slot(row));
    }
    return window;
  }

  const Search& search_;
  Shortlist shortlist_;
  Table::Strip strip_;
  Buffer<float> bounds_;
  float reach_ = HUGE_VALF;
};

void run(const Search& search, Team team, int64_t spare_bytes) {
  const Table& table = search.table;
  // Short products are bound by the rows of bounds, which should stay in cache.
  const int64_t wanted = table.stored() || table.geometry.layout.depth < 48 ? 16 : 1 << 20;
  const int64_t affordable = 8 + spare_bytes / (2 * team.size() * table.width * 4) / 8 * 8;
  const int64_t height = std::min({table.geometry.strip_height(), wanted, affordable});
  const int64_t step = height * std::clamp<int64_t>(4096 / table.width, 1, 8);
  std::vector<std::optional<Searcher>> searchers(team.size());
  team.each_piece(table.rows.size, step, [&](int64_t first, int64_t size, int worker) {
    if (!searchers[worker]) searchers[worker].emplace(search, team.alone());
    for (int64_t top = first; top < first + size; top += height) {
      searchers[worker]->run(top, std::min(height, first + size - top));
    }
    team.tick(size);
  });
}

}  // namespace

void nearest(const Geometry& fine, const Blocks& blocks, int64_t count, bool skip_self,
             int64_t* points, float* distances, Team team, int64_t memory) {
  const auto demand = [&](int64_t b) {
    const int64_t rows = blocks.samples[b].size, columns = blocks.candidates[b].size;
    return Demand{
        Table::work(fine, rows, columns) + rows * count * fine.point_work(),
        Table::bytes(fine, columns) + columns * (kColumnBytes * team.size() + kLineBytes)};
  };
  schedule(team, blocks.count(), memory, demand, [&](int64_t b, Team own, int64_t share) {
    const int64_t offset = blocks.samples.offsets[b] * count, spare = share - demand(b).bytes;
    const Span samples = blocks.samples[b], candidates = blocks.candidates[b];
    if (!samples.size || !candidates.size) {
      std::fill_n(points + offset, samples.size * count, -1);
      std::fill_n(distances + offset, samples.size * count, HUGE_VALF);
      return;
    }
    const auto coarse = coarse_for_pairs(fine, samples, candidates, own);
    const Geometry& geometry = coarse ? *coarse : fine;
    std::optional<Line> line;
    Span rows = samples, columns = candidates;
    if (samples.size >= kLeastOnLine && same(samples, candidates) && Line::serves(fine.space)) {
      rows = columns = {line.emplace(fine.space, samples).points.data(), samples.size};
    }
    Table table(geometry, rows, columns, own, true);
    // Storing the table halves the products, which pays when they are long.
    if (table.symmetric() && geometry.layout.depth > 96 && table.worth_storing(spare / 2)) {
      table.sweep(nullptr, true, own);
    }
    run({candidates, table, line ? &*line : nullptr, count, skip_self, points + offset,
         distances + offset},
        own, spare);
  });
}

}  // namespace pycrust::cpu
