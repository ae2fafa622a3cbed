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

template <class Item>
struct IntegerSum {
  using In = Item;
  using Out = int32_t;
  static TERCEL_INLINE I32 Identity() { return I32{}; }
  static TERCEL_INLINE I32 Combine(I32 a, I32 b) { return a + b; }
  static TERCEL_INLINE I32 Finish(const ReduceArgs&, I32 sum) { return sum; }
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

// What a search starts from. A NaN never wins, as in LiteRT.
template <bool kLargest, class Item, class V = decltype(Splat(Item{}))>
TERCEL_INLINE V Worst() {
  if constexpr (__is_same(V, F32)) {
    return Splat(kLargest ? -kInfinity : kInfinity);
  } else {
    return Splat(kLargest ? INT32_MIN : INT32_MAX);
  }
}

// The first of the best values wins.
template <bool kLargest, class V>
TERCEL_INLINE void KeepBetter(V& best, I32& index, V value, I32 position) {
  const I32 is_better = kLargest ? value > best : value < best;
  best = is_better ? value : best;
  index = is_better ? position : index;
}

template <bool kLargest, class Item>
TERCEL_INLINE int32_t BestInRow(const Item* in, int32_t length) {
  auto best = Worst<kLargest, Item>();
  I32 index{};
  for (int32_t i = 0; i < length; i += kLanes) {
    const I32 position = LaneNumbers() + i;
    KeepBetter<kLargest>(best, index, position < length ? LoadUpTo(in + i, length - i) : best, position);
  }
  const auto overall = AcrossLanes(best, [](auto a, auto b) { return kLargest ? Max(a, b) : Min(a, b); });
  const I32 lost = kLargest ? best < overall : best > overall;
  return AcrossLanes(lost ? Splat(INT32_MAX) : index, [](I32 a, I32 b) { return Min(a, b); })[0];
}

// A byte and its position fit one lane together, so a single maximum finds both.
template <bool kLargest, class Item>
TERCEL_INLINE int32_t BestInRowOfBytes(const Item* in, int32_t length) {
  I32 best = Splat(INT32_MIN);
  for (int32_t i = 0; i < length; i += kLanes) {
    // The last vector overlaps the one before, if there is one.
    const int32_t first = Max(Min(i, length - kLanes), 0);
    const I32 position = LaneNumbers() + first, values = LoadUpTo(in + first, length);
    const I32 keys = ((kLargest ? values : -values) << 22) - position;
    best = Max(best, position < length ? keys : best);
  }
  return -AcrossLanes(best, [](I32 a, I32 b) { return Max(a, b); })[0] & ((1 << 22) - 1);
}

// Writes int32 positions.
template <class Item, bool kLargest>
void ArgExtreme(const ReduceArgs& args, const Task& task) {
  const Int length = args.length, inner = args.inner;
  const Int first = task.index / args.inner_tasks * args.task_outer,
            last = Min(first + args.task_outer, args.outer);
  const Int begin = task.index % args.inner_tasks * args.task_inner,
            end = Min(begin + args.task_inner, inner);
  const Item* in = task.At<const Item>(args.in) + first * length * inner;
  int32_t* out = task.At<int32_t>(args.out) + first * inner;
  for (Int outer = first; outer < last; ++outer, in += length * inner, out += inner) {
    if (inner == 1) {
      if constexpr (sizeof(Item) == 1) {
        if (length < 1 << 22) {
          *out = BestInRowOfBytes<kLargest>(in, length);
          continue;
        }
      }
      *out = BestInRow<kLargest>(in, length);
      continue;
    }
    for (Int c = begin; c < end; c += kLanes) {
      auto best = Worst<kLargest, Item>();
      I32 index{};
      for (int32_t i = 0; i < length; ++i)
        KeepBetter<kLargest>(best, index, LoadUpTo(in + i * inner + c, end - c), Splat(i));
      StoreUpTo(out + c, index, end - c);
    }
  }
}

constexpr Kernel kKernels[] = {
    {"reduce_sum_float32", Entry<ReduceArgs, Reduce<FloatSum>>, kReduceArgsLayout},
    {"reduce_sum_int8", Entry<ReduceArgs, Reduce<IntegerSum<int8_t>>>, kReduceArgsLayout},
    {"reduce_sum_int32", Entry<ReduceArgs, Reduce<IntegerSum<int32_t>>>, kReduceArgsLayout},
    {"arg_max_float32", Entry<ReduceArgs, ArgExtreme<float, true>>, kReduceArgsLayout},
    {"arg_max_int8", Entry<ReduceArgs, ArgExtreme<int8_t, true>>, kReduceArgsLayout},
    {"arg_max_uint8", Entry<ReduceArgs, ArgExtreme<uint8_t, true>>, kReduceArgsLayout},
    {"arg_max_int32", Entry<ReduceArgs, ArgExtreme<int32_t, true>>, kReduceArgsLayout},
};

}  // namespace

extern const KernelList kReduceKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
