// Quantizes each row of a float matrix to 8 bits with a range of its own, for a dynamic-range layer.
#include "kernels/common/across_vectors.h"
#include "kernels/common/builtin_rounding.h"
#include "kernels/common/row_range.h"
#include "kernels/products/outliers.h"

namespace tercel::TERCEL_ISA {
namespace {

// Each row's scale is written `scale_repeats` times: once for each output pixel that depends on it.
// For a result of bytes so is its zero point, and `offset` is added to both.
// `as_builtin` asks for the arithmetic of TFLite's own kernels, whose ties fall otherwise than XNNPACK's.
// Rows with outliers are `out_stride` bytes apart, and need scratch for a row of int16 and a vector.
TERCEL_ARGS(QuantizeRowsArgs, {
  Ref in, out, scales, zero_points;
  Int rows, columns, task_rows, scale_repeats, offset, as_builtin, out_stride;
});

// Of a vector of rows. A value's step is round(value * inverse).
struct RowQuantizations {
  F32 scales, inverses;
  I32 zero_points;
};

// The arithmetic is XNNPACK's, in floats.
RowQuantizations ChooseQuantizations(const float* in, Int rows, Int columns) {
  F32 lows[kLanes] = {}, highs[kLanes] = {};
  for (Int r = 0; r < rows; ++r) {
    const LaneRanges ranges = RangeByLane(in + r * columns, columns);
    lows[r] = ranges.lows, highs[r] = ranges.highs;
  }
  const F32 low = AcrossEach(lows, [](F32 a, F32 b) { return Min(a, b); });
  const F32 high = AcrossEach(highs, [](F32 a, F32 b) { return Max(a, b); });
  // Halves, whose difference cannot overflow.
  const F32 inverses = 127.5f / (high * 0.5f - low * 0.5f);
  const F32 finite = inverses < kInfinity ? inverses : Splat(1.0f), least = low * finite,
            most = high * finite;
  const F32 zero_points = (least - 128.0f) + (most + 127.0f) > 0 ? -128.0f - least : 127.0f - most;
  return {1.0f / inverses, finite, RoundToInt(Min(Max(Splat(-128.0f), zero_points), Splat(127.0f)))};
}

// Calls `put(steps, column, count)` for each vector. A NaN gets the least step.
template <class Put>
TERCEL_INLINE void RoundRow(const float* in, Int columns, float inverse, int32_t zero_point, Put put) {
  const F32 low = Splat(float(-128 - zero_point)), high = Splat(float(127 - zero_point));
  const auto round = [=](F32 values) { return RoundToInt(Min(Max(low, values * inverse), high)); };
  Int c = 0;
  for (; c + kLanes <= columns; c += kLanes) put(round(Load(in + c)), c, kLanes);
  if (c < columns) put(round(LoadFirst(in + c, columns - c)), c, columns - c);
}

template <class Out, bool kOutliers = false>
void QuantizeRows(const QuantizeRowsArgs& args, const Task& task) {
  const Int columns = args.columns, repeats = args.scale_repeats, first = task.index * args.task_rows;
  const Int end = Min(first + args.task_rows, args.rows);
  const int32_t offset = args.offset;
  // The rows of a block are read twice, and should still be in the first cache.
  const Int block_rows = Max(1, Min(kLanes, 4096 / Max(columns, 1)));
  for (Int block = first; block < end; block += block_rows) {
    const Int rows = Min(block_rows, end - block);
    const float* in = task.At<const float>(args.in) + block * columns;
    const auto chosen = args.as_builtin ? RowQuantizations{} : ChooseQuantizations(in, rows, columns);
    for (Int r = 0; r < rows; ++r, in += columns) {
      Out* const out =
          kOutliers ? reinterpret_cast<Out*>(task.scratch) : task.At<Out>(args.out) + (block + r) * columns;
      const auto builtin = args.as_builtin ? ChooseQuantization(in, columns, true) : RowQuantization{};
      const float scale = args.as_builtin ? builtin.scale : chosen.scales[r];
      const int32_t zero_point = args.as_builtin ? builtin.WholeZeroPoint() : chosen.zero_points[r];
      const auto put = [=](I32 steps, Int c, Int count) {
        if constexpr (sizeof(Out) == 1) {
          StoreUpTo(out + c, (steps + (zero_point + offset)) << 24 >> 24, count);
        } else if constexpr (sizeof(Out) == 2) {
          StoreUpTo(out + c, steps, count);
        } else {
          StoreUpTo(out + c, ToFloat(steps) * scale, count);  // for a layer that multiplies in floats
        }
      };
      args.as_builtin ? RoundRow(in, columns, builtin, put)
                      : RoundRow(in, columns, chosen.inverses[r], zero_point, put);
      int32_t stored_zero_point = zero_point + offset;
      if constexpr (kOutliers)
        stored_zero_point =
            -SplitOffOutliers(out, columns, task.At<char>(args.out) + (block + r) * args.out_stride);
      for (Int pixel = (block + r) * repeats; pixel < (block + r + 1) * repeats; ++pixel) {
        task.At<float>(args.scales)[pixel] = scale;
        if (args.zero_points.bits) task.At<int32_t>(args.zero_points)[pixel] = stored_zero_point;
      }
    }
  }
}

constexpr Kernel kKernels[] = {
    {"quantize_rows_int8", Entry<QuantizeRowsArgs, QuantizeRows<int8_t>>, kQuantizeRowsArgsLayout},
    {"quantize_rows_int16", Entry<QuantizeRowsArgs, QuantizeRows<int16_t>>, kQuantizeRowsArgsLayout},
    {"quantize_rows_float32", Entry<QuantizeRowsArgs, QuantizeRows<float>>, kQuantizeRowsArgsLayout},
#ifdef TERCEL_HAS_OUTLIERS
    {"quantize_rows_outliers", Entry<QuantizeRowsArgs, QuantizeRows<int16_t, true>>, kQuantizeRowsArgsLayout},
#endif
};

}  // namespace

extern const KernelList kQuantizeRowsKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
