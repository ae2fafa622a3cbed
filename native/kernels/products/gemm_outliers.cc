#include "kernels/products/byte_inputs.h"
#include "kernels/products/outliers.h"

namespace tercel::TERCEL_ISA {

#ifdef TERCEL_HAS_OUTLIERS
namespace {

TERCEL_INLINE uint32_t LaneBits(I32 mask) {
#ifdef TERCEL_ISA_AVX512
  return _mm512_movepi32_mask((__m512i)mask);
#else
  return _mm256_movemask_ps((__m256)mask);
#endif
}

// Of two items in a row, the first pairs share a sum of 16 bits, and so do the second.
TERCEL_INLINE I32 OfPartners(I32 pairs) {
  asm("vpshufd $0x4E, %0, %0" : "+v"(pairs));
  return pairs;
}

TERCEL_INLINE void AddEightProducts(I32& sum, I32 first_weights, I32 first, I32 second_weights, I32 second) {
  I32 products, more;
  asm("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd "
      "%1, %0, %0"
      : "+v"(sum), "=&v"(products), "=&v"(more)
      : "v"(first_weights), "v"(first), "v"(second_weights), "v"(second), "vm"(1 + I16{}));
}

template <int kRows, int kVectors>
__attribute__((noinline)) void MultiplyTile(const Panel& panel, Int row, const char*& ahead, Int ahead_step) {
  constexpr Int kRowBytes = kVectors * kVectorBytes;
  I32 tile[kRows][kVectors] = {};
  const char* rows[kRows];
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = panel.rows[row + r];
  const char *weights = panel.weights, *next = ahead;
  for (Int offset = 0, end = 4 * panel.depth; offset != end;
       offset += 8, weights += 2 * kRowBytes, next += ahead_step) {
    I32 vectors[2 * kVectors];
    TERCEL_UNROLL for (int v = 0; v < 2 * kVectors; ++v) vectors[v] = LoadAs<I32>(weights + v * kVectorBytes);
    TERCEL_UNROLL for (Int line = 0; line < 2 * kRowBytes; line += kCacheLineBytes)
        __builtin_prefetch(next + line, 0, 2);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      const I32 first = SplatPair(rows[r] + offset), second = SplatPair(rows[r] + offset + 4);
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
          AddEightProducts(tile[r][v], vectors[v], first, vectors[kVectors + v], second);
    }
  }
  ahead = next;
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
        StoreAs(panel.sums + (row + r) * kRowBytes + v * kVectorBytes, tile[r][v]);
  }
}

template <int kVectors>
__attribute__((noinline)) void AddOutliers(const Panel& panel) {
  constexpr Int kRowBytes = kVectors * kVectorBytes;
  // Shuffles that widen the first two bytes of each lane, or the last two.
  const I32 first_two = (LaneNumbers() & 3) * 0x00040004 + int32_t(0x80018000);
  const I32 shuffles[] = {first_two, first_two + 0x00020002};
  const char* const weights = panel.weights;
  for (Int r = 0; r < panel.row_count; ++r) {
    const auto* tail = reinterpret_cast<const RowTail*>(panel.rows[r] + 4 * panel.depth);
    const auto* outlier = reinterpret_cast<const Outlier*>(tail + 1);
    char* const place = panel.sums + r * kRowBytes;
    I32 sums[kVectors];
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Splat(tail->correction);
    for (const Outlier* end = outlier + tail->outlier_count; outlier != end; ++outlier) {
      const uint64_t number = uint32_t(outlier->pair_number);
      const I32 pair = SplatPair(outlier->values), shuffle = shuffles[number % 2];
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        I32 products;
        asm("vpshufb %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums[v]), "=&v"(products)
            : "v"(LoadAs<I32>(weights + number / 2 * kRowBytes + v * kVectorBytes)), "v"(shuffle), "v"(pair));
      }
    }
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
        StoreAs(place + v * kVectorBytes, LoadAs<I32>(place + v * kVectorBytes) + sums[v]);
  }
}

template <int kVectors = kPanelVectors>
void MultiplyRows(const Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyRows<kVectors - 1>(panel);
  }
  constexpr Int kStepBytes = 2 * kVectors * kVectorBytes;
  const Int tiles = DivideUp(panel.row_count, 4), step = DivideUp(kStepBytes, tiles);
  const char* ahead = panel.weights + (tiles == 1 ? kAheadBytes : panel.depth * kStepBytes / 2);
  Int row = 0;
  for (; row + 4 <= panel.row_count; row += 4) MultiplyTile<4, kVectors>(panel, row, ahead, step);
  if (row + 3 == panel.row_count) MultiplyTile<3, kVectors>(panel, row, ahead, step);
  if (row + 2 == panel.row_count) MultiplyTile<2, kVectors>(panel, row, ahead, step);
  if (row + 1 == panel.row_count) MultiplyTile<1, kVectors>(panel, row, ahead, step);
  AddOutliers<kVectors>(panel);
}

// The whole depth is one block, and there is no bias.
struct WithOutliers : ProductOf<DequantizedOutput, I32, false> {
  static constexpr bool kTakesPatches = false;
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output&) { MultiplyRows(panel); }
};

constexpr Kernel kKernels[] = {GemmKernel<PlainInput<int8_t>, WithOutliers>("gemm_outliers_dynamic", 4, 4)};

}  // namespace

int32_t SplitOffOutliers(int16_t* steps, Int count, char* row) {
  constexpr int32_t kLimit = 127;
  StoreAs(steps + count, I32{});
  I32 totals{};
  for (Int at = 0; at < count; at += 2 * kLanes)
    AddPairProducts(totals, LoadAs<I32>(steps + at), (I32)(1 + I16{}));
  const int32_t total = AcrossLanes(totals, [](I32 a, I32 b) { return a + b; })[0];
  const int16_t mean = total / count;
  StoreAs(steps + count, mean - I16{});

  const Int pairs = DivideUp(count, 8) * 4;
  auto* const tail = reinterpret_cast<RowTail*>(row + 2 * pairs);
  auto *const outliers = reinterpret_cast<Outlier*>(tail + 1), *next = outliers;
  const I32 wins_ties = (LaneNumbers() & 2) >> 1;
  for (Int first = 0; first < pairs; first += 64) {
    uint64_t lanes = 0;
    for (Int at = first; at < Min(first + 64, pairs); at += kLanes) {
      const I32 both = (I32)(LoadAs<I16>(steps + 2 * at) - mean), low = both << 16 >> 16, high = both >> 16;
      const I32 above = Max(low, I32{}) + Max(high, I32{}), below = above - low - high,
                size = Max(above, below);
      const I32 is_crowded = Max(above + OfPartners(above), below + OfPartners(below)) > kLimit;
      const I32 is_outlier = (size > kLimit) | (is_crowded & (size + wins_ties > OfPartners(size)));
      StoreUpTo(reinterpret_cast<int16_t*>(row) + at, (high << 8 | (low & 255)) & ~is_outlier, pairs - at);
      lanes |= uint64_t{LaneBits(is_outlier)} << (at - first);
    }
    for (; lanes; lanes &= lanes - 1) {
      const int32_t pair = first + __builtin_ctzll(lanes);
      *next++ = {pair, {int16_t(steps[2 * pair] - mean), int16_t(steps[2 * pair + 1] - mean)}};
    }
  }
  *tail = {int32_t(next - outliers), int32_t(-128 * (total - mean * count))};
  return mean;
}

extern const KernelList kOutlierGemmKernels = ListOf(kKernels);
#else
extern const KernelList kOutlierGemmKernels = {};
#endif

}  // namespace tercel::TERCEL_ISA
