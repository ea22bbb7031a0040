// Bounds on the distances between wide points, from 8-bit products. Included only by kernels.cpp.
//
// A point is centred and scaled to length 1, then rotated, so that no coordinate stands out, and
// rounded. It is scaled again so that the rounding is at right angles to it, as in RaBitQ (Gao and
// Long 2024). A product then estimates a cosine, with an error in proportion to the sine.
#pragma once

// A point's terms. Its chunks follow, and then its residuals, as floats of length 1.
enum ByteTerm {
  kStep,      // of its rounding
  kSquare,    // of its length, as in every panel
  kLength,    // of its centred features
  kDither,    // its share of what the dither adds to a product
  kShift,     // the same for the centre, which factored points cannot leave out
  kResidual,  // the length of its residuals
};
static_assert(kResidual + 1 == kByteTerms);

constexpr int kByteOffset = 64;  // makes coordinates unsigned; below 128, no product saturates

// Sums and differences of coordinates half a row apart, until each has spread over most of the
// row. Returns the one of `x` and `other` that holds the result, which is longer by some factor.
PYCRUST_INLINE float* rotate(float* x, float* other, int64_t room) {
  for (int64_t reach = 2; reach <= room; reach *= 2) {
    for (int64_t j = 0; 2 * j < room; j += kLanes) {
      const auto a = load<Floats>(x + j), b = load<Floats>(x + room / 2 + j);
      Floats sum = a + b, difference = a - b;
      if (reach <= kLanes) interleave(sum, difference);  // after that, the lanes are mixed
      store(other + 2 * j, sum), store(other + 2 * j + kLanes, difference);
    }
    float* const done = other;
    other = x, x = done;
  }
  return x;
}

// The totals of the lanes that go to a word's first two bytes, and to its last two.
template <class T, class V>
PYCRUST_INLINE void half_totals(V v, T* totals) {
  totals[0] = totals[1] = 0;
  PYCRUST_UNROLL for (int lane = 0; lane < kLanes; ++lane) totals[lane / 2 % 2] += v[lane];
}

// The largest factor that keeps each coordinate in range, and the product of two half chunks
// within 16 bits: rounding adds at most 8 to such a length, and 181² < 2^15.
PYCRUST_INLINE float widest_factor(const float* x, int64_t room) {
  Floats peaks{};
  float most = 0;
  for (int64_t first = 0; first < room; first += kChunk) {
    Floats squares{}, peak{};
    for (int64_t j = first; j < smaller(first + kChunk, room); j += kLanes) {
      const auto value = load<Floats>(x + j);
      squares += value * value;
      peak = larger(peak, value * value);
    }
    float halves[2];
    half_totals(squares, halves);
    most = larger(most, larger(halves[0], halves[1]));
    peaks = larger(peaks, peak);
  }
  const float peak = fold<float>(&peaks, [](auto a, auto b) { return larger(a, b); });
  return peak > 0 ? smaller(61.9f / sqrtf(peak), 172.9f / sqrtf(most)) : 0;
}

struct Rounding {
  double step, dither;
};

// Writes each chunk's words, after one that takes the offset out of its products. `words` may be
// `x`.
PYCRUST_INLINE Rounding round_to_bytes(const Layout& layout, const float* x, float* words) {
  const int64_t room = layout.feature_room;
  const float factor = widest_factor(x, room);
  double square = 0, along = 0, dithered = 0;
  for (int64_t first = 0; first < room; first += kChunk) {
    const int64_t size = smaller(kChunk, room - first);
    uint8_t bytes[kChunk];
    Floats squares{}, alongs{}, dithers{};
    Ints sums{};
    for (int64_t j = 0; j < size; j += kLanes) {
      const Floats value = load<Floats>(x + first + j) * factor;
      const auto dither = load<Floats>(layout.dither + first + j);
      const Ints code = __builtin_convertvector(value + dither + (kByteOffset + 0.5f), Ints);
      const Floats rounded = __builtin_convertvector(code - kByteOffset, Floats);
      squares += value * value;
      alongs += value * (rounded - dither);
      dithers += dither * (rounded - dither * 0.5f);
      sums += code;
      store_bytes(bytes + j, code);
    }
    square += total(squares), along += total(alongs), dithered += total(dithers);
    int32_t halves[2];
    half_totals(sums, halves);
    for (int32_t& half : halves) half = kByteOffset * (kByteOffset * size / 4 - half);
    store(words, ByteSums::start_word(halves[0], halves[1]));
    memcpy(words + 1, bytes, size);
    words += 1 + kChunk / 4;
  }
  // Two points share the dither, so the product of their roundings lies between -1/24 and 1/12 a
  // coordinate. This takes out the middle of that.
  return {square > 0 ? sqrt(square) / along : 0, dithered + room / 96.0};
}

PYCRUST_INLINE void finish_coarse(const Layout& layout, const Embedded& point, float* x,
                                  float* spare, int32_t* place) {
  const int64_t room = layout.feature_room;
  const auto [uncentred, centred] = point.features;
  double length = sqrt(centred), whole = centred, residual = 1;
  if (layout.residual_room) {
    residual = to_floats(x + room, layout.residual_words, point.residuals.whole).step;
    whole = uncentred * point.residuals.whole;
  }
  const float factor = scale_to(1, length);
  for (int64_t j = 0; j < room; j += kLanes) {
    // The dither's last bits serve as random signs, without which a smooth row would not spread.
    store(x + j, (Ints)(load<Floats>(x + j) * factor) ^ load<Ints>(layout.dither + j) << 31);
  }
  const Rounding rounding = round_to_bytes(layout, rotate(x, spare, room), x);
  if (whole < kTiny * kTiny) whole = length = residual = 0;
  whole *= 1 - 1e-6 - 1e-7 * layout.residual_words;  // the error of the float arithmetic
  const double shift = (uncentred - centred) / 2;
  const double terms[kByteTerms] = {rounding.step, whole, length, rounding.dither, shift, residual};
  for (int i = 0; i < kByteTerms; ++i) store(place + i * kPanel, static_cast<float>(terms[i]));
}

// From the product of two points' bytes, and that of their residuals if kFactored.
template <bool kFactored, class Tile>
PYCRUST_INLINE Floats square_from_below(const Tile& tile, int r, int v, Floats product,
                                        Floats residuals, float crosstalk) {
  const auto sum = [&](int term) PYCRUST_INLINE_LAMBDA {
    return tile.template column<Floats>(term, v) + tile.term(term, r);
  };
  const auto times = [&](int term) PYCRUST_INLINE_LAMBDA {
    return tile.template column<Floats>(term, v) * tile.term(term, r);
  };
  const Floats cosine = (product - sum(kDither)) * times(kStep), least = times(kStep) * crosstalk;
  const Floats sine = root_from_below<true>(
      larger(fused(least, splat<Floats>(8.0f), 1 - cosine * cosine), splat<Floats>(1e-6f)),
      Floats{});
  // Four standard deviations of each point's rounding.
  const Floats error = fused(sum(kStep) * 1.16f, sine, least);
  if constexpr (!kFactored) return sum(kSquare) - 2 * times(kLength) * (cosine + error);
  const Floats shifts =
      magnitude(tile.template column<Floats>(kShift, v)) + __builtin_fabsf(tile.term(kShift, r));
  const Floats features = fused(times(kLength), cosine, sum(kShift));
  const Floats doubt = fused(times(kLength), error, shifts * 4e-7f);
  return sum(kSquare) -
         2 * times(kResidual) * fused(residuals, features, magnitude(residuals) * doubt);
}

template <int kRows, bool kFactored>
void byte_tiles(const Layout& layout, const int32_t* a, int64_t rows, const int32_t* b,
                int64_t cols, float* out, int64_t stride) {
  constexpr int64_t kChunkWords = 1 + kChunk / 4, kPass = kStretch / kChunkWords * kChunkWords;
  const int64_t end = kByteTerms + layout.feature_words;
  for (int64_t from = kByteTerms; from < end; from += kPass) {
    each_tile<ByteSums, kRows>(
        layout, a, rows, b, cols, out, stride, [&](auto tile, float* at) PYCRUST_INLINE_LAMBDA {
          for (int64_t word = from; word < smaller(from + kPass, end); word += kChunkWords) {
            tile.add(word, smaller(kChunkWords, end - word), word == kByteTerms, at, stride);
          }
        });
  }
  // How far the product of two roundings can be from the middle of its range, in steps squared.
  const float crosstalk = layout.feature_room / 16.0f + sqrtf(layout.feature_room) / 2;
  const bool root = layout.root;
  each_tile<FloatSums, kRows>(
      layout, a, rows, b, cols, out, stride, [&](auto tile, float* top) PYCRUST_INLINE_LAMBDA {
        const auto finish = [&](int r, int v, Floats residuals) PYCRUST_INLINE_LAMBDA {
          float* at = top + r * stride + v * kLanes;
          const Floats square =
              square_from_below<kFactored>(tile, r, v, load<Floats>(at), residuals, crosstalk);
          const Floats bound = root_from_below<false>(larger(square, splat<Floats>(1e-37f)),
                                                      splat<Floats>(float{2 * kTiny}));
          const Floats kept = larger(bound, Floats{});
          store(at, root ? kept : kept * kept);
        };
        if constexpr (kFactored) return tile.products(end, layout.residual_words, finish);
        for (int r = 0; r < kRows; ++r) {
          PYCRUST_UNROLL for (int v = 0; v < tile.kWidth; ++v) finish(r, v, Floats{});
        }
      });
}

void byte_tile(const Layout& layout, const int32_t* a, int64_t rows, const int32_t* b, int64_t cols,
               float* out, int64_t stride) {
  const bool factored = layout.residual_words;
  const auto run = rows == 1  ? factored ? byte_tiles<1, true> : byte_tiles<1, false>
                   : factored ? byte_tiles<kTileRows, true>
                              : byte_tiles<kTileRows, false>;
  run(layout, a, rows, b, cols, out, stride);
}
