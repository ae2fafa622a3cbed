// Depthwise convolution with a 3x3 window and a stride of 1, swept down strips of a few columns.
//
// The sums of every output row that an input row belongs to stay in registers, so each input is loaded and
// converted once. Going along rows loads it once for each row of the window, and from L2 that sets the speed.
#include "kernels/layers/depthwise.h"

namespace tercel::TERCEL_ISA {
namespace {

// With a dilation, the pixels of a strip and its rows lie that far apart. All the steps below count in those.
template <class Item>
struct Strip {
  const Item* image;
  const char* weights;
  int32_t zero_point;
  intptr_t offset;  // of the first window's first tap, which may lie outside the image
  intptr_t row_stride, pixel_stride;
  intptr_t first_row, end_row, first_column, end_column;  // the inputs, from that tap on, that the image has
  intptr_t rows, pixels;                                  // of output
  intptr_t out_pixel, out_row_stride;
};

constexpr int kSize = 3;

// In a whole strip, only the outermost inputs may be padding.
enum Extent { kWhole, kSomeColumns, kSomeChannels };

template <class Taps, int kWidth>
struct Strips {
  using Item = typename Taps::Item;
  using Value = typename Taps::Value;
  using Sum = typename Taps::Sum;
  using Output = typename Taps::Output;
  static constexpr int kVectors = Taps::kVectors, kChannels = kVectors * kLanes;
  static constexpr int kInputs = kWidth + kSize - 1;
  using Inputs = Value[kInputs];
  using Sums = Sum[kWidth][kVectors];

  template <Extent kExtent>
  static TERCEL_INLINE void ReadRow(const Strip<Item>& strip, intptr_t row, intptr_t channel, Int count,
                                    Inputs& values) {
    if (__builtin_expect(row < strip.first_row || row >= strip.end_row, false)) {
      TERCEL_UNROLL for (Value& value : values) value = Value{};
      return;
    }
    const intptr_t first = strip.first_column, stride = strip.pixel_stride * sizeof(Item);
    const int32_t zero_point = strip.zero_point;
    intptr_t end = strip.end_column;
    uintptr_t from =
        uintptr_t(strip.image) + (strip.offset + row * strip.row_stride + channel) * sizeof(Item);
    TERCEL_UNROLL for (int x = 0; x < kInputs; ++x, from += stride) {
      // Else the compiler keeps an address for each column, and copies the code for each number of them.
      asm("" : "+r"(from), "+r"(end));
      const bool inside = kExtent == kWhole ? (x > 0 || first == 0) && (x < kInputs - 1 || x < end)
                                            : (x >= kSize - 1 || x >= first) && x < end;
      const auto* pixel = reinterpret_cast<const Item*>(from);
      values[x] = Value{};
      if (__builtin_expect(inside, true))
        values[x] = Taps::template Read<kExtent != kSomeChannels>(pixel, zero_point, count);
    }
  }

  // Adds one row of the window.
  static TERCEL_INLINE void AddTaps(Sums& sums, const Inputs& values, const char* bias, int row) {
    asm("" : "+r"(bias));  // else the compiler loads all weights ahead, and spills them
    TERCEL_UNROLL for (int tap = 0; tap < kSize; ++tap) {
      const Value weight = LoadAs<Value>(bias + (kVectors + row * kSize + tap) * kVectorBytes);
      TERCEL_UNROLL for (int i = 0; i < kWidth; ++i) {
        if (row == 0 && tap == 0) {
          TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = LoadAs<Sum>(bias + v * kVectorBytes);
        }
        Taps::Add(sums[i], values[i + tap], weight);
      }
    }
  }

  // Reads the last input row of output row y. `sums` has its other rows, and `next` the first of row y + 1.
  // Then `sums` begins row y + 2.
  template <Extent kExtent>
  static TERCEL_INLINE void Turn(const Strip<Item>& strip, const Output& output, intptr_t y, intptr_t channel,
                                 Int count, const char* bias, Sums& sums, Sums& next) {
    Inputs values;
    ReadRow<kExtent>(strip, y + 2, channel, count, values);
    AddTaps(sums, values, bias, 2);
    output.Write(sums, strip.out_pixel + y * strip.out_row_stride, kExtent == kWhole ? kWidth : strip.pixels,
                 channel, count);
    if (y + 1 == strip.rows) return;
    AddTaps(next, values, bias, 1);
    AddTaps(sums, values, bias, 0);
  }

  template <Extent kExtent>
  static __attribute__((noinline)) void Sweep(const Strip<Item>& shared_strip, const Output& shared_output,
                                              intptr_t channel, intptr_t end) {
    const Strip<Item> strip = shared_strip;  // copies, which the stores cannot alias
    const Output output = shared_output;
    for (; channel < end; channel += kChannels) {
      const Int count = kExtent == kSomeChannels ? (end - channel) % kChannels : kChannels;
      const char* bias =
          strip.weights + uintptr_t(channel) / kChannels * (kVectors + kSize * kSize) * kVectorBytes;
      Inputs values;
      Sums even, odd;
      ReadRow<kExtent>(strip, 0, channel, count, values);
      AddTaps(even, values, bias, 0);
      ReadRow<kExtent>(strip, 1, channel, count, values);
      AddTaps(even, values, bias, 1);
      AddTaps(odd, values, bias, 0);
      for (intptr_t y = 0;;) {
        Turn<kExtent>(strip, output, y, channel, count, bias, even, odd);
        if (++y == strip.rows) break;
        Turn<kExtent>(strip, output, y, channel, count, bias, odd, even);
        if (++y == strip.rows) break;
      }
    }
  }

  // Returns the width.
  static TERCEL_INLINE Int SweepChannels(Strip<Item>& strip, const Output& output, Int channels) {
    const Int whole = channels - channels % kChannels;
    strip.pixels = Min(strip.pixels, kWidth);
    if (strip.pixels == kWidth && strip.first_column <= 1 && strip.end_column >= kInputs - 1) {
      Sweep<kWhole>(strip, output, 0, whole);
    } else {
      Sweep<kSomeColumns>(strip, output, 0, whole);
    }
    if (whole < channels) Sweep<kSomeChannels>(strip, output, whole, channels);
    return kWidth;
  }

  static TERCEL_INLINE Int StepsTo(Int distance, Int step) {
    return distance <= 0 ? 0 : step == 1 ? distance : uint32_t(distance + step - 1) / uint32_t(step);
  }

  // Output rows `y`, `y` + dilation... before `end_y`, and likewise the columns from `x` on.
  static TERCEL_INLINE void SweepGrid(const DepthwiseArgs& args, const Task& task, Int image, Int y,
                                      Int end_y, Int x) {
    const Int step = args.dilation_x, top = y - args.pad_top;
    const Int pixel = (image * args.out_height + y) * args.out_width + x;
    // Seen through this epilogue, the output has only the grid's pixels.
    Epilogue epilogue = *task.At<const Epilogue>(args.epilogue);
    epilogue.out.bits += pixel * epilogue.out_stride * sizeof(Item);
    epilogue.residual.bits += pixel * epilogue.residual_stride * sizeof(Item);
    epilogue.out_stride *= step, epilogue.residual_stride *= step;
    const Output output(epilogue, task);

    Strip<Item> strip;
    strip.image = task.At<const Item>(args.in) + image * args.height * args.width * args.in_stride;
    strip.weights = task.At<const char>(args.weights);
    strip.zero_point = args.zero_point;
    strip.pixel_stride = step * args.in_stride, strip.row_stride = args.width * strip.pixel_stride;
    strip.first_row = StepsTo(-top, step), strip.end_row = StepsTo(args.height - top, step);
    strip.rows = StepsTo(end_y - y, step), strip.out_row_stride = args.out_width;
    const Int pixels = StepsTo(args.out_width - x, step);
    // Some strips are a column narrower, if that leaves no column idle.
    const Int strips = DivideUp(pixels, kWidth), spare = strips * kWidth - pixels;
    const Int wide_end = spare <= strips ? (strips - spare) * kWidth : pixels;
    for (strip.out_pixel = 0; strip.out_pixel < pixels;) {
      const Int left = x + strip.out_pixel * step - args.pad_left;
      strip.offset = (top * args.width + left) * args.in_stride;
      strip.first_column = StepsTo(-left, step), strip.end_column = StepsTo(args.width - left, step);
      strip.pixels = pixels - strip.out_pixel;
      strip.out_pixel += strip.out_pixel < wide_end
                             ? SweepChannels(strip, output, args.channels)
                             : Strips<Taps, kWidth - 1>::SweepChannels(strip, output, args.channels);
    }
  }

  // Both axes have one dilation. There is less padding on the left than the window spans. Rows are whole.
  static void Run(const DepthwiseArgs& args, const Task& task) {
    const uint32_t index = task.index, bands = args.bands;
    const Int image = index / bands, y = args.first_row + index % bands * args.band_rows;
    const Int end_y = Min(y + args.band_rows, args.out_height), step = args.dilation_x;
    for (Int row = y; row < Min(y + step, end_y); ++row) {
      for (Int x = 0; x < Min(step, args.out_width); ++x) SweepGrid(args, task, image, row, end_y, x);
    }
    Output(*task.At<const Epilogue>(args.epilogue), task)
        .RunStages((image * args.out_height + y) * args.out_width, (end_y - y) * args.out_width, 0,
                   args.channels);
  }
};

template <class Taps>
constexpr Kernel Variant(const char* name) {
  constexpr int kWidth = kRegisters / 4 / Taps::kVectors;
  return {name, Entry<DepthwiseArgs, Strips<Taps, kWidth>::Run>, kDepthwiseArgsLayout, kWidth,
          Taps::kVectors * kLanes};
}

constexpr Kernel kKernels[] = {
    Variant<FloatTaps>("depthwise_strips_float32"),
    Variant<Int8Taps>("depthwise_strips_int8"),
};

}  // namespace

extern const KernelList kStripKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
