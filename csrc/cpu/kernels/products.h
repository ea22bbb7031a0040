// A matrix product in float. Included only by kernels.cpp.
#pragma once

constexpr int64_t kProductDepth = 128;  // rows of b that are packed at a time, to stay in cache

template <int kRows, int kVectors>
PYCRUST_INLINE void product_tile(const Product& p, const float* a, const Floats* b, int64_t depth,
                                 float* c) {
  Floats sums[kRows][kVectors];
  PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
    PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = load<Floats>(c + r * p.cols + v * kLanes);
    }
  }
  for (int64_t k = 0; k < depth; ++k, a += p.a_col_stride, b += kVectors) {
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats x = splat<Floats>(a[r * p.a_row_stride]);
      PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fused(x, b[v], sums[r][v]);
    }
  }
  PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
    PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(c + r * p.cols + v * kLanes, sums[r][v]);
    }
  }
}

template <int kVectors>
void product_strip(const Product& p, int64_t first, int64_t depth, int64_t column) {
  Floats packed[kProductDepth * kVectors];
  for (int64_t k = 0; k < depth; ++k) {
    memcpy(packed + k * kVectors, p.b + (first + k) * p.cols + column, sizeof(Floats) * kVectors);
  }
  const float* a = p.a + first * p.a_col_stride;
  int64_t r = 0;
  for (; r + kTileRows <= p.rows; r += kTileRows) {
    product_tile<kTileRows, kVectors>(p, a + r * p.a_row_stride, packed, depth,
                                      p.c + r * p.cols + column);
  }
  for (; r < p.rows; ++r) {
    product_tile<1, kVectors>(p, a + r * p.a_row_stride, packed, depth, p.c + r * p.cols + column);
  }
}

void multiply(const Product& p) {
  for (int64_t first = 0; first < p.depth; first += kProductDepth) {
    const int64_t depth = smaller(kProductDepth, p.depth - first);
    int64_t column = 0;
    for (; column + kTileVectors * kLanes <= p.cols; column += kTileVectors * kLanes) {
      product_strip<kTileVectors>(p, first, depth, column);
    }
    for (; column < p.cols; column += kLanes) product_strip<1>(p, first, depth, column);
  }
}
