// Vector types, and the few operations that compiler vector extensions do not reach.
// Included only by kernels.cpp, inside an unnamed namespace.
#pragma once

// A register tile has kTileRows rows, and kTileVectors vectors of columns.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kTileRows = 8, kTileVectors = 3;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kTileRows = 4, kTileVectors = 3;
#else
constexpr int kLanes = 4, kTileRows = 2, kTileVectors = 4;
#endif
constexpr int kWide = kLanes / 2;

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Doubles = double __attribute__((vector_size(kLanes * 4)));
using Longs = int64_t __attribute__((vector_size(kLanes * 4)));

#define PYCRUST_INLINE inline __attribute__((always_inline))
#define PYCRUST_INLINE_LAMBDA __attribute__((always_inline))
#define PYCRUST_UNROLL _Pragma("GCC unroll 16")
#if defined(__clang__)
#define PYCRUST_SHUFFLE(V, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PYCRUST_SHUFFLE(V, a, b, ...) __builtin_shuffle(a, b, V{__VA_ARGS__})
#endif

template <class V>
PYCRUST_INLINE V load(const void* from) {
  V value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
PYCRUST_INLINE void store(void* to, V value) {
  memcpy(to, &value, sizeof value);
}

template <class V, class T>
PYCRUST_INLINE V splat(T x) {
  return x - V{};
}

template <class V>
PYCRUST_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
PYCRUST_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

PYCRUST_INLINE Ints lane_numbers() {
  Ints numbers{};
  PYCRUST_UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

struct Plus {
  template <class V>
  PYCRUST_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

// Joins the lanes, by halves.
template <class T, int kBytes = kLanes * 4, class Join = Plus>
PYCRUST_INLINE T fold(const void* lanes, Join join = {}) {
  const char* upper = static_cast<const char*>(lanes) + kBytes / 2;
  if constexpr (kBytes == 2 * sizeof(T)) {
    return join(load<T>(lanes), load<T>(upper));
  } else {
    typedef T Part __attribute__((vector_size(kBytes / 2)));
    const Part joined = join(load<Part>(lanes), load<Part>(upper));
    return fold<T, kBytes / 2>(&joined, join);
  }
}
PYCRUST_INLINE float total(Floats v) { return fold<float>(&v); }
PYCRUST_INLINE double total(Doubles v) { return fold<double>(&v); }

template <class T>
PYCRUST_INLINE Doubles load_wide(const T* from) {
  Doubles out{};
  PYCRUST_UNROLL for (int i = 0; i < kWide; ++i) out[i] = widen(from[i]);
  return out;
}

#if defined(__AVX2__)
#if defined(__AVX512F__)
#define PYCRUST_X86(name) _mm512_##name
PYCRUST_INLINE Doubles load_wide(const float* x) { return _mm512_cvtps_pd(load<__m256>(x)); }
PYCRUST_INLINE Doubles load_wide(const Half* x) {
  return _mm512_cvtps_pd(_mm256_cvtph_ps(load<__m128i>(x)));
}
PYCRUST_INLINE Doubles load_wide(const uint8_t* x) {
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_cvtsi64_si128(load<int64_t>(x))));
}
PYCRUST_INLINE uint32_t below(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
#else
#define PYCRUST_X86(name) _mm256_##name
PYCRUST_INLINE Doubles load_wide(const float* x) { return _mm256_cvtps_pd(load<__m128>(x)); }
PYCRUST_INLINE Doubles load_wide(const Half* x) {
  return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_cvtsi64_si128(load<int64_t>(x))));
}
PYCRUST_INLINE Doubles load_wide(const uint8_t* x) {
  return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(load<int32_t>(x))));
}
PYCRUST_INLINE uint32_t below(Floats a, Floats b) { return _mm256_movemask_ps((Floats)(a < b)); }
#endif
PYCRUST_INLINE Floats fused(Floats a, Floats b, Floats c) { return PYCRUST_X86(fmadd_ps)(a, b, c); }
PYCRUST_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) {
  return PYCRUST_X86(fmadd_pd)(a, b, c);
}
#else
template <class V>
PYCRUST_INLINE V fused(V a, V b, V c) {
  return a * b + c;
}
#if defined(__SSE2__)
#define PYCRUST_X86(name) _mm_##name
PYCRUST_INLINE uint32_t below(Floats a, Floats b) { return _mm_movemask_ps((Floats)(a < b)); }
#else
// Bit i is set where a[i] < b[i].
PYCRUST_INLINE uint32_t below(Floats a, Floats b) {
  const Ints bits = (a < b) & Ints{1, 2, 4, 8};
  return fold<int32_t>(&bits);
}
#endif
#endif

#if defined(PYCRUST_X86)
// Against a constant, GCC takes two instructions for the plain version.
PYCRUST_INLINE Floats larger(Floats a, Floats b) { return PYCRUST_X86(max_ps)(a, b); }
#endif

// The lanes of `low`, then those of `high`, at half their width.
PYCRUST_INLINE Floats narrow(Doubles low, Doubles high) {
  Floats out{};
  PYCRUST_UNROLL for (int i = 0; i < kWide; ++i) out[i] = low[i], out[kWide + i] = high[i];
  return out;
}

PYCRUST_INLINE Ints halves(Ints low, Ints high) {
  using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
  Shorts out{};
  PYCRUST_UNROLL for (int i = 0; i < kLanes; ++i) out[i] = low[i], out[kLanes + i] = high[i];
  return (Ints)out;
}

PYCRUST_INLINE Floats root(Floats x) {
#if defined(PYCRUST_X86)
  return PYCRUST_X86(sqrt_ps)(x);
#else
  PYCRUST_UNROLL for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// At most the square root of x > 0, and within 1.3e-4 of it, or 8e-4 if kRough; less `slack`.
template <bool kRough>
PYCRUST_INLINE Floats root_from_below(Floats x, Floats slack) {
#if defined(__AVX512F__)
  return fused(x * (1 - 0x1.1p-14f), _mm512_rsqrt14_ps(x), -slack);
#elif defined(__AVX2__)
  return kRough ? fused(x * (1 - 0x1.9p-12f), _mm256_rsqrt_ps(x), -slack) : root(x) - slack;
#else
  return root(x) - slack;
#endif
}

// Running sums, one a lane, of products of int16 pairs.
#if defined(PYCRUST_NEON)
struct PairSums {
  int32x4_t low, high;
  PYCRUST_INLINE void add(Ints a, Ints b) {
    low = vmlal_s16(low, vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    high = vmlal_high_s16(high, (int16x8_t)a, (int16x8_t)b);
  }
  PYCRUST_INLINE Floats value() const { return (Floats)vcvtq_f32_s32(vpaddq_s32(low, high)); }
};
#else
struct PairSums {
  Ints sums;
  PYCRUST_INLINE void add(Ints a, Ints b) {
#if defined(__AVX512VNNI__)
    // Given the intrinsic, GCC copies every accumulator at every step.
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(PYCRUST_X86)
    using Bits = long long __attribute__((vector_size(kLanes * 4)));
    sums += (Ints)PYCRUST_X86(madd_epi16)((Bits)a, (Bits)b);
    asm("" : "+v"(sums));  // keeps the sum in its register
#else
    const auto low = [](Ints x) { return ((x & 0xffff) ^ 0x8000) - 0x8000; };
    sums += (a >> 16) * (b >> 16) + low(a) * low(b);
#endif
  }
  PYCRUST_INLINE Floats value() const { return __builtin_convertvector(sums, Floats); }
};
#endif

struct ByteSums;  // only some instruction sets have them

struct FloatSums {
  Floats sums;
  PYCRUST_INLINE void add(Ints a, Ints b) { sums = fused((Floats)a, (Floats)b, sums); }
  PYCRUST_INLINE Floats value() const { return sums; }
};

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each mask, the numbers of its lanes, a byte each.
constexpr struct LaneNumbers {
  uint64_t of[256] = {};
  constexpr LaneNumbers() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 7; lane >= 0; --lane) {
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | lane;
      }
    }
  }
} kLaneNumbers;

PYCRUST_INLINE Ints named_lanes(uint32_t mask) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kLaneNumbers.of[mask]));
}
#endif

// Writes the lanes that `mask` names, side by side; may write a whole vector.
PYCRUST_INLINE void compress(uint32_t mask, Ints v, void* to) {
#if defined(__AVX512F__)
  store(to, _mm512_maskz_compress_epi32(mask, (__m512i)v));
#elif defined(__AVX2__)
  store(to, _mm256_permutevar8x32_epi32((__m256i)v, (__m256i)named_lanes(mask)));
#else
  char* at = static_cast<char*>(to);
  PYCRUST_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    store<int32_t>(at, v[lane]);
    at += (mask >> lane & 1) * 4;
  }
#endif
}

// The same for the lanes' numbers, counted from `first`.
PYCRUST_INLINE void compress_numbers(uint32_t mask, Ints first, void* to) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  store(to, named_lanes(mask) + first);
#else
  compress(mask, lane_numbers() + first, to);
#endif
}
