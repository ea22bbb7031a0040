#include "cpu/geometry.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "cpu/buffer.h"

namespace pycrust::cpu {
namespace {

// Room for a few points, on the stack unless they are very long.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t room) : data(room <= kSmall ? small_ : large_.room(room)) {}

 private:
  static constexpr int64_t kSmall = 18'432 / sizeof(T);
  alignas(64) T small_[kSmall];
  Buffer<T> large_;

 public:
  T* const data;
};

}  // namespace

Geometry::Geometry(const Space& space, const Kernels& kernels, Grain grain)
    : space(space),
      kernels(kernels),
      packing(grain == Grain::bytes ? kernels.coarse : kernels.fine),
      layout() {
  layout.grain = grain;
  layout.root = space.metric == Metric::euclidean;
  if (precomputed()) return;
  const bool zero_axis = space.metric == Metric::cosine;
  const int64_t features = space.features.cols + space.bias + zero_axis;
  const int64_t residuals = space.factored() ? space.residuals.cols + zero_axis : 0;
  layout.feature_room = round_up(features, kernels.room_step);
  layout.residual_room = round_up(residuals, kernels.room_step);
  const bool bytes = grain == Grain::bytes;
  const int64_t to_a_word = grain == Grain::shorts ? 2 : 1, room = layout.feature_room;
  layout.feature_words = bytes ? room / 4 + pieces(room, kChunk) : pieces(features, to_a_word);
  layout.residual_words = pieces(residuals, to_a_word);
  layout.depth = (bytes ? kByteTerms : kTerms) + layout.feature_words + layout.residual_words;

  std::minstd_rand random;
  dither_.resize(std::max(layout.feature_room, layout.residual_room));
  for (float& value : dither_) {
    // For shorts, the offset makes truncation round down.
    value = bytes ? random() / double{random.max()} - 0.5
                  : 32768 + random() % 128 / 128.0f + 1 / 256.0f;
  }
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
  std::vector<double> centre(room());
  if (precomputed() || (space.factored() && layout.grain != Grain::bytes)) return centre;
  // The mean of the nearer half of a sample: an outlier must not drag it away from the rest.
  const int64_t count = std::min<int64_t>(points.size, std::min<int64_t>(32, 4 + points.size / 32));
  const int64_t size = layout.feature_room;
  const Scratch<float> point(room()), sum(size);
  std::vector<std::pair<double, int64_t>> sample(count);
  for (int64_t i = 0; i < count; ++i) sample[i].second = points[i * points.size / count];
  const auto move_to_mean = [&](int64_t members) {
    std::fill_n(sum.data, size, 0.0f);
    for (int64_t i = 0; i < members; ++i) {
      kernels.embed(space, layout, sample[i].second, centre.data(), point.data);
      for (int64_t j = 0; j < size; ++j) sum.data[j] += point.data[j];
    }
    for (int64_t j = 0; j < size && members; ++j) centre[j] += sum.data[j] * (1.0 / members);
  };
  move_to_mean(count);
  for (auto& [square, i] : sample)
    square = kernels.embed(space, layout, i, centre.data(), point.data);
  std::sort(sample.begin(), sample.end());
  move_to_mean(pieces(count, 2));
  move_to_mean(pieces(count, 2));  // makes up for the rounding of a long move
  return centre;
}

void Geometry::pack(Span points, const std::vector<double>& centre, int32_t* panels) const {
  const Scratch<float> scratch((kQuad + 1) * room());
  const auto place = [&](int64_t i) {
    return panels + i / kPanel * kPanel * layout.depth + i % kPanel;
  };
  if (points.size % kPanel) {
    int32_t* last = place(points.size / kPanel * kPanel);
    std::fill_n(last, layout.depth * kPanel, 0);
    for (int64_t i = 0; i < kPanel; ++i) std::memcpy(last + kPanel + i, &kFar, sizeof kFar);
  }
  for (int64_t i = 0, asked = 0; i < points.size; i += kQuad) {
    for (; asked < std::min(i + 16, points.size); ++asked) kernels.prefetch(space, points[asked]);
    const Span quad = points.part(i, kQuad);
    packing.pack(space, layout, quad.items, quad.size, centre.data(), scratch.data, place(i));
  }
}

void Geometry::measure(int64_t point, const int32_t* others, int64_t count, float* out,
                       Team team) const {
  const int64_t step = 4 + static_cast<int64_t>(8e3 / point_work());
  team.for_work(count * point_work()).each_piece(count, step, [&](int64_t at, int64_t size, int) {
    kernels.measure(space, point, others + at, size, Scratch<double>(room()).data, out + at);
  });
}

}  // namespace pycrust::cpu
