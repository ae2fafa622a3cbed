// Softmax over the last axis.
#include "kernels/stage.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

TERCEL_ARGS(SoftmaxArgs, {
  Ref in, out;
  Int rows, columns, task_rows;
  Real beta;
});

// The value that makes every exponent non-positive.
TERCEL_INLINE F32 Peak(const float* in, Int columns, float beta) {
  const F32 sign = Splat(beta < 0 ? -1.0f : 1.0f);
  F32 peak = Splat(-__FLT_MAX__);
  Int c = 0;
  for (; c + kLanes <= columns; c += kLanes) peak = Max(peak, Load(in + c) * sign);
  if (const int32_t rest = columns - c)
    peak = LaneNumbers() < rest ? Max(peak, LoadFirst(in + c, rest) * sign) : peak;
  return AcrossLanes(peak, [](F32 a, F32 b) { return Max(a, b); }) * sign;
}

void Softmax(const SoftmaxArgs& args, const Task& task) {
  const Int columns = args.columns, first = task.index * args.task_rows;
  const float beta = args.beta;
  for (Int row = first; row < Min(first + args.task_rows, args.rows); ++row) {
    const float* in = task.At<const float>(args.in) + row * columns;
    float* out = task.At<float>(args.out) + row * columns;
    const F32 peak = Peak(in, columns, beta);
    F32 sum{}, tail{};
    Int c = 0;
    for (; c + kLanes <= columns; c += kLanes) {
      const F32 power = ExpOfNonPositive((Load(in + c) - peak) * beta);
      Store(out + c, power);
      sum += power;
    }
    const int32_t rest = columns - c;
    if (rest) tail = LaneNumbers() < rest ? ExpOfNonPositive((LoadFirst(in + c, rest) - peak) * beta) : tail;
    const F32 scale = 1.0f / AcrossLanes(sum + tail, [](F32 a, F32 b) { return a + b; });
    MapRow(out, out, c, [=](F32 power) { return power * scale; });
    if (rest) StoreFirst(out + c, tail * scale, rest);
  }
}

constexpr Kernel kKernels[] = {
    {"softmax_float32", Entry<SoftmaxArgs, Softmax>, kSoftmaxArgsLayout},
};

}  // namespace

extern const KernelList kSoftmaxKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
