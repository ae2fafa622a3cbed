// Fixed-point arithmetic that rounds as TFLite's integer kernels do.
#pragma once

#include "simd/vector.h"

namespace tercel::TERCEL_ISA {

// a * b / 2^31, with ties going up. The two must not both be the least int32.
TERCEL_INLINE int32_t MultiplyFractions(int32_t a, int32_t b) { return (int64_t{a} * b + (1 << 30)) >> 31; }

TERCEL_INLINE I32 MultiplyFractions(I32 a, int32_t b) {
#if defined(TERCEL_ISA_AVX512) || defined(TERCEL_ISA_AVX2)
  using U64 = uint64_t __attribute__((vector_size(kVectorBytes)));
  const auto rounded_products = [b](U64 low_halves) {
#ifdef TERCEL_ISA_AVX512
    return (U64)_mm512_maskz_mul_epi32(0xFF, (__m512i)low_halves, (__m512i)Splat(b)) + (1 << 30);
#else
    return (U64)_mm256_mul_epi32((__m256i)low_halves, (__m256i)Splat(b)) + (1 << 30);
#endif
  };
  const U64 even = rounded_products((U64)a), odd = rounded_products((U64)a >> 32);
  return (LaneNumbers() & 1) ? (I32)(odd << 1) : (I32)(even >> 31);
#elif defined(TERCEL_ISA_NEON)
  return vqrdmulhq_n_s32(a, b);
#else
  TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) a[lane] = MultiplyFractions(a[lane], b);
  return a;
#endif
}

// x / 2^bits, with ties going away from zero.
TERCEL_INLINE I32 ShiftRounding(I32 x, int bits) {
  const int32_t mask = (uint32_t{1} << bits) - 1;
  return (x >> bits) - ((x & mask) > (mask >> 1) - (x >> 31));  // a comparison that holds gives -1
}

// The real number fraction / 2^31 * 2^exponent.
struct Multiplier {
  int32_t fraction, exponent;

  TERCEL_INLINE I32 Times(I32 x) const {
    if (exponent > 0) return MultiplyFractions(x << exponent, fraction);
    return ShiftRounding(MultiplyFractions(x, fraction), -exponent);
  }
};

// 1 / sqrt(value), with the errors of TFLite's five Newton steps.
inline Multiplier InverseSquareRoot(int32_t value) {
  if (value <= 1) return {INT32_MAX, 0};
  int exponent = -11;
  for (; value >= 1 << 29; value /= 4) --exponent;
  for (; value < 1 << 27; value *= 4) ++exponent;
  const auto shift_saturating = [](int32_t x, int bits) {
    return int32_t(Min(Max(x * (Int{1} << bits), INT32_MIN), INT32_MAX));
  };
  // The root and `half` have 28 bits of fraction.
  const int32_t half = (value / 2 + 1) / 2;
  int32_t root = 1 << 28;
  for (int step = 0; step < 5; ++step) {
    const int32_t cube = shift_saturating(MultiplyFractions(MultiplyFractions(root, root), root), 6);
    root = shift_saturating(MultiplyFractions(3 << 27, root) - MultiplyFractions(half, cube), 3);
  }
  root = MultiplyFractions(root, 1518500250);  // the square root of a half
  return exponent > 0 ? Multiplier{int32_t(uint32_t(root) << exponent), 0} : Multiplier{root, exponent};
}

}  // namespace tercel::TERCEL_ISA
