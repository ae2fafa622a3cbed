// What the two ways of cutting a product into tasks share: the bands of gemm.h and the patches of
// gemm_patches.h.
#pragma once

#include "kernels/common/bytes.h"
#include "kernels/products/panel.h"

namespace tercel::TERCEL_ISA {

// One image of the batch with one group of filters. Offsets count elements, but bytes in the weights.
// The matrices of a step lie on a grid, and each of its axes is a size and the step between two of these.
TERCEL_ARGS(GemmMatrix,
            { Int size, in_offset, weights_offset, bias_offset, sums_offset, first_pixel, first_column; });

// A task is a band of output rows of one matrix, times some panels.
//
// If `staged_width` is set, the band's input is first copied to scratch as dense, padded rows of that many
// pixels. The segments are taken `block_segments` at a time, so that a block of weights stays in cache.
// Scratch holds the row pointers and room for eight more, the sums between blocks, the panel's row terms, a
// block of unpacked weights, and the staged rows. If `patch_axes` is set, the `bands` of a matrix are patches
// instead.
TERCEL_ARGS(GemmArgs, {
  Ref in, weights, zero_point_weights, bias, epilogue, matrices, segments, patch_axes, weight_scales;
  Int segment_count, block_segments, depth;
  Int height, width, channels, in_stride, zero_point;
  Int stride_y, stride_x, span_y, pad_top, pad_left, staged_width;
  Int out_height, out_width, first_row, band_rows, bands;
  Int filters, panel_columns, task_columns, column_tasks;
  Int sums_offset, terms_offset, staged_offset, unpacked_offset, scale_groups, group_items, has_vnni;
});

// Staging runs forwards and may write a vector past what it is asked for.
template <class ItemType, class StagedType>
struct ZeroPaddedInput {
  using Item = ItemType;
  using Staged = StagedType;
  static TERCEL_INLINE I32 Padding(const GemmArgs&, const Task&, const GemmMatrix&) { return I32{}; }
};

template <class T>
struct PlainInput : ZeroPaddedInput<T, T> {
  static TERCEL_INLINE void Convert(const GemmArgs&, T* to, const T* from, Int count) {
    CopyBytes(to, from, count * sizeof(T));
  }
};

struct Int8Input : ZeroPaddedInput<int8_t, int16_t> {
  static TERCEL_INLINE void Convert(const GemmArgs& args, int16_t* to, const int8_t* from, Int count) {
    const int16_t zero_point = args.zero_point;
    Int i = 0;
#pragma GCC unroll 4
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) StoreAs(to + i, Widen(from + i) - zero_point);
    if (i < count) StoreAs(to + i, WidenFirst(from + i, count - i) - zero_point);
  }
};

template <class T>
TERCEL_INLINE void Pad(T* to, Int count, I32 padding) {
  for (Int i = 0; i <= count; i += kVectorBytes / sizeof(T)) {
    StoreAs(to + i, padding);
    asm("");  // else this becomes a call to memset
  }
}

// A Product multiplies a panel, either straight into the output or into the sums, which are then finished.
template <class OutputType, class SumType, bool kDirect, int kBytes = 4>
struct ProductOf {
  using Output = OutputType;
  using Sum = SumType;
  static constexpr bool kWritesOutput = kDirect;
  static constexpr bool kTakesPatches = true;  // not if it has no use for the sums
  // Of the weights for one 4-byte item of input.
  static TERCEL_INLINE Int WeightBytes(Int columns) { return DivideUp(columns, kLanes) * kLanes * kBytes; }
  static TERCEL_INLINE void BeginBand(const GemmArgs&, const Task&, Panel&) {}
};

template <class Output, class Sum>
struct Direct : ProductOf<Output, Sum, true> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output& output) {
    MultiplyPanel(panel, &output);
  }
};

template <class Output, void kMultiply(const Panel&, const QuantizedOutput*) = MultiplyPanel>
struct IntoSums : ProductOf<Output, I32, false> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output&) { kMultiply(panel, nullptr); }
};

template <class Output, class Sum, int kBytes>
struct OneRow : ProductOf<Output, Sum, false, kBytes> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output&) { MultiplyRow(panel, Sum{}); }
};

// Takes kVectors at a time while it can, from column `first` of the panel on.
template <class Sum, int kVectors = kPanelVectors, class Output>
TERCEL_INLINE void FinishSums(const Panel& panel, const Output& output, Int first = 0) {
  const Int row_bytes = PanelRowBytes(panel.columns);
  for (; panel.columns - first > (kVectors - 1) * kLanes; first += kVectors * kLanes) {
    const Int columns = Min(panel.columns - first, kVectors * kLanes);
    const char* sums = panel.sums + first * 4;
    Int row = 0;
    const auto finish = [&](auto& tile) __attribute__((always_inline)) {
      constexpr Int kRows = sizeof tile / sizeof tile[0];
      for (; row + kRows <= panel.row_count; row += kRows) {
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r, sums += row_bytes) {
          TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = LoadAs<Sum>(sums + v * kVectorBytes);
        }
        output.Write(tile, panel.pixel + row, kRows, panel.column + first, columns);
      }
    };
    [[maybe_unused]] Sum several[4][kVectors], one[1][kVectors];
    // This output has much to load, which the rows of a tile share.
    if constexpr (__is_same(Output, DequantizedOutput) && kVectors > 1) finish(several);
    finish(one);
  }
  if constexpr (kVectors > 1) FinishSums<Sum, 1>(panel, output, first);
}

// Writes whole vectors of pointers.
TERCEL_INLINE void PointAtLine(const char** to, const char* first, Int step, Int count) {
  using Addresses = uintptr_t __attribute__((vector_size(kVectorBytes)));
  constexpr int kCount = kVectorBytes / sizeof(uintptr_t);
  Addresses addresses{};
  TERCEL_UNROLL for (int i = 0; i < kCount; ++i) addresses[i] = i;
  addresses = addresses * uintptr_t(step) + reinterpret_cast<uintptr_t>(first);
  for (Int i = 0; i < count; i += kCount, addresses += uintptr_t(kCount * step)) StoreAs(to + i, addresses);
}

TERCEL_INLINE GemmMatrix MatrixAt(const GemmArgs& args, const Task& task, uint32_t number) {
  GemmMatrix matrix{};
  for (const GemmMatrix* axis = task.At<const GemmMatrix>(args.matrices); number; ++axis) {
    const uint32_t size = axis->size;
    const Int steps = number % size;
    number /= size;
    matrix.in_offset += steps * axis->in_offset, matrix.weights_offset += steps * axis->weights_offset;
    matrix.bias_offset += steps * axis->bias_offset, matrix.sums_offset += steps * axis->sums_offset;
    matrix.first_pixel += steps * axis->first_pixel, matrix.first_column += steps * axis->first_column;
  }
  return matrix;
}

// Adds the products of some segments to the panel's sums, and moves on its weights. The last block goes to
// `last_sums`, or to the output if that is null. There is a block even if there is no segment.
template <class Product>
TERCEL_INLINE void MultiplyBlocks(const GemmArgs& args, const Task& task, Panel& panel,
                                  const typename Product::Output& output, Int first, Int end,
                                  char* last_sums) {
  char* const sums = task.scratch + args.sums_offset;
  panel.narrow.first_item = 0;
  do {
    panel.segments = task.At<const Segment>(args.segments) + first;
    panel.segment_count = Min(args.block_segments, end - first);
    panel.depth = 0;
    for (Int i = 0; i < panel.segment_count; ++i) panel.depth += panel.segments[i].length;
    first += args.block_segments;
    panel.sums = first >= end ? last_sums : sums;
    Product::Multiply(panel, output);
    panel.narrow.first_item += panel.depth;
    panel.start = sums;
    panel.start_stride_bytes = PanelRowBytes(panel.columns);
    panel.weights += panel.depth * Product::WeightBytes(panel.columns);
  } while (first < end);
}

}  // namespace tercel::TERCEL_ISA
