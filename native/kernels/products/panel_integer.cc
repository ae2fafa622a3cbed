#include "kernels/products/panel_tiles.h"

namespace tercel::TERCEL_ISA {
namespace {

struct PairMath : IntegerMath<PairMath, AddPairProducts> {
#ifdef TERCEL_ISA_AVX2
  using IntegerMath::Accumulate;
  static TERCEL_INLINE void Accumulate(I32 (&sums)[2], const char* item, const I32 (&weights)[2]) {
    AddPairProducts(sums, item, weights);
  }
#endif

#ifdef TERCEL_ISA_NEON
  template <int kLane, int kColumn, int kRows, int kVectors>
  static TERCEL_INLINE void AccumulateLane(I32 (&tile)[kRows][kVectors], I32 weights,
                                           const I32 (&inputs)[kRows]) {
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
        AddLaneHalfProduct<kLane, 0>(tile[r][kColumn], weights, inputs[r]);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
        AddLaneHalfProduct<kLane, 1>(tile[r][kColumn], weights, inputs[r]);
  }
#endif
};

struct BytePairMath : PairMath {
  static constexpr int kWeightBytes = kVectorBytes / 2;
  static TERCEL_INLINE I32 LoadWeights(const char* from) {
    return (I32)Widen(reinterpret_cast<const int8_t*>(from));
  }
};

template <int kRows, int kVectors>
void MultiplyFewRows(const Panel& panel) {
  if constexpr (kRows > 1) {
    if (panel.row_count < kRows) return MultiplyFewRows<kRows - 1, kVectors>(panel);
  }
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyFewRows<kRows, kVectors - 1>(panel);
  }
  constexpr Int kRowBytes = kVectors * BytePairMath::kWeightBytes;
  constexpr Int kLineItems = kRowBytes > kCacheLineBytes / 2 ? 1 : kRowBytes > kCacheLineBytes / 4 ? 2 : 4;
  I32 tile[kRows][kVectors];
  const char* rows[kRows];
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = panel.rows[r];
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      tile[r][v] = LoadAs<I32>(panel.start + r * panel.start_stride_bytes + v * kVectorBytes);
    }
  }
  const char* weights = panel.weights;
  for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count; ++segment) {
    Int offset = segment->offset_bytes;
    for (const Int end = offset + segment->length / kLineItems * kLineItems * 4; offset != end;) {
      TERCEL_UNROLL for (Int line = 0; line < kRowBytes; line += kCacheLineBytes) {
        __builtin_prefetch(weights + kAheadBytes + line);
      }
      TERCEL_UNROLL for (int i = 0; i < kLineItems; ++i, offset += 4, weights += kRowBytes) {
        AccumulateItem<BytePairMath>(tile, rows, offset, weights);
      }
    }
    for (Int left = segment->length % kLineItems; left; --left, offset += 4, weights += kRowBytes)
      AccumulateItem<BytePairMath>(tile, rows, offset, weights);
  }
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      StoreAs(panel.sums + (r * kVectors + v) * kVectorBytes, tile[r][v]);
    }
  }
}

}  // namespace

void MultiplyPanel(const Panel& panel, const QuantizedOutput* output) {
  if constexpr (kLanes >= 8) {
    if (panel.has_vnni) return MultiplyFusedPanel(panel, output);
  }
  MultiplyPanelWith<PairMath>(panel, output);
}

void MultiplyNarrowPanel(const Panel& panel) { MultiplyFewRows<kFewRows, kPanelVectors>(panel); }

void MultiplyRow(const Panel& panel, I32) { MultiplyRowWith<BytePairMath>(panel); }

}  // namespace tercel::TERCEL_ISA
