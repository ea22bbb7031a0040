// Orders rows within their groups, and counts what each pick stands for.
#include <algorithm>

#include "cpu/team.h"
#include "pycrust/host.h"

namespace pycrust {

Inverted smallest(const Lists& lists, const double* values, const int64_t* counts, int threads,
                  const Limits& limits) {
  Inverted best{{0}, {}};
  for (int64_t b = 0; b < lists.count; ++b) {
    best.offsets.push_back(best.offsets[b] + std::clamp<int64_t>(counts[b], 0, lists[b].size));
  }
  best.items.resize(best.offsets.back());
  cpu::Crew crew(threads, limits);
  cpu::Team(crew).each_row(lists.count, 40.0 * lists.total() / (lists.count + 1), [&](int64_t b) {
    const int64_t count = best.offsets[b + 1] - best.offsets[b];
    std::vector<std::pair<double, int64_t>> order(count ? lists[b].size : 0);
    for (size_t i = 0; i < order.size(); ++i) {
      order[i] = {std::min(HUGE_VAL, values[lists.offsets[b] + i]), i};  // NaN goes last
    }
    std::nth_element(order.begin(), order.begin() + count, order.end());
    std::sort(order.begin(), order.begin() + count);
    for (int64_t i = 0; i < count; ++i) best.items[best.offsets[b] + i] = lists[b][order[i].second];
  });
  return best;
}

Weighing weigh(const Space& space, Span picks, const int64_t* owners, const float* distances,
               const double* weights) {
  const auto weight = [&](int64_t i) { return weights ? weights[i] : 1; };
  std::vector<int32_t> places(space.n, -1);
  for (int64_t place = 0; place < picks.size; ++place) places[picks[place]] = place;
  Weighing found{std::vector<double>(picks.size)};
  double covered = 0;
  for (int64_t i = 0; i < space.n; ++i) {
    if (owners[i] < 0) continue;
    // A pick stands for itself even where an earlier one is its duplicate.
    const int64_t owner = places[i] >= 0 && space.metric != Metric::precomputed ? i : owners[i];
    if (places[owner] >= 0) found.weights[places[owner]] += weight(i);
    covered += weight(i);
    found.cost += weight(i) * distances[i];
  }
  if (covered) found.cost /= covered * space.distance_gain();
  return found;
}

}  // namespace pycrust
