// Values and their positions as integers that compare in the order of a ranking.
#pragma once

#include "simd/vector.h"

namespace tercel::TERCEL_ISA {

// The two zeros are equal, and NaN is below everything.
TERCEL_INLINE int32_t RankOf(float value) {
  const int32_t bits = LoadAs<int32_t>(&value), magnitude = bits & INT32_MAX, sign = bits >> 31;
  return magnitude > 0x7F800000 ? INT32_MIN : (magnitude ^ sign) - sign;
}

TERCEL_INLINE I32 RankOf(F32 values) {
  const I32 magnitude = (I32)values & INT32_MAX, sign = (I32)values >> 31;
  return magnitude > 0x7F800000 ? Splat(INT32_MIN) : (magnitude ^ sign) - sign;
}

template <class Integer>
TERCEL_INLINE Integer RankOf(Integer value) {
  return value;
}

// Of equal ranks, the earlier position has the larger key. No key is as low as INT64_MIN.
TERCEL_INLINE int64_t KeyOf(int32_t rank, Int position) {
  return int64_t(uint64_t(rank) << 32 | ~uint32_t(position));
}
TERCEL_INLINE int32_t RankIn(int64_t key) { return int32_t(key >> 32); }
TERCEL_INLINE int32_t PositionIn(int64_t key) { return int32_t(~key); }

}  // namespace tercel::TERCEL_ISA
