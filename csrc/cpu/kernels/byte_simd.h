// The vector operations that 8-bit products need. Included only by kernels.cpp.
#pragma once

// Running sums, one a lane, of products of four bytes below 128. A run of them starts from a word
// of each point.
struct ByteSums {
#if defined(__AVX512VNNI__) || defined(PYCRUST_NEON)
  Ints sums;
  static int32_t start_word(int32_t low, int32_t high) { return low + high; }
  PYCRUST_INLINE void add(Ints a, Ints b) {
#if defined(PYCRUST_NEON)
    sums = (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
  }
  PYCRUST_INLINE Floats value() const { return __builtin_convertvector(sums, Floats); }
#else
  using Shorts = uint16_t __attribute__((vector_size(kLanes * 4)));
  using Bits = long long __attribute__((vector_size(kLanes * 4)));
  Shorts sums;  // they wrap around, so only the total of a run has to fit
  static int32_t start_word(uint32_t low, uint32_t high) { return (low & 0xffff) | high << 16; }
  PYCRUST_INLINE void add(Ints a, Ints b) {
    sums += (Shorts)PYCRUST_X86(maddubs_epi16)((Bits)a, (Bits)b);
    asm("" : "+v"(sums));
  }
  PYCRUST_INLINE Floats value() const {
    const auto pairs = (Ints)PYCRUST_X86(madd_epi16)((Bits)sums, (Bits)(Shorts{} + 1));
    return __builtin_convertvector(pairs, Floats);
  }
#endif
  PYCRUST_INLINE void start(Ints a, Ints b) { sums = (decltype(sums))a + (decltype(sums))b; }
};

PYCRUST_INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// Takes lanes from `a` and `b` in turns, and fills first the one and then the other.
PYCRUST_INLINE void interleave(Floats& a, Floats& b) {
#if defined(__AVX512F__)
  const Ints lanes = lane_numbers() / 2 + lane_numbers() % 2 * kLanes;
  const Floats first = _mm512_permutex2var_ps(a, (__m512i)lanes, b);
  b = _mm512_permutex2var_ps(a, (__m512i)(lanes + kWide), b), a = first;
#elif defined(PYCRUST_NEON)
  const Floats first = PYCRUST_SHUFFLE(Ints, a, b, 0, 4, 1, 5);
  b = PYCRUST_SHUFFLE(Ints, a, b, 2, 6, 3, 7), a = first;
#else
  const Floats low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  a = _mm256_permute2f128_ps(low, high, 0x20), b = _mm256_permute2f128_ps(low, high, 0x31);
#endif
}

// The lanes are below 128.
PYCRUST_INLINE void store_bytes(uint8_t* to, Ints v) {
#if defined(__AVX512F__)
  store(to, _mm512_cvtepi32_epi8((__m512i)v));
#elif defined(PYCRUST_NEON)
  PYCRUST_UNROLL for (int lane = 0; lane < kLanes; ++lane) to[lane] = v[lane];
#else
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  store(to, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
#endif
}
