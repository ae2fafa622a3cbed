// Quantizes each row of a float matrix to 8 bits with a range of its own, for a dynamic-range layer.
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

// The zero point is subtracted again, so the results need 9 bits. Each row's scale is written `scale_repeats`
// times: once for each output pixel that depends on it.
TERCEL_ARGS(QuantizeRowsArgs, {
  Ref in, out, scales;
  Int rows, columns, task_rows, scale_repeats, asymmetric;
});

struct RowQuantization {
  float scale = 1, inverse = 1, zero_point = 0, low = -127;
};

// The choices are TFLite's.
RowQuantization Choose(const float* row, Int columns, bool asymmetric) {
  F32 lows{}, highs{};
  for (Int c = 0; c < columns; c += kLanes) {
    const F32 values = LoadUpTo(row + c, columns - c);
    lows = Min(lows, values), highs = Max(highs, values);
  }
  const float low = AcrossLanes(lows, [](F32 a, F32 b) { return Min(a, b); })[0];
  const float high = AcrossLanes(highs, [](F32 a, F32 b) { return Max(a, b); })[0];
  if (low == high) return {};
  if (!asymmetric) {
    const float range = high > -low ? high : -low;
    return {range / 127, 127 / range, 0, -127};
  }
  const double scale = (double{high} - low) / 255, from_low = -128 - low / scale,
               from_high = 127 - high / scale;
  const double zero_point = 128 - low / scale < 127 + high / scale ? from_low : from_high;
  return {float(scale), float(1.0 / float(scale)), float(__builtin_round(zero_point)), -128};
}

TERCEL_INLINE void Put(int16_t* to, I32 steps, float, Int count) {
  using Half = int16_t __attribute__((vector_size(kVectorBytes / 2)));
  const Half values = __builtin_convertvector(steps, Half);
  if (count >= kLanes) return StoreAs(to, values);
  for (Int i = 0; i < count; ++i) to[i] = values[i];
}

// As floats, for a layer that multiplies in floats.
TERCEL_INLINE void Put(float* to, I32 steps, float scale, Int count) {
  StoreUpTo(to, ToFloat(steps) * scale, count);
}

template <class Out>
void QuantizeRows(const QuantizeRowsArgs& args, const Task& task) {
  const Int columns = args.columns, first = task.index * args.task_rows;
  for (Int row = first; row < Min(first + args.task_rows, args.rows); ++row) {
    const float* in = task.At<const float>(args.in) + row * columns;
    Out* out = task.At<Out>(args.out) + row * columns;
    const RowQuantization chosen = Choose(in, columns, args.asymmetric);
    for (Int c = 0; c < columns; c += kLanes) {
      const F32 scaled = LoadUpTo(in + c, columns - c) * chosen.inverse + chosen.zero_point;
      const I32 stored = RoundAwayToInt(Min(Max(Splat(chosen.low), scaled), Splat(127.0f)));
      Put(out + c, stored - RoundToInt(Splat(chosen.zero_point)), chosen.scale, columns - c);
    }
    for (Int i = 0; i < args.scale_repeats; ++i)
      task.At<float>(args.scales)[row * args.scale_repeats + i] = chosen.scale;
  }
}

constexpr Kernel kKernels[] = {
    {"quantize_rows_int16", Entry<QuantizeRowsArgs, QuantizeRows<int16_t>>, kQuantizeRowsArgsLayout},
    {"quantize_rows_float32", Entry<QuantizeRowsArgs, QuantizeRows<float>>, kQuantizeRowsArgsLayout},
};

}  // namespace

extern const KernelList kQuantizeRowsKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
