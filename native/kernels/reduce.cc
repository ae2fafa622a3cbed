// Reduces the middle axis of an [outer][length][inner] tensor.
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is `task_outer` indices of the outer axis by `task_inner` of the inner one.
TERCEL_ARGS(ReduceArgs, {
  Ref in, out;
  Int outer, length, inner, task_outer, task_inner, inner_tasks;
  Real divisor;
});

struct FloatSum {
  using In = float;
  using Out = float;
  static TERCEL_INLINE F32 Identity() { return F32{}; }
  static TERCEL_INLINE F32 Combine(F32 a, F32 b) { return a + b; }
  static TERCEL_INLINE F32 Finish(const ReduceArgs& args, F32 sum) { return sum / float(args.divisor); }
};

constexpr int kChains = 4;  // independent results in flight

template <class Reducer>
TERCEL_INLINE auto ReduceRow(const typename Reducer::In* in, Int length) {
  using V = decltype(Reducer::Identity());
  V chains[kChains];
  TERCEL_UNROLL for (V& chain : chains) chain = Reducer::Identity();
  Int i = 0;
  for (; i + kChains * kLanes <= length; i += kChains * kLanes) {
    TERCEL_UNROLL for (int v = 0; v < kChains; ++v) chains[v] =
        Reducer::Combine(chains[v], Load(in + i + v * kLanes));
  }
  V all = Reducer::Combine(Reducer::Combine(chains[0], chains[1]), Reducer::Combine(chains[2], chains[3]));
  for (; i + kLanes <= length; i += kLanes) all = Reducer::Combine(all, Load(in + i));
  if (const int32_t rest = length - i) {
    all = LaneNumbers() < rest ? Reducer::Combine(all, LoadFirst(in + i, rest)) : all;
  }
  return AcrossLanes(all, [](V a, V b) { return Reducer::Combine(a, b); });
}

template <class Reducer, int kVectors>
TERCEL_INLINE void ReduceColumns(const ReduceArgs& args, const typename Reducer::In* in,
                                 typename Reducer::Out* out, Int lanes) {
  decltype(Reducer::Identity()) chains[kVectors];
  TERCEL_UNROLL for (auto& chain : chains) chain = Reducer::Identity();
  for (Int i = 0; i < args.length; ++i, in += args.inner) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      chains[v] = Reducer::Combine(chains[v], LoadUpTo(in + v * kLanes, lanes));
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
      StoreUpTo(out + v * kLanes, Reducer::Finish(args, chains[v]), lanes);
}

template <class Reducer>
void Reduce(const ReduceArgs& args, const Task& task) {
  const Int first = task.index / args.inner_tasks * args.task_outer;
  const Int begin = task.index % args.inner_tasks * args.task_inner,
            end = Min(begin + args.task_inner, args.inner);
  for (Int outer = first; outer < Min(first + args.task_outer, args.outer); ++outer) {
    const auto* in = task.At<const typename Reducer::In>(args.in) + outer * args.length * args.inner;
    auto* out = task.At<typename Reducer::Out>(args.out) + outer * args.inner;
    if (args.inner == 1) {
      StoreFirst(out, Reducer::Finish(args, ReduceRow<Reducer>(in, args.length)), 1);
      continue;
    }
    Int c = begin;
    for (; c + kChains * kLanes <= end; c += kChains * kLanes) {
      ReduceColumns<Reducer, kChains>(args, in + c, out + c, kLanes);
    }
    for (; c < end; c += kLanes) ReduceColumns<Reducer, 1>(args, in + c, out + c, end - c);
  }
}

constexpr Kernel kKernels[] = {
    {"reduce_sum_float32", Entry<ReduceArgs, Reduce<FloatSum>>, kReduceArgsLayout},
};

}  // namespace

extern const KernelList kReduceKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
