// 128-bit vectors for any CPU, with no intrinsics. Included by vector.h.
#pragma once

namespace tercel::TERCEL_ISA {

TERCEL_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return a * b + c; }
TERCEL_INLINE void AddProduct(F32& sum, F32 a, F32 b) { sum += a * b; }
TERCEL_INLINE F32 Min(F32 a, F32 b) { return b < a ? b : a; }
TERCEL_INLINE F32 Max(F32 a, F32 b) { return a < b ? b : a; }
TERCEL_INLINE F32 Sqrt(F32 a) {
  return F32{__builtin_sqrtf(a[0]), __builtin_sqrtf(a[1]), __builtin_sqrtf(a[2]), __builtin_sqrtf(a[3])};
}

TERCEL_INLINE F32 LoadFirst(const float* from, Int count) {
  return F32{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

template <class T, class V>
TERCEL_INLINE void StoreFirst(T* to, V value, Int count) {
  TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = static_cast<T>(value[lane]);
  }
}

}  // namespace tercel::TERCEL_ISA
