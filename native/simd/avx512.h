// AVX-512 F, BW, DQ and VL. Included by vector.h.
#pragma once

// GCC 12 warns about the undefined pass-through operand of its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace tercel::TERCEL_ISA {

TERCEL_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
// Given the choice of three FMA encodings, GCC shuffles a full tile of sums between registers and spills.
TERCEL_INLINE void AddProduct(F32& sum, F32 a, F32 b) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
TERCEL_INLINE F32 Min(F32 a, F32 b) { return _mm512_min_ps(b, a); }
TERCEL_INLINE F32 Max(F32 a, F32 b) { return _mm512_max_ps(b, a); }
TERCEL_INLINE F32 Sqrt(F32 a) { return _mm512_sqrt_ps(a); }

TERCEL_INLINE __mmask16 FirstLanes(Int count) { return (1u << count) - 1; }
TERCEL_INLINE F32 LoadFirst(const float* from, Int count) {
  return _mm512_maskz_loadu_ps(FirstLanes(count), from);
}
TERCEL_INLINE void StoreFirst(float* to, F32 value, Int count) {
  _mm512_mask_storeu_ps(to, FirstLanes(count), value);
}

}  // namespace tercel::TERCEL_ISA
