// Convolution as a matrix product of pixels by filters. A plain product is a convolution one pixel wide.
#pragma once

#include "kernels/bytes.h"
#include "kernels/panel.h"

namespace tercel::TERCEL_ISA {

// One image of the batch with one group of filters. Offsets count elements, but bytes in the weights.
TERCEL_ARGS(GemmMatrix,
            { Int in_offset, weights_offset, bias_offset, sums_offset, first_pixel, first_column; });

// A task is a band of output rows of one matrix, times some panels.
//
// If `staged_width` is set, the band's input is first copied to scratch as dense, padded rows of that many
// pixels. The segments are taken `block_segments` at a time, so that a block of weights stays in cache.
// Scratch holds the row pointers and room for eight more, the sums between blocks, the panel's row terms, and
// the staged rows.
TERCEL_ARGS(GemmArgs, {
  Ref in, weights, zero_point_weights, bias, epilogue, matrices, segments;
  Int segment_count, block_segments, depth;
  Int height, width, channels, in_stride, zero_point;
  Int stride_y, stride_x, span_y, pad_top, pad_left, staged_width;
  Int out_height, out_width, first_row, band_rows, bands;
  Int filters, panel_columns, task_columns, column_tasks;
  Int sums_offset, terms_offset, staged_offset;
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
  // Of the weights for one 4-byte item of input.
  static TERCEL_INLINE Int WeightBytes(Int columns) { return DivideUp(columns, kLanes) * kLanes * kBytes; }
  static TERCEL_INLINE void BeginBand(const GemmArgs&, const Task&, Panel&) {}
};

// Takes kVectors at a time while it can, from column `first` of the panel on.
template <class Sum, int kVectors = kPanelVectors, class Output>
TERCEL_INLINE void FinishSums(const Panel& panel, const Output& output, Int first = 0) {
  const Int row_bytes = PanelRowBytes(panel.columns);
  for (; panel.columns - first > (kVectors - 1) * kLanes; first += kVectors * kLanes) {
    const Int columns = Min(panel.columns - first, kVectors * kLanes);
    const char* sums = panel.sums + first * 4;
    for (Int r = 0; r < panel.row_count; ++r, sums += row_bytes) {
      Sum row[1][kVectors];
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) row[0][v] = LoadAs<Sum>(sums + v * kVectorBytes);
      output.Write(row, panel.pixel + r, 1, panel.column + first, columns);
    }
  }
  if constexpr (kVectors > 1) FinishSums<Sum, 1>(panel, output, first);
}

template <class Input>
void StageRows(const GemmArgs& args, const typename Input::Item* image, Int top, Int rows,
               typename Input::Staged* to, I32 padding) {
  const Int channels = args.channels, row_items = args.staged_width * channels;
  const Int left = Min(args.pad_left, args.staged_width), pixels = Min(args.width, args.staged_width - left);
  if (args.in_stride == channels && pixels == args.width && pixels == args.staged_width && top >= 0 &&
      top + rows <= args.height) {
    return Input::Convert(args, to, image + top * row_items, rows * row_items);
  }
  for (Int y = top; y < top + rows; ++y, to += row_items) {
    if (y < 0 || y >= args.height) {
      Pad(to, row_items, padding);
      continue;
    }
    const auto* from = image + y * args.width * args.in_stride;
    Pad(to, left * channels, padding);
    if (args.in_stride == channels) {
      Input::Convert(args, to + left * channels, from, pixels * channels);
    } else {
      for (Int x = 0; x < pixels; ++x)
        Input::Convert(args, to + (left + x) * channels, from + x * args.in_stride, channels);
    }
    Pad(to + (left + pixels) * channels, row_items - (left + pixels) * channels, padding);
  }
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

// Fills the scratch with a pointer to the first input of each output pixel in the band.
template <class Input>
const char* const* PointAtBand(const GemmArgs& args, const Task& task, const GemmMatrix& matrix, Int y,
                               Int rows) {
  const auto* image = task.At<const typename Input::Item>(args.in) + matrix.in_offset;
  Int pixel_bytes = args.in_stride * sizeof *image, row_bytes = args.width * pixel_bytes;
  const char* first = reinterpret_cast<const char*>(image);
  if (args.staged_width) {
    auto* staged = reinterpret_cast<typename Input::Staged*>(task.scratch + args.staged_offset);
    StageRows<Input>(args, image, y * args.stride_y - args.pad_top, (rows - 1) * args.stride_y + args.span_y,
                     staged, Input::Padding(args, task, matrix));
    pixel_bytes = args.channels * sizeof *staged, row_bytes = args.staged_width * pixel_bytes;
    first = reinterpret_cast<const char*>(staged);
  } else {
    first += y * args.stride_y * row_bytes;
  }
  const Int x_step = args.stride_x * pixel_bytes, y_step = args.stride_y * row_bytes, width = args.out_width;
  auto* pointers = reinterpret_cast<const char**>(task.scratch);
  if (width == 1) {
    PointAtLine(pointers, first, y_step, rows);
  } else {
    for (Int row = 0; row < rows; ++row)
      PointAtLine(pointers + row * width, first + row * y_step, x_step, width);
  }
  return pointers;
}

template <class Input, class Product>
void Gemm(const GemmArgs& args, const Task& task) {
  const uint32_t index = task.index, column_tasks = args.column_tasks, bands = args.bands;
  const Int first_column = index % column_tasks * args.task_columns;
  const Int end_column = Min(first_column + args.task_columns, args.filters);
  const Int y = args.first_row + index / column_tasks % bands * args.band_rows,
            rows = Min(args.band_rows, args.out_height - y);
  const GemmMatrix& matrix = task.At<const GemmMatrix>(args.matrices)[index / column_tasks / bands];
  typename Product::Output output(*task.At<const Epilogue>(args.epilogue), task);
  if constexpr (__is_same(typename Product::Output, DequantizedOutput))
    output.first_weight_sum = matrix.sums_offset;
  const Segment* segments = task.At<const Segment>(args.segments);
  char* const sums = task.scratch + args.sums_offset;

  Panel panel;
  panel.rows = PointAtBand<Input>(args, task, matrix, y, rows);
  panel.row_count = rows * args.out_width;
  panel.pixel = matrix.first_pixel + y * args.out_width;
  panel.weights = task.At<const char>(args.weights) + matrix.weights_offset +
                  args.depth * Product::WeightBytes(first_column);
  Product::BeginBand(args, task, panel);
  for (Int column = first_column; column < end_column; column += args.panel_columns) {
    panel.column = matrix.first_column + column;
    panel.columns = Min(args.panel_columns, end_column - column);
    panel.start = task.At<const char>(args.bias) + (matrix.bias_offset + column) * 4;
    panel.start_stride_bytes = 0;
    for (Int first = 0; first < args.segment_count; first += args.block_segments) {
      panel.segments = segments + first;
      panel.segment_count = Min(args.block_segments, args.segment_count - first);
      panel.depth = 0;
      for (Int i = 0; i < panel.segment_count; ++i) panel.depth += panel.segments[i].length;
      const bool is_last = first + args.block_segments >= args.segment_count;
      panel.sums = is_last && Product::kWritesOutput ? nullptr : sums;
      Product::Multiply(panel, output);
      panel.start = sums;
      panel.start_stride_bytes = PanelRowBytes(panel.columns);
      panel.weights += panel.depth * Product::WeightBytes(panel.columns);
    }
    if constexpr (!Product::kWritesOutput) FinishSums<typename Product::Sum>(panel, output);
  }
  output.RunStages(panel.pixel, panel.row_count, matrix.first_column + first_column,
                   end_column - first_column);
}

template <class Input, class Product>
constexpr Kernel GemmKernel(const char* name, Int depth, Int rows = TileRows(kPanelVectors),
                            Int vectors = kPanelVectors) {
  return {name, Entry<GemmArgs, Gemm<Input, Product>>, kGemmArgsLayout, rows, vectors * kLanes, depth};
}

}  // namespace tercel::TERCEL_ISA
