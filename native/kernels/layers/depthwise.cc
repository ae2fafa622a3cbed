// Depthwise convolution with any window, a row at a time. Taps that fall on padding are skipped.
#include "kernels/layers/depthwise.h"

#include "kernels/products/int16_output.h"
#include "simd/words.h"

namespace tercel::TERCEL_ISA {
namespace {

// Outputs along a row that are computed together, so that neighbours share their loads.
constexpr int kFullRun = kIsNeon && kRegisters == 16 ? 4 : 8;

// The sums must fit 32 bits. int16 values have no zero point.
#ifdef TERCEL_ISA_NEON
struct Int16Taps : Int8Taps {
  using Item = int16_t;
  using Output = Int16Output;
  template <bool kWhole>
  static TERCEL_INLINE I16 Read(const int16_t* from, int32_t, Int count) {
    return kWhole ? LoadAs<I16>(from) : LoadFirstWords(from, count);
  }
};
#else
// Each weight is paired with a zero.
struct Int16Taps {
  using Item = int16_t;
  using Value = I32;
  using Sum = I32;
  using Output = Int16Output;
  static constexpr int kVectors = 1;
  template <bool kWhole>
  static TERCEL_INLINE I32 Read(const int16_t* from, int32_t, Int count) {
    return kWhole ? Load(from) : LoadFirst(from, count);
  }
  static TERCEL_INLINE void Add(I32 (&sums)[1], I32 value, I32 weight) {
    AddPairProducts(sums[0], value, weight);
  }
};
#endif

template <class Item>
struct Run {
  const Item* image;
  int32_t zero_point;
  intptr_t offset;  // of the first tap of the first row in the image; it may lie to the left of the image
  intptr_t rows, row_stride, pixel_stride;
  intptr_t begin, end;  // the input columns, counted from the first tap, that are in the image
  const char* weights;
  intptr_t first_tap, pixel, pixels;
};

enum Border { kNone, kColumns, kColumnsAndChannels };

template <class Taps, int kSize, int kStride, int kRun, Border kBorder>
TERCEL_INLINE void AddRow(const DepthwiseArgs& args, const Run<typename Taps::Item>& run, intptr_t offset,
                          const char* weights, Int count, typename Taps::Sum (&sums)[kRun][Taps::kVectors]) {
  using Value = typename Taps::Value;
  const intptr_t begin = run.begin, end = run.end, pixel_stride = run.pixel_stride;
  const auto read = [&](intptr_t at) __attribute__((always_inline)) {
    return Taps::template Read<kBorder != kColumnsAndChannels>(run.image + at, run.zero_point, count);
  };
  if constexpr (kSize == 0) {
    for (intptr_t tap = 0; tap < args.size_x; ++tap) {
      const Value weight = LoadAs<Value>(weights + tap * kVectorBytes);
      intptr_t x = tap * args.dilation_x;
      TERCEL_UNROLL for (int i = 0; i < kRun; ++i, x += args.stride_x) {
        if (kBorder == kNone || (x >= begin && x < end))
          Taps::Add(sums[i], read(offset + x * pixel_stride), weight);
      }
    }
  } else {
    Value taps[kSize];
    TERCEL_UNROLL for (int tap = 0; tap < kSize; ++tap) taps[tap] =
        LoadAs<Value>(weights + tap * kVectorBytes);
    TERCEL_UNROLL for (int x = 0; x < (kRun - 1) * kStride + kSize; ++x, offset += pixel_stride) {
      asm("" : "+r"(offset));  // else the compiler keeps an offset for each column, on the stack
      if (kBorder != kNone && x >= end) break;
      if (kBorder != kNone && x < kSize && x < begin) continue;
      const Value value = read(offset);
      TERCEL_UNROLL for (int i = 0; i < kRun; ++i) {
        const int tap = x - i * kStride;
        if (tap >= 0 && tap < kSize) Taps::Add(sums[i], value, taps[tap]);
      }
    }
  }
}

#ifdef __aarch64__
// Loads a vector of channels, of which bytes fill only the low half.
template <class Item>
TERCEL_INLINE I32 LoadChannels(const Item* row, intptr_t offset_bytes) {
  I32 value;
  if constexpr (sizeof(Item) == 1) {
    asm volatile("ldr %d0, [%1, %2]" : "=w"(value) : "r"(row), "r"(offset_bytes));
  } else {
    asm volatile("ldr %q0, [%1, %2]" : "=w"(value) : "r"(row), "r"(offset_bytes));
  }
  return value;
}

TERCEL_INLINE I16 WidenLess(I16 bytes, int8x8_t zero_point) {
  asm volatile("ssubl %0.8h, %0.8b, %1.8b" : "+w"(bytes) : "w"(zero_point));
  return bytes;
}

// For the in-order cores of 64-bit Arm, and a run that meets no padding. A row's values are all loaded before
// the first is needed, and no sum is added to twice in a row.
template <class Taps, int kSize, int kStride, int kRun>
TERCEL_INLINE void AddRowsInOrder(const Run<typename Taps::Item>& run, intptr_t channel, const char* weights,
                                  typename Taps::Sum (&sums)[kRun][Taps::kVectors]) {
  using Item = typename Taps::Item;
  using Value = typename Taps::Value;
  // As many outputs at a time as leave registers for their inputs.
  constexpr int kPart = kRun / (Taps::kVectors > 1 && kSize + kStride > 4 ? 2 : 1);
  constexpr int kInputs = (kPart - 1) * kStride + kSize;
  const intptr_t step = run.pixel_stride * sizeof(Item), row_stride = run.row_stride;
  [[maybe_unused]] const int8x8_t zero_point = vdup_n_s8(run.zero_point);
  const Item* row = run.image + run.offset + channel;
  for (intptr_t left = run.rows; left > 0; --left, row += row_stride, weights += kSize * kVectorBytes) {
    Value taps[kSize], values[kInputs];
    TERCEL_UNROLL for (int tap = 0; tap < kSize; ++tap) {
      taps[tap] = LoadInOrder<Value>(weights + tap * kVectorBytes);
    }
    TERCEL_UNROLL for (int first = 0; first < kRun; first += kPart) {
      const int kept = first ? kInputs - kPart * kStride : 0;
      TERCEL_UNROLL for (int x = 0; x < kInputs; ++x) {
        values[x] =
            x < kept ? values[x + kPart * kStride] : (Value)LoadChannels(row, (first * kStride + x) * step);
      }
      if constexpr (sizeof(Item) == 1) {
        TERCEL_UNROLL for (int x = kept; x < kInputs; ++x) values[x] = WidenLess((I16)values[x], zero_point);
      }
      TERCEL_UNROLL for (int tap = 0; tap < kSize; ++tap) {
        TERCEL_UNROLL for (int i = 0; i < kPart; ++i) {
          Taps::Add(sums[first + i], values[i * kStride + tap], taps[tap]);
        }
      }
    }
  }
}
#endif

template <class Taps, int kSize, int kStride, int kRun, Border kBorder>
__attribute__((noinline)) void ComputeRun(const DepthwiseArgs& args,
                                          const Run<typename Taps::Item>& shared_run,
                                          const typename Taps::Output& shared_output, intptr_t channel,
                                          intptr_t end) {
  const auto run = shared_run;  // copies, which the stores cannot alias
  const auto output = shared_output;
  using Sum = typename Taps::Sum;
  constexpr int kVectors = Taps::kVectors, kChannels = kVectors * kLanes;
  const intptr_t block_bytes = (kVectors + args.size_y * args.size_x) * kVectorBytes;
  const intptr_t row_bytes = args.size_x * kVectorBytes;
  for (; channel < end; channel += kChannels) {
    const Int count = kBorder == kColumnsAndChannels ? (end - channel) % kChannels : kChannels;
    const char* weights = run.weights + uintptr_t(channel) / kChannels * block_bytes;
    Sum sums[kRun][kVectors];
    TERCEL_UNROLL for (auto& sum : sums) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sum[v] = LoadAs<Sum>(weights + v * kVectorBytes);
    }
    weights += (kVectors + run.first_tap) * kVectorBytes;
    if constexpr (kIsNeon && kRegisters == 32 && kSize > 0 && kBorder == kNone) {
#ifdef __aarch64__
      AddRowsInOrder<Taps, kSize, kStride>(run, channel, weights, sums);
#endif
    } else {
      for (intptr_t row = 0; row < run.rows; ++row, weights += row_bytes) {
        AddRow<Taps, kSize, kStride, kRun, kBorder>(args, run, run.offset + row * run.row_stride + channel,
                                                    weights, count, sums);
      }
    }
    output.Write(sums, run.pixel, kBorder == kNone ? kRun : run.pixels, channel, count);
  }
}

// kSize and kStride are those along a row. A size of 0 takes any size, stride and dilation; the others need
// less padding on the left than their size.
template <class Taps, int kSize, int kStride, int kRun>
void Depthwise(const DepthwiseArgs& args, const Task& task) {
  const auto [image, first_y, end_y, first_x, end_x] = Band(args, task);
  using Item = typename Taps::Item;
  const Int whole = args.channels - args.channels % (Taps::kVectors * kLanes);
  const Int span = (kRun - 1) * args.stride_x + (args.size_x - 1) * args.dilation_x + 1;
  const typename Taps::Output output(*task.At<const Epilogue>(args.epilogue), task);
  Run<Item> run;
  run.zero_point = args.zero_point;
  run.image = task.At<const Item>(args.in) + image * args.height * args.width * args.in_stride;
  run.pixel_stride = args.in_stride;
  run.row_stride = args.dilation_y * args.width * run.pixel_stride;
  run.weights = task.At<const char>(args.weights);
  for (Int y = first_y; y < end_y; ++y) {
    Int top = y * args.stride_y - args.pad_top, skipped = 0;
    for (; top < 0; top += args.dilation_y) ++skipped;
    run.rows = args.size_y - skipped;
    while (run.rows > 0 && top + (run.rows - 1) * args.dilation_y >= args.height) --run.rows;
    run.first_tap = skipped * args.size_x;
    const Int row_pixel = (image * args.out_height + y) * args.out_width;
    for (Int x = first_x; x < end_x; x += kRun) {
      const Int left = x * args.stride_x - args.pad_left;
      run.offset = (top * args.width + left) * run.pixel_stride;
      run.begin = -left, run.end = args.width - left;
      run.pixel = row_pixel + x, run.pixels = end_x - x;
      if (left >= 0 && span <= run.end && run.pixels >= kRun) {
        ComputeRun<Taps, kSize, kStride, kRun, kNone>(args, run, output, 0, whole);
      } else {
        ComputeRun<Taps, kSize, kStride, kRun, kColumns>(args, run, output, 0, whole);
      }
      if (whole < args.channels) {
        ComputeRun<Taps, kSize, kStride, kRun, kColumnsAndChannels>(args, run, output, whole, args.channels);
      }
    }
    output.RunStages(row_pixel + first_x, end_x - first_x, 0, args.channels);
  }
}

template <class Taps, int kSize, int kStride, int kRun = kFullRun>
constexpr Kernel Variant(const char* name) {
  return {name, Entry<DepthwiseArgs, Depthwise<Taps, kSize, kStride, kRun>>, kDepthwiseArgsLayout, kRun,
          Taps::kVectors * kLanes};
}

constexpr Kernel kKernels[] = {
    Variant<FloatTaps, 0, 0>("depthwise_float32"),
    Variant<FloatTaps, 0, 0, 1>("depthwise_single_float32"),
    Variant<FloatTaps, 3, 1>("depthwise_3s1_float32"),
    Variant<FloatTaps, 3, 2>("depthwise_3s2_float32"),
    Variant<FloatTaps, 5, 1>("depthwise_5s1_float32"),
    Variant<FloatTaps, 5, 2>("depthwise_5s2_float32"),
    Variant<Int8Taps, 0, 0>("depthwise_int8"),
    Variant<Int8Taps, 0, 0, 1>("depthwise_single_int8"),
    Variant<Int8Taps, 3, 1>("depthwise_3s1_int8"),
    Variant<Int8Taps, 3, 2>("depthwise_3s2_int8"),
    Variant<Int8Taps, 5, 1>("depthwise_5s1_int8"),
    Variant<Int8Taps, 5, 2>("depthwise_5s2_int8"),
    Variant<Int16Taps, 0, 0>("depthwise_int16"),
    Variant<Int16Taps, 0, 0, 1>("depthwise_single_int16"),
    Variant<Int16Taps, 3, 1>("depthwise_3s1_int16"),
    Variant<Int16Taps, 3, 2>("depthwise_3s2_int16"),
    Variant<Int16Taps, 5, 1>("depthwise_5s1_int16"),
};

}  // namespace

extern const KernelList kDepthwiseKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
