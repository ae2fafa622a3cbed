// Exact products of bytes for x86 without VNNI, in 5 instructions where pairs of int16 take 8.
//
// pmaddubsw multiplies unsigned by signed bytes, and adds neighbours in 16 bits. The weights are stored plus
// 128, so sums of four products fit 16 bits if the four inputs of each sign add up to no more than 127. That
// holds for most fours of a real row, once its mean is taken off. The pairs that break it, the outliers, are
// zero among the row's bytes, and are listed behind them to be multiplied one by one. A row that has
// too many is crowded: all its values follow as int16, and the weights are widened for them.
#pragma once

#include "simd/vector.h"

#if defined(TERCEL_ISA_AVX2) || defined(TERCEL_ISA_AVX512)
#define TERCEL_HAS_OUTLIERS
#endif

namespace tercel::TERCEL_ISA {

struct Outlier {
  int32_t pair_number;
  int16_t values[2];
};

// Follows the bytes of a row, which are padded to a multiple of 8. Its outliers follow it.
struct RowTail {
  static constexpr int32_t kCrowded = -1;

  int32_t outlier_count;  // or kCrowded
  int32_t correction;     // takes back what the weights' 128 adds to each sum
};

// `steps` has room for a vector more, and is overwritten. Returns the mean that it has taken off.
int32_t SplitOffOutliers(int16_t* steps, Int count, char* row);

}  // namespace tercel::TERCEL_ISA
