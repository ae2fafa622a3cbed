// 128-bit vectors for any CPU. Included by vector.h.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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
TERCEL_INLINE void StoreLanes(T* to, V value, Int count) {
  TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = static_cast<T>(value[lane]);
  }
}

TERCEL_INLINE void StoreFirst(float* to, F32 value, Int count) { StoreLanes(to, value, count); }
TERCEL_INLINE void StoreFirst(int8_t* to, I32 value, Int count) { StoreLanes(to, value, count); }
TERCEL_INLINE void Store(int8_t* to, I32 value) { StoreLanes(to, value, kLanes); }
TERCEL_INLINE I32 LoadFirst(const int8_t* from, Int count) {
  return I32{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}
TERCEL_INLINE I32 Load(const int8_t* from) { return LoadFirst(from, kLanes); }

TERCEL_INLINE I16 Widen(const int8_t* from) {
  using Half = int8_t __attribute__((vector_size(kVectorBytes / 2)));
  return __builtin_convertvector(LoadAs<Half>(from), I16);
}

inline I16 WidenFirst(const int8_t* from, Int count) {
  I16 values{};
  for (Int i = 0; i < count; ++i) values[i] = from[i];
  return values;
}

TERCEL_INLINE I32 RoundToInt(F32 a) {
  const F32 magic = Splat(12582912.0f);  // adding 1.5 * 2^23 leaves the integer in the low bits
  return (I32)(a + magic) - (I32)magic;
}

TERCEL_INLINE I32 RoundBelow(F32 a, F32 high) { return RoundToInt(Max(Min(a, high), Splat(-65536.0f))); }

TERCEL_INLINE I32 SplatPair(const void* from) { return Splat(LoadAs<int32_t>(from)); }

TERCEL_INLINE void AddPairProducts(I32& sum, I32 a, I32 b) {
#ifdef __SSE2__
  sum += (I32)_mm_madd_epi16((__m128i)a, (__m128i)b);  // SSE2 has no 32-bit multiply for the form below
#else
  sum += (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

TERCEL_INLINE I8 Narrow(I32 a, I32 b, I32 c, I32 d, I16 zero_point) {
#ifdef __SSE2__
  const __m128i first = _mm_adds_epi16(_mm_packs_epi32((__m128i)a, (__m128i)b), (__m128i)zero_point);
  const __m128i second = _mm_adds_epi16(_mm_packs_epi32((__m128i)c, (__m128i)d), (__m128i)zero_point);
  return (I8)_mm_packs_epi16(first, second);
#else
  using Wide = int32_t __attribute__((vector_size(4 * kVectorBytes)));
  const I32 parts[] = {a, b, c, d};
  Wide values;
  __builtin_memcpy(&values, parts, sizeof values);
  values += zero_point[0];
  values = values < -128 ? -128 : values;
  return __builtin_convertvector(values > 127 ? 127 : values, I8);
#endif
}

template <int kFirst, int kMost>
TERCEL_INLINE void StoreBytes(int8_t* to, I8 bytes, Int count) {
  const auto* from = reinterpret_cast<const int8_t*>(&bytes) + kFirst;
  if (count == kMost) return void(__builtin_memcpy(to, from, kMost));
  for (Int i = 0; i < Min(count, kMost); ++i) to[i] = from[i];
}

TERCEL_INLINE void LookUp(const uint8_t* table, const uint8_t* in, uint8_t* out, Int count) {
  for (Int i = 0; i < count; ++i) out[i] = table[in[i]];
}

}  // namespace tercel::TERCEL_ISA
