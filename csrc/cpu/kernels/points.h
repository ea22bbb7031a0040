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

// Space::stored has external linkage.
PYCRUST_INLINE int64_t stored_row(const Space& space, int64_t point) {
  return space.index ? space.index[point] : point;
}

void prefetch(const Space& space, int64_t point) {
  with_row(space.features, stored_row(space, point), [&](auto* x) {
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
