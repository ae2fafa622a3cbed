// The matrix product under every convolution: some rows of input times one panel of packed weights.
#pragma once

#include "kernels/products/epilogue.h"

namespace tercel::TERCEL_ISA {

constexpr Int kCacheLineBytes = 64;
// Weights that are read once and in order are fetched this far ahead, since the hardware's prefetcher stops
// at the end of each page.
constexpr Int kAheadBytes = 2048;

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;
// Eight row pointers are as many as x86 has registers for. NEON holds a vector of input for each row too.
constexpr int TileRows(int vectors) {
  if (kIsNeon && kRegisters == 16) return 4;
  if (kIsNeon && vectors == 3) return 7;
  return vectors == kPanelVectors ? 6 : 8;
}

// A row of input is a list of runs of 4-byte items, each at an offset from the row's pointer.
TERCEL_ARGS(Segment, { Int offset_bytes, length; });

// For weights that are stored in fewer bits than are multiplied. See unpacking.h.
struct NarrowWeights {
  char* room;           // for one block of the panel, unpacked
  const float* scales;  // [panel][group of the depth][vectors][kLanes], where the sums cannot be scaled later
  Int groups, group_items;
  Int first_item;    // of this block, in the whole depth
  const char* next;  // if not null, what to prefetch, of which there are 2^shift times fewer bytes
  int shift;
};

// Weights are [depth][vectors][kLanes] 4-byte items, with as many vectors as `columns` needs.
struct Panel {
  const char* const* rows;
  Int row_count;
  const Segment* segments;
  Int segment_count, depth;
  const char* weights;
  Int columns;
  const char* start;  // what the sums start from: a bias, with a stride of 0, or earlier sums
  Int start_stride_bytes;
  char* sums;  // if not null, the sums go here, densely, and not to the output
  Int pixel, column;
  // For products of bytes: if not null, a vector for each row to take from its sums.
  const char* row_terms = nullptr;
  NarrowWeights narrow{};
  bool has_vnni = false;
};

TERCEL_INLINE Int PanelRowBytes(Int columns) { return DivideUp(columns, kLanes) * kVectorBytes; }

// Also prefetches as many weights again, from where the panel's own end.
// The output may be null if the panel has a place for its sums.
void MultiplyPanel(const Panel& panel, const FloatOutput* output);
// An item is a pair of int16 values, and the sums are int32. They wrap.
void MultiplyPanel(const Panel& panel, const QuantizedOutput* output);
void MultiplyFusedPanel(const Panel& panel, const QuantizedOutput* output);  // what that does with VNNI

// The same, with weights that are pairs of int8. It suits a few rows, and needs a place for its sums.
constexpr int kFewRows = 4;
void MultiplyNarrowPanel(const Panel& panel);

// A product of one row has registers to spare, and needs more sums in flight. Its panels are this wide, and
// it must have a place for its sums. Integer weights are pairs of int8, since their traffic sets the speed.
constexpr int kRowPanelVectors = 8;
void MultiplyRow(const Panel& panel, F32 kind_of_sum);
void MultiplyRow(const Panel& panel, I32 kind_of_sum);

}  // namespace tercel::TERCEL_ISA
