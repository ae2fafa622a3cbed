// The register tiles of a panel product, for any arithmetic.
//
// `Math` has the type of a Sum, the kWeightBytes that make one vector, LoadWeights(pointer), and
// Accumulate(sums of one row, pointer to an input item, weight vectors).
#pragma once

#include "kernels/panel.h"

namespace tercel::TERCEL_ISA {

constexpr Int kCacheLineBytes = 64;

template <class Math, int kRows, int kVectors>
TERCEL_INLINE void AccumulateItem(typename Math::Sum (&tile)[kRows][kVectors],
                                  const char* const (&rows)[kRows], Int offset, const char* weights) {
  typename Math::Sum vectors[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
    vectors[v] = Math::LoadWeights(weights + v * Math::kWeightBytes);
  }
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) Math::Accumulate(tile[r], rows[r] + offset, vectors);
}

// Does `tiles` tiles from row `row` on. Each pass of the inner loop prefetches and moves `ahead` by `step`.
template <class Math, int kVectors, int kRows, class Output>
void MultiplyTiles(const Panel& panel, const Output* output, Int row, Int tiles, uintptr_t& ahead, Int step) {
  using Sum = typename Math::Sum;
  constexpr Int kRowBytes = kVectors * Math::kWeightBytes;
  uintptr_t next = ahead;
  for (; tiles > 0; --tiles, row += kRows) {
    Sum tile[kRows][kVectors];
    const char* rows[kRows];
    const char* start = panel.start + row * panel.start_stride_bytes;
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, start += panel.start_stride_bytes) {
      rows[r] = panel.rows[row + r];
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = LoadAs<Sum>(start + v * kVectorBytes);
    }
    const char* weights = panel.weights;
    for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count;
         ++segment) {
      Int offset = segment->offset_bytes;
      const Int end = offset + segment->length * 4;
      if (segment->length & 1) {
        AccumulateItem<Math>(tile, rows, offset, weights);
        offset += 4, weights += kRowBytes;
      }
      for (; offset != end; offset += 8, weights += 2 * kRowBytes) {
        AccumulateItem<Math>(tile, rows, offset, weights);
        __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
        next += step;
        AccumulateItem<Math>(tile, rows, offset + 4, weights + kRowBytes);
        if constexpr (kRowBytes > kCacheLineBytes) {
          __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
          next += step;
        }
      }
    }
    if (char* sums = panel.sums) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          StoreAs(sums + ((row + r) * kVectors + v) * kVectorBytes, tile[r][v]);
        }
      }
    } else {
      output->Write(tile, panel.pixel + row, kRows, panel.column, panel.columns);
    }
  }
  ahead = next;
}

template <class Math, int kVectors, int kRows = TileRows(kVectors), class Output>
TERCEL_INLINE void MultiplyTilesOfHeight(Int height, const Panel& panel, const Output* output, Int row,
                                         Int tiles, uintptr_t& ahead, Int step) {
  if (height == kRows) return MultiplyTiles<Math, kVectors, kRows>(panel, output, row, tiles, ahead, step);
  if constexpr (kRows > 1) {
    MultiplyTilesOfHeight<Math, kVectors, kRows - 1>(height, panel, output, row, tiles, ahead, step);
  }
}

template <class Math, int kVectors = kPanelVectors, class Output>
TERCEL_INLINE void MultiplyPanelWith(const Panel& panel, const Output* output) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyPanelWith<Math, kVectors - 1>(panel, output);
  }
  constexpr uint32_t kRowBytes = kVectors * Math::kWeightBytes;
  // Tiles of even height: one short tile at the end would wait on its own sums.
  const uint32_t rows = panel.row_count, tiles = DivideUp(rows, TileRows(kVectors));
  const Int height = rows / tiles, taller = rows % tiles;
  // Spread over all the tiles, so that memory works as long as the multipliers do.
  constexpr uint32_t kBytesPerPrefetch = kRowBytes > kCacheLineBytes ? kRowBytes : 2 * kRowBytes;
  const Int step = Min((kBytesPerPrefetch + tiles - 1) / tiles, 2 * kCacheLineBytes);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(panel.weights) + panel.depth * kRowBytes;
  if (taller) MultiplyTilesOfHeight<Math, kVectors>(height + 1, panel, output, 0, taller, ahead, step);
  MultiplyTilesOfHeight<Math, kVectors>(height, panel, output, taller * (height + 1), tiles - taller, ahead,
                                        step);
}

template <class Math, int kVectors = kRowPanelVectors>
TERCEL_INLINE void MultiplyRowWith(const Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyRowWith<Math, kVectors - 1>(panel);
  }
  using Sum = typename Math::Sum;
  // Weights are read once and in order, but the hardware's prefetcher stops at the end of each page.
  constexpr Int kRowBytes = kVectors * Math::kWeightBytes, kAheadBytes = 2048;
  Sum tile[1][kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) tile[0][v] = LoadAs<Sum>(panel.start + v * kVectorBytes);
  const char* const row[] = {panel.rows[0]};
  const char* weights = panel.weights;
  for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count; ++segment) {
    const Int end = segment->offset_bytes + segment->length * 4;
    for (Int offset = segment->offset_bytes; offset != end; offset += 4, weights += kRowBytes) {
      __builtin_prefetch(weights + kAheadBytes, 0, 2);
      AccumulateItem<Math>(tile, row, offset, weights);
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) StoreAs(panel.sums + v * kVectorBytes, tile[0][v]);
}

}  // namespace tercel::TERCEL_ISA
