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

// Up to 16 bytes, as two loads that overlap.
TERCEL_INLINE __m128i LoadFewBytes(const int8_t* from, Int count) {
  const auto up_to_eight = [](const int8_t* bytes, Int n) -> uint64_t {
    if (n >= 4) return LoadAs<uint32_t>(bytes) | uint64_t{LoadAs<uint32_t>(bytes + n - 4)} << 8 * (n - 4);
    if (n >= 2) return LoadAs<uint16_t>(bytes) | uint64_t{LoadAs<uint16_t>(bytes + n - 2)} << 8 * (n - 2);
    return uint8_t(bytes[0]);
  };
  if (count <= 8) return _mm_cvtsi64_si128(up_to_eight(from, count));
  return _mm_set_epi64x(LoadAs<uint64_t>(from + count - 8) >> 8 * (16 - count), LoadAs<uint64_t>(from));
}

TERCEL_INLINE void StoreFewBytes(int8_t* to, __m128i bytes, Int count) {
  if (count == 16) return StoreAs(to, bytes);
  if (count & 8) {
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), bytes);
    bytes = _mm_unpackhi_epi64(bytes, bytes), to += 8;
  }
  if (!(count & 7)) return;
  uint64_t rest = _mm_cvtsi128_si64(bytes);
  if (count & 4) StoreAs(to, uint32_t(rest)), rest >>= 32, to += 4;
  if (count & 2) StoreAs(to, uint16_t(rest)), rest >>= 16, to += 2;
  if (count & 1) *to = int8_t(rest);
}

TERCEL_INLINE __m128i NarrowToWords(I32 value) {
  return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value), _mm256_extracti128_si256((__m256i)value, 1));
}

TERCEL_INLINE I32 Load(const int8_t* from) {
  return (I32)_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
}
TERCEL_INLINE I32 LoadFirst(const int8_t* from, Int count) {
  return (I32)_mm256_cvtepi8_epi32(LoadFewBytes(from, Min(count, 8)));
}
TERCEL_INLINE void StoreFirst(int8_t* to, I32 value, Int count) {
  const __m128i words = NarrowToWords(value);
  StoreFewBytes(to, _mm_packs_epi16(words, words), Min(count, 8));
}
TERCEL_INLINE void Store(int8_t* to, I32 value) { StoreFirst(to, value, kLanes); }

TERCEL_INLINE I32 Load(const int16_t* from) { return (I32)_mm256_cvtepi16_epi32(LoadAs<__m128i>(from)); }
TERCEL_INLINE I32 LoadFirst(const int16_t* from, Int count) {
  return (I32)_mm256_cvtepi16_epi32(LoadFewBytes(reinterpret_cast<const int8_t*>(from), 2 * Min(count, 8)));
}
TERCEL_INLINE void StoreFirst(int16_t* to, I32 value, Int count) {
  StoreFewBytes(reinterpret_cast<int8_t*>(to), NarrowToWords(value), 2 * Min(count, 8));
}
TERCEL_INLINE void Store(int16_t* to, I32 value) { StoreFirst(to, value, kLanes); }

TERCEL_INLINE I16 Widen(const int8_t* from) { return (I16)_mm256_cvtepi8_epi16(LoadAs<__m128i>(from)); }
TERCEL_INLINE I16 WidenFirst(const int8_t* from, Int count) {
  return (I16)_mm256_cvtepi8_epi16(LoadFewBytes(from, count));
}

TERCEL_INLINE I32 RoundToInt(F32 a) { return (I32)_mm256_cvtps_epi32(a); }
TERCEL_INLINE I32 RoundBelow(F32 a, F32 high) { return RoundToInt(Min(a, high)); }

// On Zen 3 the float broadcast needs only a load unit, and the integer one a vector unit too.
TERCEL_INLINE I32 SplatPair(const void* from) {
  I32 pairs;
  asm("vbroadcastss %1, %0" : "=x"(pairs) : "m"(*static_cast<const char (*)[4]>(from)));
  return pairs;
}

TERCEL_INLINE void AddPairProducts(I32& sum, I32 a, I32 b) {
  I32 products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
}

// Adds the products of the pair at `item`. Both come before their additions, which Zen 3 then spreads better
// over its units. If GCC chose the two spare registers, it would spill.
TERCEL_INLINE void AddPairProducts(I32 (&sums)[2], const char* item, const I32 (&b)[2]) {
  asm("vbroadcastss %2, %%ymm14\n\tvpmaddwd %3, %%ymm14, %%ymm15\n\tvpmaddwd %4, %%ymm14, %%ymm14\n\t"
      "vpaddd %%ymm15, %0, %0\n\tvpaddd %%ymm14, %1, %1"
      : "+x"(sums[0]), "+x"(sums[1])
      : "m"(*reinterpret_cast<const char (*)[4]>(item)), "x"(b[0]), "x"(b[1])
      : "xmm14", "xmm15");
}

TERCEL_INLINE I8 Narrow(I32 a, I32 b, I32 c, I32 d, I16 zero_point) {
  const __m256i first = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), (__m256i)zero_point);
  const __m256i second = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)c, (__m256i)d), (__m256i)zero_point);
  return (I8)_mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second),
                                         (__m256i)I32{0, 4, 1, 5, 2, 6, 3, 7});
}

template <int kFirst, int kMost>
TERCEL_INLINE void StoreBytes(int8_t* to, I8 bytes, Int count) {
  static_assert(kMost <= 16);
  const __m128i half = _mm256_extracti128_si256((__m256i)bytes, kFirst / 16);
  StoreFewBytes(to, kFirst % 16 ? _mm_unpackhi_epi64(half, half) : half, Min(count, kMost));
}

// A shuffle gives zero where the index is negative. Counting the index down by 16 for each row of a half of
// the table therefore selects all rows up to the right one, and those are stored as differences.
TERCEL_INLINE void LookUp(const uint8_t* table, const uint8_t* in, uint8_t* out, Int count) {
  Int i = 0;
  if (count >= 32) {
    __m256i rows[16], previous{};
    TERCEL_UNROLL for (int row = 0; row < 16; ++row) {
      const __m256i entries = _mm256_broadcastsi128_si256(LoadAs<__m128i>(table + 16 * row));
      rows[row] = row % 8 ? entries ^ previous : entries;
      previous = entries;
    }
    for (; i + 32 <= count; i += 32) {
      const __m256i bytes = LoadAs<__m256i>(in + i);
      __m256i index = bytes & _mm256_set1_epi8(127), lower{}, upper{};
      TERCEL_UNROLL for (int row = 0; row < 8; ++row) {
        lower ^= _mm256_shuffle_epi8(rows[row], index);
        upper ^= _mm256_shuffle_epi8(rows[row + 8], index);
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
      }
      StoreAs(out + i, _mm256_blendv_epi8(lower, upper, bytes));
    }
  }
  for (; i < count; ++i) out[i] = table[in[i]];
}

}  // namespace tercel::TERCEL_ISA
