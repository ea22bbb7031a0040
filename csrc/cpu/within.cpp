// The pairs within a radius.
#include "cpu/operations.h"
#include "cpu/screen.h"

namespace pycrust::cpu {

Pairs within(const Geometry& geometry, const Blocks& blocks, const float* radii, Team team,
             int64_t memory) {
  // Each pair is held twice for a moment: in its thread's store, and in the result.
  std::atomic<int64_t> spare_bytes = memory / 3;
  std::vector<LiveList> lists(blocks.candidates.total());
  std::vector<std::vector<ListStore>> stores(blocks.count());
  const auto demand = [&](int64_t b) {
    const int64_t rows = blocks.candidates[b].size, columns = blocks.samples[b].size;
    return Demand{Table::work(geometry, rows, columns),
                  Table::bytes(geometry, columns) + Screen::bytes(geometry, columns) * team.size()};
  };
  schedule(team, blocks.count(), memory / 3, demand, [&](int64_t b, Team own, int64_t) {
    const Table table(geometry, blocks.candidates[b], blocks.samples[b], own);
    const Buffer<float> current(table.width);
    table.gather(radii, current.get());
    std::vector<Screen> screens(own.size());
    stores[b].resize(own.size());
    own.each_piece(table.rows.size, geometry.strip_height(), [&](int64_t top, int64_t rows, int w) {
      screens[w].strip.load(table, top, rows);
      screens[w].run(table, rows, current.get(), current.get(), table.width);
      for (int64_t r = 0; r < rows; ++r) {
        LiveList& list = lists[blocks.candidates.offsets[b] + top + r];
        list = stores[b][w].keep(screens[w].list(r), spare_bytes);
        if (!list.ids) throw MemoryShortage(2 * memory);
      }
      own.tick(rows);
    });
  });
  Pairs pairs;
  pairs.offsets.assign(1, 0);
  for (const LiveList& list : lists) pairs.offsets.push_back(pairs.offsets.back() + list.count);
  pairs.samples.reserve(pairs.offsets.back());
  pairs.distances.reserve(pairs.offsets.back());
  for (const LiveList& list : lists) {
    pairs.samples.insert(pairs.samples.end(), list.ids, list.ids + list.count);
    pairs.distances.insert(pairs.distances.end(), list.values, list.values + list.count);
  }
  return pairs;
}

}  // namespace pycrust::cpu
