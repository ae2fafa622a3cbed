// Square roots, rounding and table look-up for the instruction sets that have no vector form of them.
#pragma once

namespace tercel::TERCEL_ISA {

TERCEL_INLINE F32 Sqrt(F32 a) {
  return F32{__builtin_sqrtf(a[0]), __builtin_sqrtf(a[1]), __builtin_sqrtf(a[2]), __builtin_sqrtf(a[3])};
}

TERCEL_INLINE I32 RoundToInt(F32 a) {
  const F32 magic = Splat(12582912.0f);  // adding 1.5 * 2^23 leaves the integer in the low bits
  return (I32)(a + magic) - (I32)magic;
}

TERCEL_INLINE I32 RoundBelow(F32 a, F32 high) { return RoundToInt(Max(Min(a, high), Splat(-65536.0f))); }

TERCEL_INLINE void LookUp(const uint8_t* table, const uint8_t* in, uint8_t* out, Int count) {
  for (Int i = 0; i < count; ++i) out[i] = table[in[i]];
}

}  // namespace tercel::TERCEL_ISA
