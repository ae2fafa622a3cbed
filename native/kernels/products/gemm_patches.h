// A product whose task is a rectangle of the output. It serves where a band of whole rows would need far more
// input than it multiplies, as with a wide dilation, or more than the cache holds, as with a very long row.
#pragma once

#include "kernels/products/gemm_parts.h"

namespace tercel::TERCEL_ISA {

// Along one axis: outputs that multiply the same taps, cut into patches of `length`. The other taps fall on
// padding. A product of bytes then starts from other sums, which lie at these offsets from the matrix's.
TERCEL_ARGS(PatchZone, { Int first, end, length, patches, first_tap, end_tap, bias_offset, sums_offset; });

// There is one for y and one for x. In staged input the taps lie `staged_dilation` apart, which leaves out
// whatever lies between the inputs of one tap and those of the next.
TERCEL_ARGS(PatchAxis, {
  Ref zones;
  Int patches, size, dilation, staged_dilation;
});

// A patch along one axis.
struct PatchSide {
  TERCEL_INLINE PatchSide(const Task& task, const PatchAxis& of, Int number, Int stride, Int padding)
      : axis(of), zone(task.At<const PatchZone>(of.zones)) {
    for (; number >= zone->patches; ++zone) number -= zone->patches;
    first = zone->first + number * zone->length;
    outputs = Min(zone->length, zone->end - first);
    origin = first * stride - padding;
    tap_inputs = (outputs - 1) * stride + 1;
  }

  TERCEL_INLINE Int taps() const { return zone->end_tap - zone->first_tap; }

  // Calls stage(place in the image, place in the scratch, length) for each stretch of input, in order.
  template <class Function>
  TERCEL_INLINE void ForEachStretch(Function stage) const {
    const Int together = axis.staged_dilation == axis.dilation ? taps() : 1;
    for (Int tap = zone->first_tap; tap < zone->end_tap; tap += together) {
      stage(origin + tap * axis.dilation, tap * axis.staged_dilation,
            (together - 1) * axis.dilation + tap_inputs);
    }
  }

  const PatchAxis& axis;
  const PatchZone* zone;
  Int first, outputs;
  Int origin, tap_inputs;  // where the first window begins, and how many inputs one tap passes over
};

template <class Input>
void StageStretch(const GemmArgs& args, const typename Input::Item* image, Int y, Int x, Int length,
                  typename Input::Staged* to, I32 padding) {
  const Int channels = args.channels, before = Min(Max(-x, 0), length);
  const Int pixels = Min(x + length, args.width) - Max(x, 0);
  if (y < 0 || y >= args.height || pixels <= 0) return Pad(to, length * channels, padding);
  const auto* from = image + (y * args.width + Max(x, 0)) * args.in_stride;
  Pad(to, before * channels, padding);
  to += before * channels;
  if (args.in_stride == channels) {
    Input::Convert(args, to, from, pixels * channels);
  } else {
    for (Int i = 0; i < pixels; ++i)
      Input::Convert(args, to + i * channels, from + i * args.in_stride, channels);
  }
  Pad(to + pixels * channels, (length - before - pixels) * channels, padding);
}

// Fills the scratch with a pointer to the first tap of each output, which may lie outside the image.
template <class Input>
const char* const* PointAtPatch(const GemmArgs& args, const Task& task, const GemmMatrix& matrix,
                                const PatchSide& y, const PatchSide& x) {
  const auto* image = task.At<const typename Input::Item>(args.in) + matrix.in_offset;
  Int pixel_bytes = args.in_stride * sizeof *image, row_bytes = args.width * pixel_bytes;
  uintptr_t first = reinterpret_cast<uintptr_t>(image) + y.origin * row_bytes + x.origin * pixel_bytes;
  if (args.staged_width) {
    auto* staged = reinterpret_cast<typename Input::Staged*>(task.scratch + args.staged_offset);
    const I32 padding = Input::Padding(args, task, matrix);
    y.ForEachStretch([&](Int top, Int staged_top, Int rows) {
      for (Int row = 0; row < rows; ++row) {
        x.ForEachStretch([&](Int left, Int staged_left, Int length) {
          auto* to = staged + ((staged_top + row) * args.staged_width + staged_left) * args.channels;
          StageStretch<Input>(args, image, top + row, left, length, to, padding);
        });
      }
    });
    pixel_bytes = args.channels * sizeof *staged, row_bytes = args.staged_width * pixel_bytes;
    first = reinterpret_cast<uintptr_t>(staged);
  }
  auto* pointers = reinterpret_cast<const char**>(task.scratch);
  for (Int row = 0; row < y.outputs; ++row, first += args.stride_y * row_bytes) {
    PointAtLine(pointers + row * x.outputs, reinterpret_cast<const char*>(first), args.stride_x * pixel_bytes,
                x.outputs);
  }
  return pointers;
}

// The segments of a patch's taps: `count` ranges of `length`, which begin `step` apart.
struct SegmentRanges {
  TERCEL_INLINE SegmentRanges(Int segments, const PatchSide& y, const PatchSide& x) : length(segments) {
    if (y.taps() == 0 || x.taps() == 0) {
      length = 0;
    } else if (x.taps() < x.axis.size) {
      step = segments / y.axis.size, count = y.taps(), length = x.taps() * step / x.axis.size;
      first = y.zone->first_tap * step + x.zone->first_tap * step / x.axis.size;
    } else if (y.taps() < y.axis.size) {
      first = y.zone->first_tap * segments / y.axis.size, length = y.taps() * segments / y.axis.size;
    }
  }

  Int first = 0, length, step = 0, count = 1;
};

template <class Input, class Product>
__attribute__((noinline)) void GemmPatch(const GemmArgs& args, const Task& task) {
  const uint32_t index = task.index, column_tasks = args.column_tasks, patches = args.bands;
  const Int first_column = index % column_tasks * args.task_columns;
  const Int end_column = Min(first_column + args.task_columns, args.filters);
  const PatchAxis* axes = task.At<const PatchAxis>(args.patch_axes);
  const uint32_t patch = index / column_tasks % patches, across = axes[1].patches;
  const PatchSide y(task, axes[0], patch / across, args.stride_y, args.pad_top);
  const PatchSide x(task, axes[1], patch % across, args.stride_x, args.pad_left);
  const GemmMatrix matrix = MatrixAt(args, task, index / column_tasks / patches);
  typename Product::Output output(*task.At<const Epilogue>(args.epilogue), task);
  if constexpr (__is_same(typename Product::Output, DequantizedOutput))
    output.first_weight_sum = matrix.sums_offset + y.zone->sums_offset + x.zone->sums_offset;
  const Int bias_offset = matrix.bias_offset + y.zone->bias_offset + x.zone->bias_offset;
  const SegmentRanges ranges(args.segment_count, y, x);
  char* const sums = task.scratch + args.sums_offset;
  // A line is a part of the patch whose pixels are consecutive in the output.
  const Int lines = x.outputs == args.out_width ? 1 : y.outputs;
  const bool is_direct = Product::kWritesOutput && lines == 1;

  Panel panel;
  panel.has_vnni = args.has_vnni;
  panel.rows = PointAtPatch<Input>(args, task, matrix, y, x);
  panel.row_count = y.outputs * x.outputs;
  panel.pixel = matrix.first_pixel + y.first * args.out_width + x.first;
  const Int line_pixels = panel.row_count / lines;
  Product::BeginBand(args, task, panel);
  for (Int column = first_column; column < end_column; column += args.panel_columns) {
    panel.column = matrix.first_column + column;
    panel.columns = Min(args.panel_columns, end_column - column);
    panel.start = task.At<const char>(args.bias) + (bias_offset + column) * 4;
    panel.start_stride_bytes = 0;
    const char* weights =
        task.At<const char>(args.weights) + matrix.weights_offset + args.depth * Product::WeightBytes(column);
    for (Int range = 0, first = ranges.first; range < ranges.count; ++range, first += ranges.step) {
      panel.weights = weights + args.depth * first / args.segment_count * Product::WeightBytes(panel.columns);
      MultiplyBlocks<Product>(args, task, panel, output, first, first + ranges.length,
                              is_direct && range + 1 == ranges.count ? nullptr : sums);
    }
    if (is_direct) continue;
    Panel line = panel;
    line.row_count = line_pixels;
    for (Int i = 0; i < lines; ++i) {
      FinishSums<typename Product::Sum>(line, output);
      line.pixel += args.out_width, line.sums += line_pixels * PanelRowBytes(panel.columns);
    }
  }
  for (Int i = 0; i < lines; ++i) {
    output.RunStages(panel.pixel + i * args.out_width, line_pixels, matrix.first_column + first_column,
                     end_column - first_column);
  }
}

}  // namespace tercel::TERCEL_ISA
