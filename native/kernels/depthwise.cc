// Depthwise convolution with one filter for each channel. Taps that fall on padding are skipped.
//
// int8 values are multiplied as floats, which is exact while the sums stay under 2^24. A fused multiply-add
// on one value is as fast as a multiply and an add on a pair, and needs no interleaving.
#include "kernels/epilogue.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is a band of output rows of one image. Weights are [vector of channels][bias, then taps][kLanes].
TERCEL_ARGS(DepthwiseArgs, {
  Ref in, weights, epilogue;
  Int height, width, channels, in_stride, zero_point;
  Int size_y, size_x, stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
  Int out_height, out_width, band_rows, bands;
});

// Outputs along a row that are computed together, so that neighbours share their loads.
constexpr int kRun = 8;

template <class Item>
struct Run {
  const Item* image;
  I32 zero_point;
  Int offset;  // of the first tap of the first row in the image; it may lie to the left of the image
  Int rows, row_stride, pixel_stride;
  Int begin, end;  // the input columns, counted from the first tap, that are in the image
  const float* weights;
  Int first_tap, pixel, pixels;
};

enum Border { kNone, kColumns, kColumnsAndChannels };

template <Border kBorder>
TERCEL_INLINE F32 Read(const float* from, I32, Int lanes) {
  return kBorder == kColumnsAndChannels ? LoadFirst(from, lanes) : Load(from);
}

template <Border kBorder>
TERCEL_INLINE F32 Read(const int8_t* from, I32 zero_point, Int lanes) {
  return ToFloat((kBorder == kColumnsAndChannels ? LoadFirst(from, lanes) : Load(from)) - zero_point);
}

template <int kSize, int kStride, Border kBorder, class Item>
TERCEL_INLINE void AddRow(const DepthwiseArgs& args, const Run<Item>& run, Int offset, const float* weights,
                          Int lanes, F32 (&sums)[kRun][1]) {
  const Int begin = run.begin, end = run.end, pixel_stride = run.pixel_stride;
  if constexpr (kSize == 0) {
    for (Int tap = 0; tap < args.size_x; ++tap) {
      const F32 weight = Load(weights + tap * kLanes);
      Int x = tap * args.dilation_x;
      TERCEL_UNROLL for (int i = 0; i < kRun; ++i, x += args.stride_x) {
        if (kBorder != kNone && (x < begin || x >= end)) continue;
        sums[i][0] = MulAdd(Read<kBorder>(run.image + (offset + x * pixel_stride), run.zero_point, lanes),
                            weight, sums[i][0]);
      }
    }
  } else {
    F32 taps[kSize];
    TERCEL_UNROLL for (int tap = 0; tap < kSize; ++tap) taps[tap] = Load(weights + tap * kLanes);
    TERCEL_UNROLL for (int x = 0; x < (kRun - 1) * kStride + kSize; ++x, offset += pixel_stride) {
      asm("" : "+r"(offset));  // else the compiler keeps an offset for each column, on the stack
      if (kBorder != kNone && x >= end) break;
      if (kBorder != kNone && x < kSize && x < begin) continue;
      const F32 value = Read<kBorder>(run.image + offset, run.zero_point, lanes);
      TERCEL_UNROLL for (int i = 0; i < kRun; ++i) {
        const int tap = x - i * kStride;
        if (tap >= 0 && tap < kSize) AddProduct(sums[i][0], value, taps[tap]);
      }
    }
  }
}

template <int kSize, int kStride, Border kBorder, class Item, class Output>
void ComputeRun(const DepthwiseArgs& args, const Run<Item>& run, const Output& output, Int channel, Int end) {
  const Int vector_weights = 1 + args.size_y * args.size_x, row_weights = args.size_x * kLanes;
  for (; channel < end; channel += kLanes) {
    const Int lanes = kBorder == kColumnsAndChannels ? end - channel : kLanes;
    const float* weights = run.weights + channel * vector_weights;
    F32 sums[kRun][1];
    TERCEL_UNROLL for (auto& sum : sums) sum[0] = Load(weights);
    weights += (1 + run.first_tap) * kLanes;
    for (Int row = 0; row < run.rows; ++row, weights += row_weights) {
      AddRow<kSize, kStride, kBorder>(args, run, run.offset + row * run.row_stride + channel, weights, lanes,
                                      sums);
    }
    output.Write(sums, run.pixel, kBorder == kNone ? kRun : run.pixels, channel, lanes);
  }
}

// kSize and kStride are those along a row. A size of 0 takes any size, stride and dilation; the others need
// less padding on the left than their size.
template <class Item, class Output, int kSize, int kStride>
void Depthwise(const DepthwiseArgs& args, const Task& task) {
  const Int image = task.index / args.bands, first_y = task.index % args.bands * args.band_rows;
  const Int end_y = Min(first_y + args.band_rows, args.out_height);
  const Int whole = args.channels / kLanes * kLanes;
  const Int span = (kRun - 1) * args.stride_x + (args.size_x - 1) * args.dilation_x + 1;
  const Output output(*task.At<const Epilogue>(args.epilogue), task);
  Run<Item> run;
  run.zero_point = Splat(int32_t(args.zero_point));
  run.image = task.At<const Item>(args.in) + image * args.height * args.width * args.in_stride;
  run.pixel_stride = args.in_stride;
  run.row_stride = args.dilation_y * args.width * run.pixel_stride;
  run.weights = task.At<const float>(args.weights);
  for (Int y = first_y; y < end_y; ++y) {
    Int top = y * args.stride_y - args.pad_top, skipped = 0;
    for (; top < 0; top += args.dilation_y) ++skipped;
    run.rows = args.size_y - skipped;
    while (run.rows > 0 && top + (run.rows - 1) * args.dilation_y >= args.height) --run.rows;
    run.first_tap = skipped * args.size_x;
    const Int row_pixel = (image * args.out_height + y) * args.out_width;
    for (Int x = 0; x < args.out_width; x += kRun) {
      const Int left = x * args.stride_x - args.pad_left;
      run.offset = (top * args.width + left) * run.pixel_stride;
      run.begin = -left, run.end = args.width - left;
      run.pixel = row_pixel + x, run.pixels = args.out_width - x;
      if (left >= 0 && span <= run.end && run.pixels >= kRun) {
        ComputeRun<kSize, kStride, kNone>(args, run, output, 0, whole);
      } else {
        ComputeRun<kSize, kStride, kColumns>(args, run, output, 0, whole);
      }
      if (whole < args.channels) {
        ComputeRun<kSize, kStride, kColumnsAndChannels>(args, run, output, whole, args.channels);
      }
    }
    output.RunStages(row_pixel, args.out_width, 0, args.channels);
  }
}

template <class Item, class Output, int kSize, int kStride>
constexpr Kernel Variant(const char* name) {
  return {name, Entry<DepthwiseArgs, Depthwise<Item, Output, kSize, kStride>>, kDepthwiseArgsLayout, kRun,
          kLanes};
}

constexpr Kernel kKernels[] = {
    Variant<float, FloatOutput, 0, 0>("depthwise_float32"),
    Variant<float, FloatOutput, 3, 1>("depthwise_3s1_float32"),
    Variant<float, FloatOutput, 3, 2>("depthwise_3s2_float32"),
    Variant<float, FloatOutput, 5, 1>("depthwise_5s1_float32"),
    Variant<float, FloatOutput, 5, 2>("depthwise_5s2_float32"),
    Variant<int8_t, QuantizedOutput, 0, 0>("depthwise_int8"),
    Variant<int8_t, QuantizedOutput, 3, 1>("depthwise_3s1_int8"),
    Variant<int8_t, QuantizedOutput, 3, 2>("depthwise_3s2_int8"),
    Variant<int8_t, QuantizedOutput, 5, 1>("depthwise_5s1_int8"),
    Variant<int8_t, QuantizedOutput, 5, 2>("depthwise_5s2_int8"),
};

}  // namespace

extern const KernelList kDepthwiseKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
