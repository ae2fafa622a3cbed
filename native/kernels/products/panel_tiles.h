// The register tiles of a panel product, for any arithmetic.
//
// `Math` derives from ItemMath, and adds Accumulate(sums of one row, pointer to an input item, weight
// vectors). For NEON it also has AccumulateLane<lane, column of the tile>(tile, weights, a vector of items
// for each row).
#pragma once

#include "kernels/products/panel.h"

namespace tercel::TERCEL_ISA {

template <class Math, int kRows, int kVectors>
TERCEL_INLINE void AccumulateItem(typename Math::Sum (&tile)[kRows][kVectors],
                                  const char* const (&rows)[kRows], intptr_t offset, const char* weights) {
  typename Math::Sum vectors[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
    vectors[v] = Math::LoadWeights(weights + v * Math::kWeightBytes);
  }
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) Math::Accumulate(tile[r], rows[r] + offset, vectors);
}

// Fetches the weights that come next, a step at a time.
struct Prefetcher {
  TERCEL_INLINE void Advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    next += step;
  }
  uintptr_t next, step;
};

// Left to itself, clang gives each row a pointer of its own to advance, and runs out of registers.
TERCEL_INLINE void ShareBetweenRows([[maybe_unused]] intptr_t& offset) {
#ifdef __clang__
  asm("" : "+r"(offset));
#endif
}

#ifdef TERCEL_ISA_NEON
// The first kItems of one vector of each row. Weights are loaded a turn before they are needed.
template <class Math, int kItems, int kTurn = 0, class Sum, int kRows, int kVectors>
TERCEL_INLINE void AccumulateLanes(Sum (&tile)[kRows][kVectors], const Sum (&inputs)[kRows],
                                   const char* weights, Sum current) {
  if constexpr (kTurn + 1 < kItems * kVectors) {
    const Sum following = LoadInOrder<Sum>(weights + (kTurn + 1) * kVectorBytes);
    Math::template AccumulateLane<kTurn / kVectors, kTurn % kVectors>(tile, current, inputs);
    AccumulateLanes<Math, kItems, kTurn + 1>(tile, inputs, weights, following);
  } else {
    Math::template AccumulateLane<kItems - 1, kVectors - 1>(tile, current, inputs);
  }
}

// The bytes of weights that are multiplied for each prefetch.
constexpr int PrefetchInterval(int row_bytes) { return 4 * row_bytes; }

template <class Math, class Sum, int kRows, int kVectors>
TERCEL_INLINE void AccumulateSegment(Sum (&tile)[kRows][kVectors], const char* const (&rows)[kRows],
                                     intptr_t offset, intptr_t length, const char*& weights,
                                     Prefetcher& prefetcher) {
  constexpr int kRowBytes = kVectors * Math::kWeightBytes;
  for (const intptr_t end = offset + length / 4 * 16; offset != end; offset += 16, weights += 4 * kRowBytes) {
    ShareBetweenRows(offset);
    const Sum first = LoadInOrder<Sum>(weights);
    Sum inputs[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] = LoadInOrder<Sum>(rows[r] + offset);
    prefetcher.Advance();
    AccumulateLanes<Math, 4>(tile, inputs, weights, first);
  }
  for (const intptr_t end = offset + (length & 3) * 4; offset != end; offset += 4, weights += kRowBytes) {
    Sum inputs[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] = (Sum)SplatPair(rows[r] + offset);
    AccumulateLanes<Math, 1>(tile, inputs, weights, LoadInOrder<Sum>(weights));
  }
}
#else
constexpr int PrefetchInterval(int row_bytes) {
  return row_bytes > kCacheLineBytes ? row_bytes : 2 * row_bytes;
}

template <class Math, class Sum, int kRows, int kVectors>
TERCEL_INLINE void AccumulateSegment(Sum (&tile)[kRows][kVectors], const char* const (&rows)[kRows],
                                     intptr_t offset, intptr_t length, const char*& weights,
                                     Prefetcher& prefetcher) {
  constexpr int kRowBytes = kVectors * Math::kWeightBytes;
  const intptr_t end = offset + length * 4;
  if (length & 1) {
    AccumulateItem<Math>(tile, rows, offset, weights);
    offset += 4, weights += kRowBytes;
  }
  for (; offset != end; offset += 8, weights += 2 * kRowBytes) {
    ShareBetweenRows(offset);
    AccumulateItem<Math>(tile, rows, offset, weights);
    prefetcher.Advance();
    AccumulateItem<Math>(tile, rows, offset + 4, weights + kRowBytes);
    if constexpr (PrefetchInterval(kRowBytes) == kRowBytes) prefetcher.Advance();
  }
}
#endif

// What most arithmetics have in common: one vector of weights for each item and vector of sums.
template <class Math, class SumType>
struct ItemMath {
  using Sum = SumType;
  static constexpr int kWeightBytes = kVectorBytes;
  static constexpr bool kHasRowTerms = false;
  static constexpr int Rows(int vectors) { return TileRows(vectors); }
  static TERCEL_INLINE Sum LoadWeights(const char* from) { return LoadAs<Sum>(from); }

  template <int kRows, int kVectors>
  static TERCEL_INLINE void Sweep(const Panel& panel, const char* const (&rows)[kRows],
                                  Sum (&tile)[kRows][kVectors], Prefetcher& prefetcher) {
    const char* weights = panel.weights;
    for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count;
         ++segment) {
      AccumulateSegment<Math>(tile, rows, segment->offset_bytes, segment->length, weights, prefetcher);
    }
  }
};

// For integers, of which an item holds several. `kAdd` takes a sum, that item in every lane, and weights.
template <class Math, void kAdd(I32&, I32, I32)>
struct IntegerMath : ItemMath<Math, I32> {
  template <int kVectors>
  static TERCEL_INLINE void Accumulate(I32 (&sums)[kVectors], const char* item,
                                       const I32 (&weights)[kVectors]) {
    const I32 values = SplatPair(item);
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) kAdd(sums[v], values, weights[v]);
  }
};

// Does `tiles` tiles from row `row` on.
template <class Math, int kVectors, int kRows, class Output>
__attribute__((noinline)) void MultiplyTiles(const Panel& panel, const Output* output, Int row, Int tiles,
                                             Prefetcher& shared) {
  using Sum = typename Math::Sum;
  Prefetcher prefetcher = shared;
  for (; tiles > 0; --tiles, row += kRows) {
    Sum tile[kRows][kVectors];
    const char* rows[kRows];
    const char* start = panel.start + row * panel.start_stride_bytes;
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, start += panel.start_stride_bytes) {
      rows[r] = panel.rows[row + r];
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = LoadAs<Sum>(start + v * kVectorBytes);
    }
    if constexpr (Math::kHasRowTerms) {
      if (const char* terms = panel.row_terms) {
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
          TERCEL_UNROLL for (Sum& sum : tile[r]) sum -= LoadAs<Sum>(terms + (row + r) * kVectorBytes);
        }
      }
    }
    Math::Sweep(panel, rows, tile, prefetcher);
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
  shared.next = prefetcher.next;
}

template <class Math, int kVectors, int kRows = Math::Rows(kVectors), class Output>
TERCEL_INLINE void MultiplyTilesOfHeight(Int height, const Panel& panel, const Output* output, Int row,
                                         Int tiles, Prefetcher& prefetcher) {
  if (height == kRows) return MultiplyTiles<Math, kVectors, kRows>(panel, output, row, tiles, prefetcher);
  if constexpr (kRows > 1) {
    MultiplyTilesOfHeight<Math, kVectors, kRows - 1>(height, panel, output, row, tiles, prefetcher);
  }
}

template <class Math, int kVectors = kPanelVectors, class Output>
TERCEL_INLINE void MultiplyPanelWith(const Panel& panel, const Output* output) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyPanelWith<Math, kVectors - 1>(panel, output);
  }
  constexpr uint32_t kRowBytes = kVectors * Math::kWeightBytes;
  // Tiles of even height: one short tile at the end would wait on its own sums.
  const uint32_t rows = panel.row_count, tiles = (rows - 1) / Math::Rows(kVectors) + 1;
  const Int height = rows / tiles, taller = rows % tiles;
  // Spread over all the tiles, so that memory works as long as the multipliers do.
  const uint32_t interval = PrefetchInterval(kRowBytes) >> panel.narrow.shift;
  Prefetcher prefetcher{panel.narrow.next
                            ? reinterpret_cast<uintptr_t>(panel.narrow.next)
                            : reinterpret_cast<uintptr_t>(panel.weights) + uintptr_t(panel.depth) * kRowBytes,
                        uintptr_t(Min((interval + tiles - 1) / tiles, 2 * kCacheLineBytes))};
  if (taller) MultiplyTilesOfHeight<Math, kVectors>(height + 1, panel, output, 0, taller, prefetcher);
  MultiplyTilesOfHeight<Math, kVectors>(height, panel, output, taller * (height + 1), tiles - taller,
                                        prefetcher);
}

// An x86 core draws more from memory if it reads at several places at once: on Zen 3, 27 GB/s and not 16.
constexpr int kStreams = kIsNeon ? 1 : 4;

template <class Math, int kVectors = kRowPanelVectors>
TERCEL_INLINE void MultiplyRowWith(const Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return MultiplyRowWith<Math, kVectors - 1>(panel);
  }
  using Sum = typename Math::Sum;
  constexpr Int kRowBytes = kVectors * Math::kWeightBytes;
  Sum tile[1][kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) tile[0][v] = LoadAs<Sum>(panel.start + v * kVectorBytes);
  const char* const row[] = {panel.rows[0]};
  const char* weights = panel.weights;
  for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count; ++segment) {
    const Int part = kStreams > 1 ? segment->length / kStreams : 0;
    Int offset = segment->offset_bytes;
    for (const Int end = offset + part * 4; offset != end; offset += 4, weights += kRowBytes) {
      TERCEL_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
        AccumulateItem<Math>(tile, row, offset + stream * part * 4, weights + stream * part * kRowBytes);
      }
    }
    offset += (kStreams - 1) * part * 4, weights += (kStreams - 1) * part * kRowBytes;
    for (const Int end = segment->offset_bytes + segment->length * 4; offset != end;
         offset += 4, weights += kRowBytes) {
      if (kStreams == 1) __builtin_prefetch(weights + kAheadBytes, 0, 2);
      AccumulateItem<Math>(tile, row, offset, weights);
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) StoreAs(panel.sums + v * kVectorBytes, tile[0][v]);
}

}  // namespace tercel::TERCEL_ISA
