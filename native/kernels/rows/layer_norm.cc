// (x - mean) / max(sqrt(variance + epsilon), least_root) * gain + offset, for each row or group of channels.
#include "kernels/elementwise/stage.h"
#include "kernels/rows/long_sums.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

// Unless it `centers`, the mean counts as zero, which is RMS norm. `gain` and `offset` have a value for each
// column and a vector of padding, or one vector and a stride of 0. The stages see the output as pixels of
// `channels` values.
TERCEL_ARGS(LayerNormArgs, {
  Ref in, out, gain, offset, stages;
  Int rows, columns, task_rows, block_rows, channels, centers, stage_count, gain_stride, offset_stride;
  Real epsilon, least_root;
});

// An image is `pixels` rows of `channels`, and a group is `width` neighbouring channels in all of them. A
// task has whole groups of one image, and scratch memory for two values of each channel, both with a vector
// of padding.
TERCEL_ARGS(GroupNormArgs, {
  Ref in, out, gain, offset, stages;
  Int pixels, channels, width, task_channels, image_tasks, block_pixels, stage_count, gain_stride,
      offset_stride;
  Real epsilon, least_root;
});

constexpr Int kMostBlockRows = 16;

TERCEL_INLINE float InverseRoot(float spread, float least_root) {
  const float root = __builtin_sqrtf(spread);
  return 1 / (root < least_root ? least_root : root);
}

template <class Term>
TERCEL_INLINE float SumOfRow(const float* in, Int columns, Term term) {
  const F32 total =
      SumInParts<4 * kLanes * kTermsOfPart>(columns, [=](Int c, Int end) __attribute__((always_inline)) {
        F32 sums[4] = {};
        for (; c + 4 * kLanes <= end; c += 4 * kLanes) {
          TERCEL_UNROLL for (int v = 0; v < 4; ++v) sums[v] += term(Load(in + c + v * kLanes));
        }
        for (; c + kLanes <= end; c += kLanes) sums[0] += term(Load(in + c));
        if (const int32_t rest = end - c)
          sums[1] += LaneNumbers() < rest ? term(LoadFirst(in + c, rest)) : F32{};
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
      });
  return AcrossLanes(total, [](F32 a, F32 b) { return a + b; })[0];
}

// Each loop takes a whole block, so that the CPU overlaps the long chains of several rows.
void LayerNorm(const LayerNormArgs& args, const Task& task) {
  const Int columns = args.columns, first = task.index * args.task_rows;
  const Int end = Min(first + args.task_rows, args.rows), row_pixels = columns / args.channels;
  const float *gain = task.At<const float>(args.gain), *offset = task.At<const float>(args.offset);
  const Int gain_stride = args.gain_stride, offset_stride = args.offset_stride;
  const float count = columns, epsilon = args.epsilon, least_root = args.least_root;
  float means[kMostBlockRows] = {}, factors[kMostBlockRows];
  for (Int row = first; row < end; row += args.block_rows) {
    const Int rows = Min(args.block_rows, end - row);
    const float* in = task.At<const float>(args.in) + row * columns;
    float* out = task.At<float>(args.out) + row * columns;
    for (Int r = 0; args.centers && r < rows; ++r) {
      means[r] = SumOfRow(in + r * columns, columns, [](F32 x) { return x; }) / count;
    }
    for (Int r = 0; r < rows; ++r) {
      const float mean = means[r];
      factors[r] = SumOfRow(in + r * columns, columns, [=](F32 x) { return Square(x - mean); });
    }
    for (Int r = 0; r < rows; ++r) factors[r] = InverseRoot(factors[r] / count + epsilon, least_root);
    for (Int r = 0; r < rows; ++r) {
      const float mean = means[r], factor = factors[r], *from = in + r * columns;
      const auto normalized = [=](F32 x, Int c) {
        return MulAdd((x - mean) * factor, Load(gain + c * gain_stride), Load(offset + c * offset_stride));
      };
      float* to = out + r * columns;
      Int c = 0;
      for (; c + kLanes <= columns; c += kLanes) Store(to + c, normalized(Load(from + c), c));
      if (const Int rest = columns - c) StoreFirst(to + c, normalized(LoadFirst(from + c, rest), c), rest);
    }
    RunStages({out, out, args.channels, args.channels, rows * row_pixels, args.channels, row * row_pixels, 0,
               0, task.At<Stage>(args.stages)},
              args.stage_count, task);
  }
}

// Each channel's mean, and its sum of squared distances from that, in one pass. A few rows at a time are
// measured from the mean so far, so that a large mean does not cancel.
void MeasureChannels(const float* in, Int pixels, Int stride, Int channels, float* means, float* squares) {
  for (Int c = 0; c < channels; ++c) means[c] = in[c], squares[c] = 0;
  for (Int c = channels; c % kLanes; ++c) means[c] = squares[c] = 0;
  for (Int first = 0; first < pixels; first += kMostBlockRows) {
    const Int rows = Min(kMostBlockRows, pixels - first);
    const float share = 1.0f / (first + rows);
    const auto add = [=](Int c, auto load) __attribute__((always_inline)) {
      const F32 mean = Load(means + c);
      F32 sum{}, square{};
      const float* from = in + first * stride + c;
      for (Int r = 0; r < rows; ++r) {
        const F32 distance = load(from + r * stride) - mean;
        sum += distance, square = MulAdd(distance, distance, square);
      }
      Store(means + c, mean + sum * share);
      Store(squares + c, Load(squares + c) + (square - sum * share * sum));
    };
    Int c = 0;
    for (; c + kLanes <= channels; c += kLanes) add(c, [](const float* from) { return Load(from); });
    if (const Int rest = channels - c) add(c, [=](const float* from) { return LoadFirst(from, rest); });
  }
}

void GroupNorm(const GroupNormArgs& args, const Task& task) {
  const Int pixels = args.pixels, stride = args.channels, width = args.width,
            offset_stride = args.offset_stride;
  const Int first = task.index % args.image_tasks * args.task_channels,
            first_pixel = task.index / args.image_tasks * pixels;
  const Int channels = Min(args.task_channels, stride - first);
  const float* in = task.At<const float>(args.in) + first_pixel * stride + first;
  float* out = task.At<float>(args.out) + first_pixel * stride + first;
  const float* gain = task.At<const float>(args.gain) + first * args.gain_stride;
  const float* offset = task.At<const float>(args.offset) + first * offset_stride;
  float *const means = reinterpret_cast<float*>(task.scratch), *const factors = means + channels + kLanes;
  MeasureChannels(in, pixels, stride, channels, means, factors);
  for (Int begin = 0; begin < channels; begin += width) {
    double mean = 0, squares = 0;
    for (Int c = begin; c < begin + width; ++c) mean += means[c];
    mean /= width;
    for (Int c = begin; c < begin + width; ++c)
      squares += factors[c] + (means[c] - mean) * (means[c] - mean) * pixels;
    const float variance = squares < 0 ? 0 : squares / pixels / width;
    const float factor = InverseRoot(variance + args.epsilon, args.least_root);
    for (Int c = begin; c < begin + width; ++c)
      means[c] = mean, factors[c] = factor * gain[c * args.gain_stride];
  }
  const auto normalized = [=](F32 x, Int c) {
    return MulAdd(x - Load(means + c), Load(factors + c), Load(offset + c * offset_stride));
  };
  for (Int pixel = 0; pixel < pixels; pixel += args.block_pixels) {
    const Int rows = Min(args.block_pixels, pixels - pixel);
    float* block = out + pixel * stride;
    for (Int r = 0; r < rows; ++r) {
      const float* from = in + (pixel + r) * stride;
      float* to = block + r * stride;
      Int c = 0;
      for (; c + kLanes <= channels; c += kLanes) Store(to + c, normalized(Load(from + c), c));
      if (const Int rest = channels - c) StoreFirst(to + c, normalized(LoadFirst(from + c, rest), c), rest);
    }
    RunStages({block, block, stride, stride, rows, channels, first_pixel + pixel, first, 0,
               task.At<Stage>(args.stages)},
              args.stage_count, task);
  }
}

constexpr Kernel kKernels[] = {
    {"group_norm_float32", Entry<GroupNormArgs, GroupNorm>, kGroupNormArgsLayout},
    {"layer_norm_float32", Entry<LayerNormArgs, LayerNorm>, kLayerNormArgsLayout, kMostBlockRows},
};

}  // namespace

extern const KernelList kLayerNormKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
