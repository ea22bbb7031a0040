#include "cpu/geometry.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "cpu/buffer.h"

namespace pycrust::cpu {
namespace {

// Room for one embedded point, on the stack unless it is very long.
class PointScratch {
 public:
  explicit PointScratch(int64_t room) : data(room <= kSmall ? small_ : large_.room(room)) {}

 private:
  static constexpr int64_t kSmall = 2304;
  alignas(64) double small_[kSmall];
  Buffer<double> large_;

 public:
  double* const data;
};

}  // namespace

Geometry::Geometry(const Space& space, const Kernels& kernels, bool precise)
    : space(space), kernels(kernels), layout() {
  layout.precise = precise;
  layout.root = space.metric == Metric::euclidean;
  if (precomputed()) return;
  const bool zero_axis = space.metric == Metric::cosine;
  const int64_t features = space.features.cols + space.bias + zero_axis;
  const int64_t residuals = space.factored() ? space.residuals.cols + zero_axis : 0;
  layout.feature_room = round_up(features, kernels.room_step);
  layout.residual_room = round_up(residuals, kernels.room_step);
  layout.feature_words = pieces(features, precise ? 1 : 2);
  layout.residual_words = pieces(residuals, precise ? 1 : 2);
  layout.depth = kTerms + layout.feature_words + layout.residual_words;

  // The offset makes truncation round down.
  std::minstd_rand random;
  dither_.resize(std::max(layout.feature_room, layout.residual_room));
  for (float& value : dither_) value = 32768 + random() % 128 / 128.0f + 1 / 256.0f;
  layout.dither = dither_.data();
}

int64_t Geometry::strip_height() const {
  if (precomputed()) return 64;
  if (layout.depth < 48) return 2 * kPanel;
  return std::clamp(26'000 / layout.depth * kPanel, kPanel, kTallestStrip);  // under 2 MB
}

int64_t Geometry::worker_bytes() const {
  return strip_height() * (layout.depth + 512) * 4 + room() * 32;
}

std::vector<double> Geometry::centre(Span points) const {
  if (space.factored() || precomputed()) return {};
  // The mean of the nearer half of a sample: an outlier must not drag it away from the rest.
  const int64_t count = std::min<int64_t>(points.size, std::min<int64_t>(32, 4 + points.size / 32));
  const int64_t size = room();
  const PointScratch point(size);
  const auto embed = [&](int64_t i) {
    kernels.embed(space, layout, points[i * points.size / count], point.data);
  };
  std::vector<std::pair<double, int64_t>> sample(count);
  const auto mean = [&](int64_t members) {
    std::vector<double> sum(size);
    for (int64_t i = 0; i < members; ++i) {
      embed(sample[i].second);
      for (int64_t j = 0; j < size; ++j) sum[j] += point.data[j] * (1.0 / members);
    }
    return sum;
  };
  for (int64_t i = 0; i < count; ++i) sample[i].second = i;
  const std::vector<double> rough = mean(count);
  for (auto& [square, i] : sample) {
    embed(i);
    for (int64_t j = 0; j < size; ++j) {
      square += (point.data[j] - rough[j]) * (point.data[j] - rough[j]);
    }
  }
  std::sort(sample.begin(), sample.end());
  return mean(pieces(count, 2));
}

void Geometry::pack(Span points, const std::vector<double>& centre, int32_t* panels) const {
  const PointScratch scratch(2 * room());
  const auto point = [&](int64_t i) { return scratch.data + i % 2 * room(); };
  const auto place = [&](int64_t i) {
    return panels + i / kPanel * kPanel * layout.depth + i % kPanel;
  };
  if (points.size % kPanel) {
    int32_t* last = place(points.size / kPanel * kPanel);
    std::fill_n(last, layout.depth * kPanel, 0);
    for (int64_t i = 0; i < kPanel; ++i) std::memcpy(last + kPanel + i, &kFar, sizeof kFar);
  }
  // Reading one point ahead keeps the two steps from waiting on each other.
  for (int64_t i = 0, asked = 0; i <= points.size; ++i) {
    for (; asked < std::min(i + 16, points.size); ++asked) kernels.prefetch(space, points[asked]);
    if (i < points.size) kernels.embed(space, layout, points[i], point(i));
    if (i)
      kernels.pack(layout, point(i - 1), centre.empty() ? nullptr : centre.data(), place(i - 1));
  }
}

void Geometry::measure(int64_t point, const int32_t* others, int64_t count, float* out,
                       Team team) const {
  const int64_t step = 4 + static_cast<int64_t>(8e3 / point_work());
  team.for_work(count * point_work()).each_piece(count, step, [&](int64_t at, int64_t size, int) {
    kernels.measure(space, point, others + at, size, PointScratch(room()).data, out + at);
  });
}

}  // namespace pycrust::cpu
