#include "kernels/products/byte_inputs.h"
#include "kernels/products/outliers.h"
#include "simd/rounding.h"

namespace tercel::TERCEL_ISA {

#ifdef TERCEL_HAS_OUTLIERS
namespace {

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

// The shuffle that widens the first two bytes of each lane, or the last two.
TERCEL_INLINE I32 Widening(int half) {
  return (LaneNumbers() & 3) * 0x00040004 + int32_t(0x80018000) + half * 0x00020002;
}

TERCEL_INLINE I32 Widened(I32 bytes, I32 shuffle) {
  I32 pairs;
  asm("vpshufb %2, %1, %0" : "=v"(pairs) : "v"(bytes), "vm"(shuffle));
  return pairs;
}

TERCEL_INLINE const RowTail* TailOf(const Panel& panel, Int row) {
  return reinterpret_cast<const RowTail*>(panel.rows[row] + 4 * panel.depth);
}

// Rows of one kind that wait for a tile.
struct Queue {
  static constexpr int kFull = 4;

  Int rows[kFull];
  int count = 0;
};

template <int kRows, int kVectors, bool kIsCrowded>
__attribute__((noinline)) void MultiplyTile(const Panel& panel, const Queue& queue, const char*& ahead,
                                            Int ahead_step, I32 (&sums)[Queue::kFull][kVectors]) {
  if constexpr (kRows > 1) {
    if (queue.count < kRows)
      return MultiplyTile<kRows - 1, kVectors, kIsCrowded>(panel, queue, ahead, ahead_step, sums);
  }
  constexpr Int kRowBytes = kVectors * kVectorBytes;
  I32 tile[kRows][kVectors] = {};
  const char* rows[kRows];
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
      kIsCrowded ? reinterpret_cast<const char*>(TailOf(panel, queue.rows[r]) + 1)
                 : panel.rows[queue.rows[r]];
  const char *weights = panel.weights, *next = ahead;
  for (Int offset = 0, end = 4 * panel.depth; offset != end;
       offset += 8, weights += 2 * kRowBytes, next += ahead_step) {
    I32 vectors[2 * kVectors];
    TERCEL_UNROLL for (Int line = 0; line < 2 * kRowBytes; line += kCacheLineBytes)
        __builtin_prefetch(next + line, 0, 2);
    if constexpr (kIsCrowded) {
      TERCEL_UNROLL for (int pair = 0; pair < 4; ++pair) {
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] =
            Widened(LoadAs<I32>(weights + pair / 2 * kRowBytes + v * kVectorBytes), Widening(pair % 2));
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
          const I32 values = SplatPair(rows[r] + 2 * offset + 4 * pair);
          TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) AddPairProducts(tile[r][v], vectors[v], values);
        }
      }
      continue;
    }
    TERCEL_UNROLL for (int v = 0; v < 2 * kVectors; ++v) vectors[v] = LoadAs<I32>(weights + v * kVectorBytes);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      const I32 first = SplatPair(rows[r] + offset), second = SplatPair(rows[r] + offset + 4);
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
          AddEightProducts(tile[r][v], vectors[v], first, vectors[kVectors + v], second);
    }
  }
  ahead = next;
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = tile[r][v];
  }
}

template <int kVectors>
TERCEL_INLINE void AddOutliers(const Panel& panel, Int row, I32 (&sums)[kVectors]) {
  constexpr Int kRowBytes = kVectors * kVectorBytes;
  const I32 shuffles[] = {Widening(0), Widening(1)};
  const char* const weights = panel.weights;
  const RowTail* tail = TailOf(panel, row);
  const auto* outlier = reinterpret_cast<const Outlier*>(tail + 1);
  I32 more[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) more[v] = Splat(tail->correction);
  for (const Outlier* end = outlier + Max(Int{tail->outlier_count}, 0); outlier != end; ++outlier) {
    const uint64_t number = uint32_t(outlier->pair_number);
    const I32 pair = SplatPair(outlier->values), shuffle = shuffles[number % 2];
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) AddPairProducts(
        more[v], Widened(LoadAs<I32>(weights + number / 2 * kRowBytes + v * kVectorBytes), shuffle), pair);
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] += more[v];
}

// Each tile is written at once, so that its stores reach memory while the next is multiplied.
template <int kVectors>
__attribute__((noinline)) void FinishTile(const Panel& panel, const Queue& queue,
                                          const DequantizedOutput& output,
                                          I32 (&sums)[Queue::kFull][kVectors]) {
  for (int r = 0; r < queue.count; ++r) AddOutliers(panel, queue.rows[r], sums[r]);
  if (queue.count == Queue::kFull && queue.rows[Queue::kFull - 1] - queue.rows[0] < Queue::kFull)
    return output.Write(sums, panel.pixel + queue.rows[0], Queue::kFull, panel.column, panel.columns);
  for (int r = 0; r < queue.count; ++r) {
    output.Write(reinterpret_cast<I32(&)[1][kVectors]>(sums[r]), panel.pixel + queue.rows[r], 1, panel.column,
                 panel.columns);
  }
}

template <int kVectors = kPanelVectors>
void MultiplyRows(const Panel& panel, const DequantizedOutput& output) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyRows<kVectors - 1>(panel, output);
  }
  constexpr Int kStepBytes = 2 * kVectors * kVectorBytes;
  const Int tiles = DivideUp(panel.row_count, Queue::kFull), step = DivideUp(kStepBytes, tiles);
  const char* ahead = panel.weights + (tiles == 1 ? kAheadBytes : panel.depth * kStepBytes / 2);
  Queue queues[2];
  const auto empty = [&](bool is_crowded) __attribute__((always_inline)) {
    I32 sums[Queue::kFull][kVectors];
    is_crowded ? MultiplyTile<Queue::kFull, kVectors, true>(panel, queues[1], ahead, step, sums)
               : MultiplyTile<Queue::kFull, kVectors, false>(panel, queues[0], ahead, step, sums);
    FinishTile(panel, queues[is_crowded], output, sums);
    queues[is_crowded].count = 0;
  };
  for (Int row = 0; row < panel.row_count; ++row) {
    const bool is_crowded = TailOf(panel, row)->outlier_count == RowTail::kCrowded;
    Queue& queue = queues[is_crowded];
    queue.rows[queue.count++] = row;
    if (queue.count == Queue::kFull) empty(is_crowded);
  }
  if (queues[0].count) empty(false);
  if (queues[1].count) empty(true);
}

// The whole depth is one block, and there is no bias.
struct WithOutliers : ProductOf<DequantizedOutput, I32, true> {
  static constexpr bool kTakesPatches = false;
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output& output) {
    MultiplyRows(panel, output);
  }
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
  const Outlier* const too_many = outliers + pairs / 6;  // from here on, the plain product is quicker
  for (Int first = 0; first < pairs && next <= too_many; first += 64) {
    uint64_t lanes = 0;
    for (Int at = first; at < Min(first + 64, pairs); at += kLanes) {
      const I32 both = (I32)(LoadAs<I16>(steps + 2 * at) - mean), low = both << 16 >> 16, high = both >> 16;
      const I32 above = Max(low, I32{}) + Max(high, I32{}), below = above - low - high,
                size = Max(above, below);
      const I32 overflows = Max(above + OfPartners(above), below + OfPartners(below)) > kLimit;
      const I32 is_outlier = (size > kLimit) | (overflows & (size + wins_ties > OfPartners(size)));
      StoreUpTo(reinterpret_cast<int16_t*>(row) + at, (high << 8 | (low & 255)) & ~is_outlier, pairs - at);
      lanes |= uint64_t{LaneBits(is_outlier)} << (at - first);
    }
    for (; lanes; lanes &= lanes - 1) {
      const int32_t pair = first + __builtin_ctzll(lanes);
      *next++ = {pair, {int16_t(steps[2 * pair] - mean), int16_t(steps[2 * pair + 1] - mean)}};
    }
  }
  *tail = {int32_t(next - outliers), int32_t(-128 * (total - mean * count))};
  if (next > too_many) {
    tail->outlier_count = RowTail::kCrowded;
    for (Int at = 0; at < pairs; at += kLanes)
      StoreUpTo(reinterpret_cast<int32_t*>(outliers) + at, (I32)(LoadAs<I16>(steps + 2 * at) - mean),
                pairs - at);
  }
  return mean;
}

extern const KernelList kOutlierGemmKernels = ListOf(kKernels);
#else
extern const KernelList kOutlierGemmKernels = {};
#endif

}  // namespace tercel::TERCEL_ISA
