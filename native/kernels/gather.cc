// Copies slices that are chosen by indices known only at run time.
#include "kernels/bytes.h"

namespace tercel::TERCEL_ISA {
namespace {

// The output is [outer][count] slices. Each slice has `rank` indices, into axes of the given `sizes`.
// `outer_per_batch` consecutive outer indices share their list of slices. A task is `task_slices` slices.
TERCEL_ARGS(GatherArgs, {
  Ref in, indices, out, sizes;
  Int outer, outer_per_batch, outer_bytes, count, rank, slice_bytes, task_slices;
});

template <class Index>
void Gather(const GatherArgs& args, const Task& task) {
  const Int* sizes = task.At<const Int>(args.sizes);
  const Int end = Min((task.index + 1) * args.task_slices, args.outer * args.count);
  const Int rank = args.rank, slice_bytes = args.slice_bytes;
  for (Int slice = task.index * args.task_slices; slice < end;) {
    const Int outer = slice / args.count, first = slice % args.count;
    const Index* indices =
        task.At<const Index>(args.indices) + (outer / args.outer_per_batch * args.count + first) * rank;
    const char* in = task.At<const char>(args.in) + outer * args.outer_bytes;
    char* out = task.At<char>(args.out);
    for (const Int stop = Min(end, slice - first + args.count); slice < stop; ++slice, indices += rank) {
      Int position = 0;
      for (Int axis = 0; axis < rank; ++axis) {
        if (indices[axis] < 0 || indices[axis] >= sizes[axis])
          return task.Fail("a gather index is out of range");
        position = position * sizes[axis] + indices[axis];
      }
      CopyBytes(out + slice * slice_bytes, in + position * slice_bytes, slice_bytes);
    }
  }
}

constexpr Kernel kKernels[] = {
    {"gather_int16", Entry<GatherArgs, Gather<int16_t>>, kGatherArgsLayout},
    {"gather_int32", Entry<GatherArgs, Gather<int32_t>>, kGatherArgsLayout},
    {"gather_int64", Entry<GatherArgs, Gather<int64_t>>, kGatherArgsLayout},
};

}  // namespace

extern const KernelList kGatherKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
