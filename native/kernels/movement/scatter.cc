// Fills the output, and then writes to the places that indices name.
#include "simd/vector.h"

namespace tercel::TERCEL_ISA {
namespace {

// Each of `count` slices has `rank` indices, into axes of the given `sizes`. It is one task, since slices
// may meet, and floats must then be added in order.
TERCEL_ARGS(ScatterArgs, {
  Ref indices, updates, out, sizes;
  Int count, rank, slice_size, out_size;
});

enum Flag : uint8_t {};  // loops over bool are not vectorized

TERCEL_INLINE Flag Sum(Flag a, Flag b) { return Flag(a | b); }

template <class Item>
TERCEL_INLINE Item Sum(Item a, Item b) {
  return Item(a + b);
}

// kRank and kSliceSize are zero where the arguments have them.
template <class Item, int kRank, int kSliceSize>
TERCEL_INLINE void AddSlices(const ScatterArgs& args, const Task& task) {
  const Int* sizes = task.At<const Int>(args.sizes);
  const Int rank = kRank ? kRank : args.rank, size = kSliceSize ? kSliceSize : args.slice_size;
  const int32_t* indices = task.At<const int32_t>(args.indices);
  const Item* update = task.At<const Item>(args.updates);
  Item* const out = task.At<Item>(args.out);
  for (Int left = args.count; left > 0; --left, indices += rank, update += size) {
    Int position = 0;
    for (Int axis = 0; axis < rank; ++axis) {
      if (uint64_t(Int{indices[axis]}) >= uint64_t(sizes[axis]))
        return task.Fail("a scatter index is out of range");
      position = position * sizes[axis] + indices[axis];
    }
    Item* const slice = out + position * size;
#pragma omp simd
    for (Int i = 0; i < size; ++i) slice[i] = Sum(slice[i], update[i]);
  }
}

template <class Item>
void Scatter(const ScatterArgs& args, const Task& task) {
  __builtin_memset(task.At<Item>(args.out), 0, args.out_size * sizeof(Item));
  if (args.slice_size > 1) return AddSlices<Item, 0, 0>(args, task);
  args.rank == 1 ? AddSlices<Item, 1, 1>(args, task) : AddSlices<Item, 0, 1>(args, task);
}

// The indices are [outer][inner], and the output is [outer][depth][inner]. A task is `task_outer` of the
// first axis. Only the low half of an int64 index counts, as in TFLite.
TERCEL_ARGS(OneHotArgs, {
  Ref indices, on, off, out;
  Int outer, depth, inner, index_bytes, task_outer;
});

template <class Bits, class Index>
TERCEL_INLINE void MarkIndices(const OneHotArgs& args, const Task& task) {
  const Int first = task.index * args.task_outer, outer = Min(args.task_outer, args.outer - first);
  const Int depth = args.depth, inner = args.inner;
  const Bits on = *task.At<const Bits>(args.on), off = *task.At<const Bits>(args.off);
  const Index* indices = task.At<const Index>(args.indices) + first * inner;
  Bits* out = task.At<Bits>(args.out) + first * depth * inner;
  if (depth <= 2 * kLanes && inner >= 4 * kLanes) {  // comparing every place is then the quicker way
    for (Int row = 0; row < outer; ++row, indices += inner) {
      for (int32_t label = 0; label < depth; ++label, out += inner) {
#pragma omp simd
        for (Int i = 0; i < inner; ++i) out[i] = int32_t(indices[i]) == label ? on : off;
      }
    }
    return;
  }
#pragma omp simd
  for (Int i = 0; i < outer * depth * inner; ++i) out[i] = off;
  for (Int row = 0; row < outer; ++row, indices += inner, out += depth * inner) {
    for (Int i = 0; i < inner; ++i) {
      if (const uint32_t label = uint32_t(indices[i]); label < depth) out[label * inner + i] = on;
    }
  }
}

template <class Bits>
void OneHot(const OneHotArgs& args, const Task& task) {
  args.index_bytes == 4 ? MarkIndices<Bits, int32_t>(args, task) : MarkIndices<Bits, int64_t>(args, task);
}

constexpr Kernel kKernels[] = {
    {"scatter_float32", Entry<ScatterArgs, Scatter<float>>, kScatterArgsLayout},
    {"scatter_int8", Entry<ScatterArgs, Scatter<int8_t>>, kScatterArgsLayout},
    {"scatter_int32", Entry<ScatterArgs, Scatter<int32_t>>, kScatterArgsLayout},
    {"scatter_int64", Entry<ScatterArgs, Scatter<int64_t>>, kScatterArgsLayout},
    {"scatter_bool", Entry<ScatterArgs, Scatter<Flag>>, kScatterArgsLayout},
    {"one_hot_8", Entry<OneHotArgs, OneHot<uint8_t>>, kOneHotArgsLayout},
    {"one_hot_32", Entry<OneHotArgs, OneHot<uint32_t>>, kOneHotArgsLayout},
    {"one_hot_64", Entry<OneHotArgs, OneHot<uint64_t>>, kOneHotArgsLayout},
};

}  // namespace

extern const KernelList kScatterKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
