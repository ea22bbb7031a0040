// Kernels that read the caller's rows. Included only by kernels.cpp.
#pragma once

// Calls wide(j, vector) over a row while whole vectors fit, then narrow(j, value).
template <class Wide, class Narrow>
PYCRUST_INLINE void scan(const Matrix& m, int64_t row, Wide wide, Narrow narrow) {
  with_row(m, row, [&](auto* x) PYCRUST_INLINE_LAMBDA {
    const int64_t cols = m.cols, step = m.col_stride;
    int64_t j = 0;
    if (step == 1) {
      _Pragma("GCC unroll 4") for (; j + kWide <= cols; j += kWide) wide(j, load_wide(x + j));
    }
    for (; j < cols; ++j) narrow(j, widen(x[j * step]));
  });
}

void prefetch(const Space& space, int64_t point) {
  with_row(space.features, space.index ? space.index[point] : point, [&](auto* x) {
    const int64_t lines = smaller<int64_t>((space.features.cols * sizeof *x + 126) / 64, 9);
    for (int line = 0; line < lines; ++line) {
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(x) + 64 * line));
    }
  });
  asm volatile("");  // or GCC finds that the function does nothing, and drops its calls
}

void read_row(const Matrix& m, int64_t row, double gain, double* out) {
  scan(
      m, row, [&](int64_t j, Doubles x) { store(out + j, x * gain); },
      [&](int64_t j, double x) { out[j] = x * gain; });
}

double square(const double* x, int64_t room) {
  Doubles even{}, odd{};
  for (int64_t j = 0; j < room; j += 2 * kWide) {
    const auto a = load<Doubles>(x + j), b = load<Doubles>(x + j + kWide);
    even = fused(a, a, even);
    odd = fused(b, b, odd);
  }
  return total(even + odd);
}

void multiply(double* x, int64_t room, double factor) {
  for (int64_t j = 0; j < room; j += kWide) store(x + j, load<Doubles>(x + j) * factor);
}

void embed(const Space& space, const Layout& layout, int64_t point, double* out) {
  const int64_t row = space.index ? space.index[point] : point, d = space.features.cols;
  double* second = out + layout.feature_room;
  for (int64_t j = d; j < layout.feature_room; ++j) out[j] = 0;
  read_row(space.features, row, space.feature_gain, out);
  if (space.bias) out[d] = space.feature_gain;
  if (layout.residual_room) {
    for (int64_t j = space.residuals.cols; j < layout.residual_room; ++j) second[j] = 0;
    read_row(space.residuals, row, space.residual_gain, second);
  }
  if (space.metric != Metric::cosine) return;

  // At length 1/sqrt(2), the squared distance is the cosine distance. A zero vector gets an axis
  // of its own.
  const double size = square(out, layout.feature_room) *
                      (layout.residual_room ? square(second, layout.residual_room) : 1);
  if (size > 0) return multiply(out, layout.feature_room, sqrt(0.5 / size));
  multiply(out, layout.feature_room + layout.residual_room, 0);
  out[d + space.bias] = sqrt(0.5);
  if (layout.residual_room) second[space.residuals.cols] = 1;
}

struct Factor {
  double step;    // the length of one unit of the packed coordinates
  double square;  // their squared length, in those units
};

// Subtracts `centre`, if any, and returns the length.
PYCRUST_INLINE double centred_length(double* x, const double* centre, int64_t room) {
  if (!centre) return sqrt(square(x, room));
  Doubles even{}, odd{};
  for (int64_t j = 0; j < room; j += 2 * kWide) {
    const auto a = load<Doubles>(x + j) - load<Doubles>(centre + j);
    const auto b = load<Doubles>(x + j + kWide) - load<Doubles>(centre + j + kWide);
    store(x + j, a), store(x + j + kWide, b);
    even = fused(a, a, even);
    odd = fused(b, b, odd);
  }
  return sqrt(total(even + odd));
}

// Overwrites `x`.
PYCRUST_INLINE Factor pack_factor(const Layout& layout, double* x, const double* centre,
                                  int64_t room, int64_t words, int32_t* place) {
  // At this length a product of two points cannot overflow 32 bits.
  constexpr double kLength = 32766;
  const double length = centred_length(x, centre, room), unit = layout.precise ? 1 : kLength;
  const double factor = length > 1e-150 ? unit / length : 0;
  const auto scatter = [&](auto vector_at) PYCRUST_INLINE_LAMBDA {
    for (int64_t w = 0; w < words; w += kLanes) store(x + w / 2, vector_at(w));
    _Pragma("GCC unroll 8") for (int64_t w = 0; w < words; ++w) {
      place[w * kPanel] = load<int32_t>(reinterpret_cast<char*>(x) + 4 * w);
    }
  };
  const auto scaled = [&](int64_t j) PYCRUST_INLINE_LAMBDA {
    return narrow(load<Doubles>(x + j) * factor, load<Doubles>(x + j + kWide) * factor);
  };
  if (layout.precise) {
    scatter(scaled);
    return {length, 1};
  }
  // Dithered rounding keeps the errors independent on regular data, such as flat images.
  const float* dither = layout.dither;
  const auto rounded = [&](int64_t j) PYCRUST_INLINE_LAMBDA {
    return __builtin_convertvector(scaled(j) + load<Floats>(dither + j), Ints) - 32768;
  };
  Ints sum{};
  scatter([&](int64_t w) PYCRUST_INLINE_LAMBDA {
    const Ints low = rounded(2 * w), high = rounded(2 * w + kLanes);
    sum += low * low + high * high;
    return halves(low, high);
  });
  return {length * (1 / kLength), static_cast<double>(fold<int32_t>(&sum))};
}

void pack(const Layout& layout, double* x, const double* centre, int32_t* place) {
  int32_t* words = place + kTerms * kPanel;
  Factor all = pack_factor(layout, x, centre, layout.feature_room, layout.feature_words, words);
  if (layout.residual_room) {
    const Factor second =
        pack_factor(layout, x + layout.feature_room, nullptr, layout.residual_room,
                    layout.residual_words, words + layout.feature_words * kPanel);
    all = {all.step * second.step, all.square * second.square};
  }
  float scale = static_cast<float>(all.step);
  double norm = double{scale} * scale * all.square, slack = 0;
  const double length = all.step * sqrt(all.square);
  if (length < 1e-15) {  // its square would leave the range of float
    scale = norm = 0;
    slack = 2 * length;
  } else if (!layout.precise) {
    // Rounding moves a point by at most half a step, as a standard deviation, along any line.
    // The slack allows four of those; the norm gives up the rounding's own square and the error
    // of the float arithmetic.
    const double relative = (layout.residual_room ? 2 : 1) / 32766.0;
    slack = 2 * relative * length;
    norm *= 1 - 5e-7 - relative * relative * (layout.depth + 2);
  }
  store(place, scale);
  store(place + kPanel, static_cast<float>(norm));
  store(place + 2 * kPanel, static_cast<float>(slack));
}

// A sum of products, in four parts that take turns to hide the adder's latency.
struct Sum {
  Doubles first{}, second{}, third{}, fourth{};
  PYCRUST_INLINE void add(Doubles a, Doubles b) {
    const Doubles sum = fused(a, b, first);
    first = second, second = third, third = fourth, fourth = sum;
  }
  PYCRUST_INLINE double value() const { return total((first + second) + (third + fourth)); }
};

struct Products {
  double ab, bb;
};

PYCRUST_INLINE Products products(const double* a, const Matrix& m, int64_t row) {
  Sum ab, bb;
  Products tail{};
  scan(
      m, row,
      [&](int64_t j, Doubles b) {
        ab.add(load<Doubles>(a + j), b);
        bb.add(b, b);
      },
      [&](int64_t j, double b) {
        tail.ab += a[j] * b;
        tail.bb += b * b;
      });
  return {ab.value() + tail.ab, bb.value() + tail.bb};
}

Products products(const Space& space, const double* a, int64_t row) {
  Products p = products(a, space.features, row);
  if (space.bias) p = {p.ab + 1, p.bb + 1};
  if (!space.residuals.data) return p;
  const Products r = products(a + space.features.cols, space.residuals, row);
  return {p.ab * r.ab, p.bb * r.bb};
}

PYCRUST_INLINE double squared_difference(const double* a, const Matrix& m, int64_t row) {
  Sum sum;
  double tail = 0;
  scan(
      m, row,
      [&](int64_t j, Doubles b) {
        const Doubles step = load<Doubles>(a + j) - b;
        sum.add(step, step);
      },
      [&](int64_t j, double b) { tail += (a[j] - b) * (a[j] - b); });
  return sum.value() + tail;
}

void measure(const Space& space, int64_t point, const int32_t* others, int64_t count, double* a,
             float* out) {
  const Matrix& features = space.features;
  const auto stored = [&](int64_t i) { return space.index ? space.index[i] : i; };
  const int64_t own = stored(point);
  const double gain = space.feature_gain * space.residual_gain;
  if (space.metric == Metric::precomputed) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = static_cast<float>(element(features, stored(others[i]), own) * gain);
    }
    return;
  }
  read_row(features, own, 1, a);
  if (space.residuals.data) read_row(space.residuals, own, 1, a + features.cols);
  const bool direct = space.metric != Metric::cosine && !space.residuals.data;
  const double aa = direct ? 0 : products(space, a, own).bb;
  for (int64_t i = 0, asked = 0; i < count; ++i) {
    for (; asked < smaller(i + 8, count); ++asked) prefetch(space, others[asked]);
    const int64_t row = stored(others[i]);
    if (direct) {
      out[i] = distance_from_square(space.metric, gain, squared_difference(a, features, row));
    } else {
      const Products p = products(space, a, row);
      out[i] = distance_from_products(space.metric, gain, aa, p.bb, p.ab);
    }
  }
}

bool extend(const Matrix& m, int64_t first, int64_t last, double* low, double* high) {
  Doubles least{}, most{}, poison{};  // x - x is zero only for a finite x
  const auto take = [&](int64_t, Doubles x) {
    least = smaller(least, x);
    most = larger(most, x);
    poison = (Doubles)((Longs)poison | (Longs)(x - x));
  };
  for (int64_t row = first; row < last; ++row) {
    scan(m, row, take, [&](int64_t j, double x) { take(j, splat<Doubles>(x)); });
  }
  for (int i = 0; i < kWide; ++i) {
    *low = smaller(*low, least[i]);
    *high = larger(*high, most[i]);
  }
  return total(poison) == 0;
}

// exp(x) for x <= 0, to 1e-11; flushed to zero below 1e-304.
PYCRUST_INLINE Doubles exponential(Doubles x) {
  constexpr double kRound = 0x1.8p52;
  const Longs alive = x > -700.0;
  x = alive ? x : 0.0;
  const Doubles shifted = x * M_LOG2E + kRound, rest = x - (shifted - kRound) * M_LN2;
  Doubles series = splat<Doubles>(1.0);
  PYCRUST_UNROLL for (int term = 9; term > 0; --term) series = series * (rest * (1.0 / term)) + 1;
  const Longs exponent = ((Longs)shifted & 0x7ff) + 1023;
  return series * (Doubles)(((exponent & 0x7ff) << 52) & alive);
}

void residual(const Matrix& logits, int64_t row, int64_t label, double* z, float* out) {
  const int64_t classes = logits.cols;
  read_row(logits, row, 1, z);
  double top = z[0];
  for (int64_t j = 1; j < classes; ++j) top = larger(top, z[j]);
  for (int64_t j = classes; j % kWide; ++j) z[j] = -HUGE_VAL;
  const double own = exp(z[label] - top);
  z[label] = -HUGE_VAL;
  Doubles sum{};
  for (int64_t j = 0; j < classes; j += kWide) {
    const Doubles e = exponential(load<Doubles>(z + j) - top);
    store(z + j, e);
    sum += e;
  }
  const double others = total(sum), factor = 1 / (others + own);
  z[label] = -others;
  for (int64_t j = 0; j < classes; ++j) out[j] = static_cast<float>(z[j] * factor);
}
