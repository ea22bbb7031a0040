// Exact distances, from the caller's rows. Included only by kernels.cpp.
#pragma once

// Rows that are measured together: they share the loads of the point, and their own overlap.
constexpr int kGroup = 3;

// Of a point a with a row b; or, where distances are direct, the squared difference, as `ab`.
struct Products {
  double ab, bb;
};

// A row's result does not depend on kRows.
template <bool kDirect, int kRows>
PYCRUST_INLINE void products(const double* a, const Matrix& m, const int64_t* rows, Products* out) {
  with_row(m, 0, [&](auto* first) PYCRUST_INLINE_LAMBDA {
    const int64_t cols = m.cols, step = m.col_stride;
    decltype(first) b[kRows];
    Doubles ab[kRows][2], bb[kRows][2];
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
      b[r] = first + rows[r] * m.row_stride;
      ab[r][0] = ab[r][1] = bb[r][0] = bb[r][1] = Doubles{};
    }
    int64_t j = 0;
    for (; step == 1 && j + kLanes <= cols; j += kLanes) {
      PYCRUST_UNROLL for (int half = 0; half < 2; ++half) {
        const auto x = load<Doubles>(a + j + half * kWide);
        PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
          const Doubles y = load_wide(b[r] + j + half * kWide);
          ab[r][half] = kDirect ? fused(x - y, x - y, ab[r][half]) : fused(x, y, ab[r][half]);
          if (!kDirect) bb[r][half] = fused(y, y, bb[r][half]);
        }
      }
    }
    Products sums[kRows] = {};
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
      if (j) sums[r] = {total(ab[r][0] + ab[r][1]), kDirect ? 0 : total(bb[r][0] + bb[r][1])};
    }
    for (; j < cols; ++j) {
      PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
        const double y = widen(b[r][j * step]);
        sums[r].ab += kDirect ? (a[j] - y) * (a[j] - y) : a[j] * y;
        if (!kDirect) sums[r].bb += y * y;
      }
    }
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) out[r] = sums[r];
  });
}

template <int kRows>
void products(const Space& space, const double* a, const int64_t* rows, Products* out) {
  Products residuals[kRows];
  const bool factored = space.residuals.data;
  products<false, kRows>(a, space.features, rows, out);
  if (factored) products<false, kRows>(a + space.features.cols, space.residuals, rows, residuals);
  for (int r = 0; r < kRows; ++r) {
    if (space.bias) out[r] = {out[r].ab + 1, out[r].bb + 1};
    if (factored) out[r] = {out[r].ab * residuals[r].ab, out[r].bb * residuals[r].bb};
  }
}

bool is_direct(const Space& space) {
  return space.metric != Metric::cosine && !space.residuals.data;
}

// From the point `a`, whose squared length is `aa`, to kRows others.
template <int kRows>
PYCRUST_INLINE void measure_rows(const Space& space, const double* a, double aa,
                                 const int32_t* others, float* out) {
  const double gain = space.feature_gain * space.residual_gain;
  int64_t rows[kRows];
  for (int r = 0; r < kRows; ++r) rows[r] = stored_row(space, others[r]);
  Products p[kRows];
  if (is_direct(space)) {
    products<true, kRows>(a, space.features, rows, p);
    for (int r = 0; r < kRows; ++r) out[r] = distance_from_square(space.metric, gain, p[r].ab);
    return;
  }
  products<kRows>(space, a, rows, p);
  for (int r = 0; r < kRows; ++r) {
    out[r] = distance_from_products(space.metric, gain, aa, p[r].bb, p[r].ab);
  }
}

void measure(const Space& space, int64_t point, const int32_t* others, int64_t count, double* a,
             float* out) {
  const Matrix& features = space.features;
  const int64_t own = stored_row(space, point);
  if (space.metric == Metric::precomputed) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = element(features, stored_row(space, others[i]), own) * space.feature_gain;
    }
    return;
  }
  read_row(features, own, 1, a);
  if (space.residuals.data) read_row(space.residuals, own, 1, a + features.cols);
  Products self{};
  if (!is_direct(space)) products<1>(space, a, &own, &self);
  int64_t i = 0;
  for (int64_t asked = 0; i + kGroup <= count; i += kGroup) {
    for (; asked < smaller(i + 3 * kGroup, count); ++asked) prefetch(space, others[asked]);
    measure_rows<kGroup>(space, a, self.bb, others + i, out + i);
  }
  for (; i < count; ++i) measure_rows<1>(space, a, self.bb, others + i, out + i);
}
