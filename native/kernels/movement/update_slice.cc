// Writes a block into a tensor, at a corner that is known only at run time.
#include "kernels/common/bytes.h"

namespace tercel::TERCEL_ISA {
namespace {

// Along one axis, the block may begin at any index up to `last_start`.
TERCEL_ARGS(UpdateAxis, { Int size, last_start, stride_bytes; });

// `axes` has one for each index in `starts`. The block's first `outer_axes` lead to its runs of `run_bytes`.
// A task makes `task_bytes` of the output. It copies none from the input if that is the same memory.
// `streams` says that the output will have left the cache before it is read.
TERCEL_ARGS(UpdateSliceArgs, {
  Ref in, out, block, starts, axes;
  Int rank, outer_axes, run_bytes, index_bytes, size_bytes, task_bytes, streams;
});

// An ordinary store on x86 first reads the line that it replaces. Arm's cores notice a stream by themselves.
void CopyPastCache(char* to, const char* from, Int size) {
#if defined(TERCEL_ISA_AVX2) || defined(TERCEL_ISA_AVX512)
  constexpr Int kLine = 64;
  Int at = Min(size, -reinterpret_cast<uintptr_t>(to) % kLine);
  __builtin_memcpy(to, from, at);
  for (; at + kLine <= size; at += kLine) {
    __builtin_prefetch(from + at + 2048);
    TERCEL_UNROLL for (Int half = at; half < at + kLine; half += kLine / 2) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + half), LoadAs<__m256i>(from + half));
    }
  }
  _mm_sfence();
  to += at, from += at, size -= at;
#endif
  __builtin_memcpy(to, from, size);
}

struct RunWriter {
  const UpdateAxis* const last_axis;
  char* const out;
  const Int first, end, run_bytes;
  const char* run;

  void Write(const UpdateAxis* axis, Int offset) {
    if (axis == last_axis) return Put(offset);
    for (Int i = 0; i < axis->size; ++i, offset += axis->stride_bytes)
      axis + 1 == last_axis ? Put(offset) : Write(axis + 1, offset);
  }

  TERCEL_INLINE void Put(Int offset) {
    const Int from = Max(offset, first), to = Min(offset + run_bytes, end);
    if (from < to) CopyBytes(out + from, run + (from - offset), to - from);
    run += run_bytes;
  }
};

void UpdateSlice(const UpdateSliceArgs& args, const Task& task) {
  const UpdateAxis* axes = task.At<const UpdateAxis>(args.axes);
  const char *const in = task.At<const char>(args.in), *starts = task.At<const char>(args.starts);
  char* const out = task.At<char>(args.out);
  Int corner = 0;
  for (Int i = 0; i < args.rank; ++i, starts += args.index_bytes) {
    const Int start = args.index_bytes == 4 ? LoadAs<int32_t>(starts) : LoadAs<int64_t>(starts);
    corner += Max(0, Min(start, axes[i].last_start)) * axes[i].stride_bytes;
  }
  const Int first = task.index * args.task_bytes, end = Min(first + args.task_bytes, args.size_bytes);
  if (in != out && args.streams) {
    CopyPastCache(out + first, in + first, end - first);
  } else if (in != out) {
    __builtin_memcpy(out + first, in + first, end - first);
  }
  RunWriter{axes + args.outer_axes, out, first, end, args.run_bytes, task.At<const char>(args.block)}.Write(
      axes, corner);
}

constexpr Kernel kKernels[] = {
    {kUpdateSliceKernel, Entry<UpdateSliceArgs, UpdateSlice>, kUpdateSliceArgsLayout},
    {"update_axis", nullptr, kUpdateAxisLayout},
};

}  // namespace

extern const KernelList kUpdateSliceKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
