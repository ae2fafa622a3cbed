// Rounding to whole numbers of any size, and a test across lanes.
#pragma once

#include "simd/functions.h"

namespace tercel::TERCEL_ISA {

#if defined(TERCEL_ISA_AVX512) || defined(TERCEL_ISA_AVX2)

template <int kDirection>
TERCEL_INLINE F32 RoundTowards(F32 x) {
#ifdef TERCEL_ISA_AVX512
  return _mm512_maskz_roundscale_ps(0xFFFF, x, kDirection | _MM_FROUND_NO_EXC);
#else
  return _mm256_round_ps(x, kDirection | _MM_FROUND_NO_EXC);
#endif
}

TERCEL_INLINE F32 RoundToEven(F32 x) { return RoundTowards<_MM_FROUND_TO_NEAREST_INT>(x); }
TERCEL_INLINE F32 Floor(F32 x) { return RoundTowards<_MM_FROUND_TO_NEG_INF>(x); }
TERCEL_INLINE F32 Ceil(F32 x) { return RoundTowards<_MM_FROUND_TO_POS_INF>(x); }

TERCEL_INLINE uint32_t LaneBits(I32 mask) {
#ifdef TERCEL_ISA_AVX512
  return _mm512_movepi32_mask((__m512i)mask);
#else
  return _mm256_movemask_ps((__m256)mask);
#endif
}

TERCEL_INLINE bool AnyLane(I32 mask) { return LaneBits(mask); }

#else

TERCEL_INLINE F32 RoundToEven(F32 x) {
  constexpr float kAllWhole = 8388608.0f;  // 2^23, from which on no float has a fraction
  return Abs(x) < kAllWhole ? WithSignOf(Abs(x) + kAllWhole - kAllWhole, x) : x;
}

TERCEL_INLINE F32 Floor(F32 x) {
  const F32 nearest = RoundToEven(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

TERCEL_INLINE F32 Ceil(F32 x) { return -Floor(-x); }
TERCEL_INLINE bool AnyLane(I32 mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

#endif

}  // namespace tercel::TERCEL_ISA
