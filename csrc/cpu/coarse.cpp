#include "cpu/coarse.h"

#include <algorithm>

#include "cpu/table.h"

namespace pycrust::cpu {
namespace {

constexpr int64_t kLeastPoints = 512;
constexpr int64_t kSample = 4 * kPanel;

// Whether a sample's points mostly have another that is much nearer than is typical, as in tight
// clusters or along a curve. Copies do not count.
bool crowded(const Geometry& fine, Span points, Team team) {
  int64_t sample[kSample];
  for (int64_t i = 0; i < kSample; ++i) sample[i] = points[i * points.size / kSample];
  Space features = fine.space;
  features.residuals = {};
  const Geometry geometry(features, fine.kernels, Grain::shorts);
  const Table table(geometry, {sample, kSample}, {sample, kSample}, team);
  Table::Strip strip;
  strip.load(table, int64_t{0}, kSample);
  const Buffer<float> bounds(kSample * kSample);
  strip.read(0, kSample, bounds.get(), kSample);
  const float near = geometry.layout.root ? 0.35f : 0.35f * 0.35f;
  int64_t crowd = 0;
  for (float* row = bounds.get(); row < &bounds[kSample * kSample]; row += kSample) {
    std::nth_element(row, row + kSample * 3 / 4, row + kSample);
    const float bar = near * row[kSample * 3 / 4];
    crowd += std::count_if(row, row + kSample, [&](float d) { return d > 0 && d < bar; });
  }
  return crowd > kSample;
}

}  // namespace

std::optional<Geometry> coarse_for_sums(const Geometry& fine, Span rows, Span columns) {
  const Space& space = fine.space;
  if (!fine.kernels.coarse.tile || fine.precomputed()) return {};
  // Residuals become floats, which takes back some of the gain.
  if (space.features.cols - 4 * space.residuals.cols < fine.kernels.coarse_from_width) return {};
  if (std::min(rows.size, columns.size) < kLeastPoints) return {};
  return Geometry(space, fine.kernels, Grain::bytes);
}

std::optional<Geometry> coarse_for_pairs(const Geometry& fine, Span rows, Span columns, Team team) {
  std::optional<Geometry> coarse = coarse_for_sums(fine, rows, columns);
  if (coarse && crowded(fine, columns, team)) coarse.reset();
  return coarse;
}

}  // namespace pycrust::cpu
