// From the caller's rows to panels. Included only by kernels.cpp.
#pragma once

constexpr double kTiny = 1e-15;  // a length whose square is about to leave the range of float

// The squared lengths of one factor of a point.
struct Squares {
  double whole = 0, centred = 0;

  PYCRUST_INLINE float add(double x, double centre) {
    whole += x * x, centred += (x - centre) * (x - centre);
    return x - centre;
  }
};

// Writes gain * row - centre, worked out in double.
PYCRUST_INLINE Squares embed_row(const Matrix& m, int64_t row, double gain, const double* centre,
                                 float* out) {
  return with_row(m, row, [&](auto* x) PYCRUST_INLINE_LAMBDA {
    const int64_t cols = m.cols, step = m.col_stride;
    Doubles whole[2] = {}, centred[2] = {};
    int64_t j = 0;
    for (; step == 1 && j + kLanes <= cols; j += kLanes) {
      Doubles halves[2];
      PYCRUST_UNROLL for (int half = 0; half < 2; ++half) {
        const Doubles value = load_wide(x + j + half * kWide) * gain;
        halves[half] = value - load<Doubles>(centre + j + half * kWide);
        whole[half] = fused(value, value, whole[half]);
        centred[half] = fused(halves[half], halves[half], centred[half]);
      }
      store(out + j, narrow(halves[0], halves[1]));
    }
    Squares squares;
    if (j) squares = {total(whole[0] + whole[1]), total(centred[0] + centred[1])};
    for (; j < cols; ++j) out[j] = squares.add(widen(x[j * step]) * gain, centre[j]);
    return squares;
  });
}

struct Embedded {
  Squares features, residuals;
};

// With these gains. Under cosine, each factor has one more coordinate, in proportion to `axis`.
Embedded embed_scaled(const Space& space, const Layout& layout, int64_t row, double feature_gain,
                      double residual_gain, double axis, const double* centre, float* out) {
  const auto factor = [&](const Matrix& m, double gain, bool bias, double own, int64_t first,
                          int64_t room) PYCRUST_INLINE_LAMBDA {
    for (int64_t j = m.cols / kLanes * kLanes; j < room; j += kLanes)
      store(out + first + j, Floats{});
    Squares squares = embed_row(m, row, gain, centre + first, out + first);
    int64_t j = first + m.cols;
    if (bias) out[j] = squares.add(gain, centre[j]), ++j;
    if (space.metric == Metric::cosine) out[j] = squares.add(own, centre[j]);
    return squares;
  };
  Embedded point{
      factor(space.features, feature_gain, space.bias, axis * M_SQRT1_2, 0, layout.feature_room),
      {1, 1}};
  if (layout.residual_room) {
    point.residuals = factor(space.residuals, residual_gain, false, axis, layout.feature_room,
                             layout.residual_room);
  }
  return point;
}

PYCRUST_INLINE Embedded embed_point(const Space& space, const Layout& layout, int64_t point,
                                    const double* centre, float* out) {
  const auto scaled = [&](double features, double residuals, double axis) PYCRUST_INLINE_LAMBDA {
    return embed_scaled(space, layout, stored_row(space, point), space.feature_gain * features,
                        space.residual_gain * residuals, axis, centre, out);
  };
  const Embedded plain = scaled(1, 1, 0);
  if (space.metric != Metric::cosine) return plain;
  // At length 1/sqrt(2), the squared distance is the cosine distance. A zero vector gets an axis
  // of its own.
  const double features = plain.features.whole, residuals = plain.residuals.whole;
  return features * residuals > 0 ? scaled(M_SQRT1_2 / sqrt(features), 1 / sqrt(residuals), 0)
                                  : scaled(0, 0, 1);
}

double embed(const Space& space, const Layout& layout, int64_t point, const double* centre,
             float* out) {
  return embed_point(space, layout, point, centre, out).features.centred;
}

// The factor that brings a vector to length `unit`; 0 for one that is far below kTiny.
PYCRUST_INLINE float scale_to(double unit, double length) {
  return length > 1e-30 ? unit / length : 0;
}

// These two turn a factor's coordinates into its words, in place.
struct Factor {
  double step;    // the length of one unit of the packed coordinates
  double square;  // their squared length, in those units
};

PYCRUST_INLINE Factor to_floats(float* x, int64_t words, double square) {
  const double length = sqrt(square);
  const float factor = scale_to(1, length);
  for (int64_t w = 0; w < words; w += kLanes) store(x + w, load<Floats>(x + w) * factor);
  return {length, 1};
}

PYCRUST_INLINE Factor to_shorts(float* x, int64_t words, double square, const float* dither) {
  // At this length a product of two points cannot overflow 32 bits.
  constexpr double kLength = 32766;
  const double length = sqrt(square);
  const float factor = scale_to(kLength, length);
  // Dithered rounding keeps the errors independent on regular data, such as flat images.
  const auto rounded = [&](int64_t j) PYCRUST_INLINE_LAMBDA {
    return __builtin_convertvector(load<Floats>(x + j) * factor + load<Floats>(dither + j), Ints) -
           32768;
  };
  Ints sum{};
  for (int64_t w = 0; w < words; w += kLanes) {
    const Ints low = rounded(2 * w), high = rounded(2 * w + kLanes);
    sum += low * low + high * high;
    store(x + w, halves(low, high));
  }
  return {length * (1 / kLength), static_cast<double>(fold<int32_t>(&sum))};
}

// Turns an embedded point into words, in place, and writes its terms to its place in a panel.
PYCRUST_INLINE void finish_fine(const Layout& layout, const Embedded& point, float* x, float*,
                                int32_t* place) {
  const bool precise = layout.grain == Grain::floats;
  const auto factor = [&](float* at, int64_t words, Squares squares) PYCRUST_INLINE_LAMBDA {
    return precise ? to_floats(at, words, squares.centred)
                   : to_shorts(at, words, squares.centred, layout.dither);
  };
  Factor all = factor(x, layout.feature_words, point.features);
  if (layout.residual_room) {
    const Factor second = factor(x + layout.feature_room, layout.residual_words, point.residuals);
    all = {all.step * second.step, all.square * second.square};
  }
  float scale = static_cast<float>(all.step);
  double norm = double{scale} * scale * all.square, slack = 0;
  const double length = all.step * sqrt(all.square);
  if (length < kTiny) {
    scale = norm = 0;
    slack = 2 * length;
  } else if (!precise) {
    // Rounding moves a point by at most half a step, as a standard deviation, along any line.
    // The slack allows four of those; the norm gives up the rounding's own square and the error
    // of the float arithmetic.
    const double relative = (layout.residual_room ? 2 : 1) / 32766.0;
    slack = 2 * relative * length;
    norm *= 1 - 5e-7 - relative * relative * (layout.depth + 2);
  }
  store(place, scale);
  store(place + kPanel, static_cast<float>(norm));
  store(place + 2 * kPanel, static_cast<float>(slack + 1e-18));
}

// Copies `count` words of each of kQuad rows, which lie `stride` apart, to their places in a panel.
PYCRUST_INLINE void to_panel(const float* rows, int64_t stride, int64_t count, int32_t* place) {
  using Quad = int32_t __attribute__((vector_size(16)));
  for (int64_t w = 0; w < count; w += kQuad) {
    Quad q[kQuad], next[kQuad];
    PYCRUST_UNROLL for (int r = 0; r < kQuad; ++r) q[r] = load<Quad>(rows + r * stride + w);
    PYCRUST_UNROLL for (int round = 0; round < 2; ++round) {
      PYCRUST_UNROLL for (int i = 0; i < 2; ++i) {
        next[2 * i] = PYCRUST_SHUFFLE(Quad, q[i], q[i + 2], 0, 4, 1, 5);
        next[2 * i + 1] = PYCRUST_SHUFFLE(Quad, q[i], q[i + 2], 2, 6, 3, 7);
      }
      PYCRUST_UNROLL for (int i = 0; i < kQuad; ++i) q[i] = next[i];
    }
    PYCRUST_UNROLL for (int i = 0; i < kQuad; ++i) {
      if (w + i < count) store(place + (w + i) * kPanel, q[i]);
    }
  }
}

template <auto kFinish>
void pack(const Space& space, const Layout& layout, const int64_t* points, int64_t count,
          const double* centre, float* scratch, int32_t* place) {
  const int64_t room = layout.feature_room + layout.residual_room;
  const int64_t residuals = layout.depth - layout.residual_words;
  Embedded embedded[kQuad];
  // In two loops, so that the points' roots and divisions overlap.
  for (int64_t i = 0; i < count; ++i)
    embedded[i] = embed_point(space, layout, points[i], centre, scratch + i * room);
  for (int64_t i = 0; i < count; ++i)
    kFinish(layout, embedded[i], scratch + i * room, scratch + kQuad * room, place + i);
  memset(scratch + count * room, 0, (kQuad - count) * room * sizeof(float));
  to_panel(scratch, room, layout.feature_words,
           place + (residuals - layout.feature_words) * kPanel);
  to_panel(scratch + layout.feature_room, room, layout.residual_words, place + residuals * kPanel);
}
