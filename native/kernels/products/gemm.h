// Convolution as a matrix product of pixels by filters. A plain product is a convolution one pixel wide.
#pragma once

#include "kernels/products/gemm_patches.h"

namespace tercel::TERCEL_ISA {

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
  if constexpr (Product::kTakesPatches) {
    if (args.patch_axes.bits) return GemmPatch<Input, Product>(args, task);
  }
  const uint32_t index = task.index, column_tasks = args.column_tasks, bands = args.bands;
  const Int first_column = index % column_tasks * args.task_columns;
  const Int end_column = Min(first_column + args.task_columns, args.filters);
  const Int y = args.first_row + index / column_tasks % bands * args.band_rows,
            rows = Min(args.band_rows, args.out_height - y);
  const GemmMatrix matrix = MatrixAt(args, task, index / column_tasks / bands);
  typename Product::Output output(*task.At<const Epilogue>(args.epilogue), task);
  if constexpr (__is_same(typename Product::Output, DequantizedOutput))
    output.first_weight_sum = matrix.sums_offset;

  Panel panel;
  panel.has_vnni = args.has_vnni;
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
    MultiplyBlocks<Product>(args, task, panel, output, 0, args.segment_count,
                            Product::kWritesOutput ? nullptr : task.scratch + args.sums_offset);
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
