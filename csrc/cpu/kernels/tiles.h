// Distances between packed points, a register tile at a time. Included only by kernels.cpp.
#pragma once

// What the last pass over a tile multiplies.
enum class Rest { all, features, residuals };

constexpr int kPerPanel = kPanel / kLanes;

// kRows points from one panel against kVectors vectors of columns, after the first kSkipped.
template <class Sums, int kRows, int kVectors, int kSkipped = 0>
struct Tile {
  static constexpr bool kPrecise = __is_same(Sums, FloatSums), kBytes = __is_same(Sums, ByteSums);
  static constexpr int kWidth = kVectors;
  // Integer products need a spare register. AVX2 has one only if each row reads the last column
  // anew.
  static constexpr bool kReread = kLanes == 8 && kVectors == 3 && !kPrecise;

  const int32_t* a;
  const int32_t* b;
  int64_t panel_size;

  template <class V>
  PYCRUST_INLINE V column(int64_t word, int v) const {
    v += kSkipped;
    return load<V>(b + v / kPerPanel * panel_size + word * kPanel + v % kPerPanel * kLanes);
  }
  PYCRUST_INLINE float term(int word, int r) const { return load<float>(a + word * kPanel + r); }

  // Calls emit(r, v, products) for the products over `count` words.
  template <class Emit>
  PYCRUST_INLINE void products(int64_t first, int64_t count, Emit emit) const {
    Sums sums[kRows][kVectors];
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
      PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Sums{};
        if constexpr (kBytes)
          sums[r][v].start(splat<Ints>(a[first * kPanel + r]), column<Ints>(first, v));
      }
    }
    Tile again[kRows];
    PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
      again[r] = *this;
      if constexpr (kReread) asm volatile("" : "+r"(again[r].b));  // hides that they are equal
    }
    int64_t word = first + kBytes;
    do {
      Ints columns[kVectors];
      PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = column<Ints>(word, v);
      PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints row = splat<Ints>(a[word * kPanel + r]);
        if constexpr (kReread) columns[2] = again[r].template column<Ints>(word, 2);
        PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v].add(row, columns[v]);
      }
    } while (++word < first + count);
    PYCRUST_UNROLL for (int v = 0; v < kVectors; ++v) {
      PYCRUST_UNROLL for (int r = 0; r < kRows; ++r) emit(r, v, sums[r][v].value());
    }
  }

  template <bool kRoot, bool kRough>
  PYCRUST_INLINE Floats distance(int r, int v, Floats product) const {
    const Floats norms = column<Floats>(1, v) + term(1, r);
    const Floats square =
        fused(product * (column<Floats>(0, v) * -2), splat<Floats>(term(0, r)), norms);
    if constexpr (kPrecise) {
      // What is within rounding of zero is zero; its root would be far from it.
      const Floats kept = square > norms * 1e-6f ? square : 0;
      return kRoot ? root(kept) : kept;
    } else {
      const Floats bound = root_from_below<kRough>(larger(square, splat<Floats>(1e-37f)),
                                                   column<Floats>(2, v) + term(2, r));
      const Floats kept = larger(bound, Floats{});
      return kRoot ? kept : kept * kept;
    }
  }

  // Adds the products over some words of the features to `out`, unless that is still `empty`.
  PYCRUST_INLINE void add(int64_t first, int64_t count, bool empty, float* __restrict out,
                          int64_t stride) const {
    products(first, count, [&](int r, int v, Floats product) PYCRUST_INLINE_LAMBDA {
      float* at = out + r * stride + v * kLanes;
      store(at, empty ? product : product + load<Floats>(at));
    });
  }

  // Takes the words that are left, and turns the products into distances.
  template <bool kRoot, Rest kRest>
  PYCRUST_INLINE void finish(int64_t first, int64_t count, float* __restrict out,
                             int64_t stride) const {
    products(kTerms + first, count, [&](int r, int v, Floats product) PYCRUST_INLINE_LAMBDA {
      float* at = out + r * stride + v * kLanes;
      if constexpr (kRest == Rest::features) product += load<Floats>(at);
      if constexpr (kRest == Rest::residuals) product *= load<Floats>(at);
      // Gradients crowd round zero, where a rough root would leave many near-ties.
      store(at, distance<kRoot, kRest != Rest::residuals>(r, v, product));
    });
  }
};

// Calls step(tile, its place in `out`) over the rows and columns.
template <class Sums, int kRows, class Step>
PYCRUST_INLINE void each_tile(const Layout& layout, const int32_t* a, int64_t rows,
                              const int32_t* b, int64_t cols, float* out, int64_t stride,
                              Step step) {
  constexpr int kVectors = kTileVectors;
  constexpr int kTiles = kVectors % kPerPanel ? 2 : 1;  // that make up whole panels
  const int64_t size = layout.depth * kPanel;
  int64_t c = 0;
  const auto down = [&](auto tile, int64_t left) PYCRUST_INLINE_LAMBDA {
    for (int64_t r = 0; r < rows; r += kRows) {
      tile = {a + r / kPanel * size + r % kPanel, b + c * layout.depth, size};
      step(tile, out + r * stride + left);
    }
  };
  for (; c + kTiles * kVectors * kLanes <= cols; c += kTiles * kVectors * kLanes) {
    down(Tile<Sums, kRows, kVectors>{}, c);
    if constexpr (kTiles == 2) down(Tile<Sums, kRows, kVectors, kVectors>{}, c + kVectors * kLanes);
  }
  for (; kVectors != kPerPanel && c < cols; c += kPanel) down(Tile<Sums, kRows, kPerPanel>{}, c);
}

template <class Sums, int kRows, bool kRoot, Rest kRest>
void tiles(const Layout& layout, const int32_t* a, int64_t rows, const int32_t* b, int64_t cols,
           float* out, int64_t stride) {
  const int64_t words = layout.feature_words, stretches = (words - 1) / kStretch + 1;
  int64_t done = 0;
  for (int64_t s = 1; kRest != Rest::all && s < stretches + (kRest == Rest::residuals); ++s) {
    const int64_t count = words * s / stretches - done;
    each_tile<Sums, kRows>(layout, a, rows, b, cols, out, stride,
                           [&](auto tile, float* at) PYCRUST_INLINE_LAMBDA {
                             tile.add(kTerms + done, count, !done, at, stride);
                           });
    done += count;
  }
  const int64_t left = words + layout.residual_words - done;
  each_tile<Sums, kRows>(layout, a, rows, b, cols, out, stride,
                         [&](auto tile, float* at) PYCRUST_INLINE_LAMBDA {
                           tile.template finish<kRoot, kRest>(done, left, at, stride);
                         });
}

template <class Sums, int kRows, Rest kRest>
auto tiles_for(const Layout& layout) {
  return layout.root ? tiles<Sums, kRows, true, kRest> : tiles<Sums, kRows, false, kRest>;
}

template <class Sums, int kRows>
auto tiles_for(const Layout& layout) {
  return layout.residual_words             ? tiles_for<Sums, kRows, Rest::residuals>(layout)
         : layout.feature_words > kStretch ? tiles_for<Sums, kRows, Rest::features>(layout)
                                           : tiles_for<Sums, kRows, Rest::all>(layout);
}

void tile(const Layout& layout, const int32_t* a, int64_t rows, const int32_t* b, int64_t cols,
          float* out, int64_t stride) {
  const auto run = layout.grain == Grain::floats ? tiles_for<FloatSums, kTileRows>(layout)
                   : rows == 1                   ? tiles_for<PairSums, 1>(layout)
                                                 : tiles_for<PairSums, kTileRows>(layout);
  run(layout, a, rows, b, cols, out, stride);
}
