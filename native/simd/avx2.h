// AVX2 with FMA. Included by vector.h.
#pragma once

#include <immintrin.h>

namespace tercel::TERCEL_ISA {

TERCEL_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
// Given the choice of three FMA encodings, GCC shuffles a full tile of sums between registers and spills.
TERCEL_INLINE void AddProduct(F32& sum, F32 a, F32 b) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
TERCEL_INLINE F32 Min(F32 a, F32 b) { return _mm256_min_ps(b, a); }
TERCEL_INLINE F32 Max(F32 a, F32 b) { return _mm256_max_ps(b, a); }
TERCEL_INLINE F32 Sqrt(F32 a) { return _mm256_sqrt_ps(a); }

TERCEL_INLINE F32 LoadFirst(const float* from, Int count) {
  static constexpr int32_t kMasks[2 * kLanes] = {-1, -1, -1, -1, -1, -1, -1, -1};
  return _mm256_maskload_ps(from, LoadAs<__m256i>(kMasks + kLanes - count));
}

// In pieces, because a masked store is microcoded on AMD.
TERCEL_INLINE void StoreFirst(float* to, F32 value, Int count) {
  if (count == kLanes) return Store(to, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
  if (count & 2) {
    _mm_storel_pi(reinterpret_cast<__m64*>(to), rest);
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
  }
  if (count & 1) _mm_store_ss(to, rest);
}

}  // namespace tercel::TERCEL_ISA
