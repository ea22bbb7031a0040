// Kernels that consume rows of distances. Included only by kernels.cpp.
#pragma once

void add_sums(const float* tile, int64_t stride, int64_t rows, int64_t cols,
              const float* row_weights, const float* col_weights, double* row_sums,
              double* col_sums) {
  for (int64_t r = 0; row_sums && r < rows; ++r) {
    Floats even{}, odd{};
    for (int64_t c = 0; c < cols; c += kLanes) {
      const Floats sum =
          fused(load<Floats>(tile + r * stride + c), load<Floats>(col_weights + c), even);
      even = odd;
      odd = sum;
    }
    row_sums[r] += total(even + odd);
  }
  for (int64_t c = 0; col_sums && c < cols; c += kLanes) {
    Floats even{}, odd{};
    for (int64_t r = 0; r < rows; ++r) {
      const Floats sum =
          fused(load<Floats>(tile + r * stride + c), splat<Floats>(row_weights[r]), even);
      even = odd;
      odd = sum;
    }
    float lanes[kLanes];
    store(lanes, even + odd);
    for (int at = 0; at < kLanes; at += kWide) {
      store(col_sums + c + at, load<Doubles>(col_sums + c + at) + load_wide(lanes + at));
    }
  }
}

Gain gain(const float* row, const float* current, const float* weights, int32_t first, int64_t cols,
          int32_t* live_columns, float* live_values) {
  Floats sums[kPerPanel] = {};
  Ints column = splat<Ints>(first);
  int64_t live = 0;
  const auto pass = [&](bool listing) PYCRUST_INLINE_LAMBDA {
    for (int64_t panel = 0; panel < cols; panel += kPanel) {
      PYCRUST_UNROLL for (int v = 0; v < kPerPanel; ++v) {
        const int64_t c = panel + v * kLanes;
        const auto value = load<Floats>(row + c), now = load<Floats>(current + c);
        sums[v] = fused(larger(now - value, Floats{}), load<Floats>(weights + c), sums[v]);
        if (!listing) continue;
        const uint32_t mask = below(value, now);
        compress_numbers(mask, column, live_columns + live);
        compress(mask, (Ints)value, live_values + live);
        live += __builtin_popcount(mask);
        column += kLanes;
      }
    }
  };
  live_columns ? pass(true) : pass(false);
  for (int v = 1; v < kPerPanel; ++v) sums[0] += sums[v];
  return {total(sums[0]), static_cast<int32_t>(live)};
}

Gain thin(int32_t* ids, float* values, int64_t count, const float* current, const float* weights) {
  int32_t live = 0;
#if defined(__AVX512F__)
  Doubles sum{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const __mmask16 valid = count - i >= kLanes ? 0xffff : (1u << (count - i)) - 1;
    const __m512i id = _mm512_maskz_loadu_epi32(valid, ids + i);
    const Floats value = _mm512_maskz_loadu_ps(valid, values + i);
    const Floats now = _mm512_mask_i32gather_ps(Floats{}, valid, id, current, 4);
    const __mmask16 mask = below(value, now);
    Floats term = larger(now - value, Floats{});
    if (weights) term *= _mm512_mask_i32gather_ps(Floats{}, mask, id, weights, 4);
    sum += _mm512_cvtps_pd(_mm512_castps512_ps256(term) + _mm512_extractf32x8_ps(term, 1));
    const int kept = __builtin_popcount(mask);
    const __mmask16 front = (1u << kept) - 1;
    _mm512_mask_storeu_epi32(ids + live, front, _mm512_maskz_compress_epi32(mask, id));
    _mm512_mask_storeu_ps(values + live, front, _mm512_maskz_compress_ps(mask, value));
    live += kept;
  }
  return {static_cast<float>(total(sum)), live};
#else
  Doubles sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto gathered = [&](const float* from) PYCRUST_INLINE_LAMBDA {
      Floats lanes{};
      PYCRUST_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = from[ids[i + lane]];
      return lanes;
    };
    const Floats value = load<Floats>(values + i), now = gathered(current);
    Floats term = larger(now - value, Floats{});
    if (weights) term *= gathered(weights);
    float terms[kLanes];
    store(terms, term);
    sums += load_wide(terms) + load_wide(terms + kWide);
    const uint32_t mask = below(value, now);
    compress(mask, load<Ints>(ids + i), ids + live);
    compress(mask, (Ints)value, values + live);
    live += __builtin_popcount(mask);
  }
  double sum = total(sums);
  for (; i < count; ++i) {
    const int32_t id = ids[live] = ids[i];
    const float value = values[live] = values[i], step = current[id] - value;
    sum += (step + __builtin_fabsf(step)) * (weights ? weights[id] : 1) * 0.5;
    live += step > 0;
  }
  return {static_cast<float>(sum), live};
#endif
}

Lowest lowest(const float* row, int64_t cols) {
  const auto least = [](auto a, auto b) PYCRUST_INLINE_LAMBDA { return smaller(a, b); };
  // Floats that are not negative order as their bits do, and integers compare sooner.
  Ints first = splat<Ints>(INT32_MAX), second = first, at = lane_numbers(), column = at;
  for (int64_t c = 0; c < cols; c += kLanes, column += kLanes) {
    const auto value = load<Ints>(row + c) & 0x7fffffff;
    at = larger(at, column & (value < first));
    second = smaller(second, larger(first, value));
    first = smaller(first, value);
  }
  const int32_t best = fold<int32_t>(&first, least);
  const Ints places = first == best ? at : INT32_MAX;
  const int32_t place = fold<int32_t>(&places, least);
  const Ints others = at == place ? second : first;
  return {place, float_from_bits(fold<int32_t>(&others, least))};
}

// The r-th smallest of the minima of some groups is at least the r-th smallest of all.
float ceiling(const float* row, int64_t cols, int64_t rank, float* minima) {
  const int64_t groups = smaller(cols, (4 * rank + kPanel - 1) / kPanel * kPanel);
  for (int64_t g = 0; g < groups; g += kPanel) {
    Floats least[kPerPanel];
    PYCRUST_UNROLL for (int v = 0; v < kPerPanel; ++v) least[v] = splat<Floats>(HUGE_VALF);
    for (int64_t c = g; c < cols; c += groups) {
      PYCRUST_UNROLL for (int v = 0; v < kPerPanel; ++v) {
        least[v] = smaller(least[v], load<Floats>(row + c + v * kLanes));
      }
    }
    memcpy(minima + g, least, sizeof least);
  }
  Floats highest{};
  for (int64_t g = 0; g < groups; g += kLanes) {
    highest = larger(highest, load<Floats>(minima + g) < kFar ? load<Floats>(minima + g) : 0);
  }
  // Bisection has no branch to mispredict, unlike a partition.
  const auto enough = [&](float bar) {
    Ints count{};
    for (int64_t g = 0; g < groups; g += kLanes) count -= load<Floats>(minima + g) <= bar;
    return fold<int32_t>(&count) >= rank;
  };
  float high = fold<float>(&highest, [](auto a, auto b) { return larger(a, b); }), step = high;
  if (!enough(high)) return HUGE_VALF;
  for (int turn = 0; turn < 20 && step > high * 0.003f; ++turn) {
    step /= 2;
    high -= step * enough(high - step);
  }
  return high;
}

// Floats that are not negative order as their bits do.
void rank(const float* values, int64_t count, int32_t* places) {
  Ints numbers = lane_numbers();
  for (int64_t first = 0; first < count; first += kLanes, numbers += kLanes) {
    const auto own = load<Ints>(values + first) & 0x7fffffff;
    Ints before{}, at{};
    for (int64_t i = 0; i < count; ++i, at += 1) {
      before -= own > (load<int32_t>(values + i) & 0x7fffffff) + (numbers > at);
    }
    store(places + first, before);
  }
}

int64_t between(const float* row, int64_t cols, float low, float high, int32_t* out) {
  const Floats lows = splat<Floats>(low), highs = splat<Floats>(high);
  int64_t count = 0;
  // First the panels that hold a value, since a branch on each would often fail.
  int32_t* panels = out + cols + kPanel;
  for (int64_t c = 0; c < cols; c += kPanel) {
    auto least = load<Floats>(row + c);
    PYCRUST_UNROLL for (int v = 1; v < kPerPanel; ++v) {
      least = smaller(least, load<Floats>(row + c + v * kLanes));
    }
    panels[count] = c;
    count += below(highs, least) != (1u << kLanes) - 1;
  }
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    PYCRUST_UNROLL for (int v = 0; v < kPerPanel; ++v) {
      const int32_t c = panels[i] + v * kLanes;
      const auto value = load<Floats>(row + c);
      const uint32_t mask = below(lows, value) & ~below(highs, value);
      compress_numbers(mask, splat<Ints>(c), out + found);
      found += __builtin_popcount(mask);
    }
  }
  return found;
}

// A code is a float's bits above those of `floor`, less the last 12.
constexpr int kDroppedBits = 12;
using Codes = uint16_t __attribute__((vector_size(kLanes * 2)));
using Eight = uint16_t __attribute__((vector_size(16)));

// Three rounds of interleaving transpose eight rows of eight.
PYCRUST_INLINE void transpose(const uint16_t* from, uint16_t* to, int64_t stride) {
  Eight rows[8], next[8];
  PYCRUST_UNROLL for (int i = 0; i < 8; ++i) rows[i] = load<Eight>(from + i * stride);
  PYCRUST_UNROLL for (int round = 0; round < 3; ++round) {
    PYCRUST_UNROLL for (int i = 0; i < 4; ++i) {
      next[2 * i] = PYCRUST_SHUFFLE(Eight, rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      next[2 * i + 1] = PYCRUST_SHUFFLE(Eight, rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    PYCRUST_UNROLL for (int i = 0; i < 8; ++i) rows[i] = next[i];
  }
  PYCRUST_UNROLL for (int i = 0; i < 8; ++i) store(to + i * stride, rows[i]);
}

void encode(const float* tile, int64_t stride, int64_t rows, int64_t cols, float floor,
            uint16_t* codes, uint16_t* mirror, int64_t code_stride) {
  const int32_t base = load<int32_t>(&floor);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < cols; c += kLanes) {
      const Ints bits = larger(load<Ints>(tile + r * stride + c), splat<Ints>(base)) - base;
      const Ints code = smaller(bits >> kDroppedBits, splat<Ints>(0xffff));
      store(codes + r * code_stride + c, __builtin_convertvector(code, Codes));
    }
  }
  for (int64_t c = 0; mirror && c < cols; c += 8) {
    for (int64_t r = 0; r < rows; r += 8) {
      transpose(codes + r * code_stride + c, mirror + c * code_stride + r, code_stride);
    }
  }
}

void decode(const uint16_t* codes, int64_t cols, float floor, float* out) {
  const int32_t base = load<int32_t>(&floor);
  for (int64_t c = 0; c < cols; c += 32) __builtin_prefetch(codes + cols + c);
  for (int64_t c = 0; c < cols; ++c) {
    out[c] = float_from_bits((int32_t{codes[c]} << kDroppedBits) + base) - floor;
  }
}
