// The strided copy behind every operator that only moves values.
#include "kernels/bytes.h"

namespace tercel::TERCEL_ISA {
namespace {

// Strides count bytes and may be zero or negative. If `indices` is set, it holds a 32-bit input index for
// each output index.
TERCEL_ARGS(CopyAxis, {
  Int size, in_stride, out_stride;
  Ref indices;
});

// Copies a run of bytes for each index of the axes, of which there is at least one. A task is `task_size`
// indices of the first. With `transposes`, runs are 4 bytes, the last axis is dense in the output and the one
// before it in the input.
TERCEL_ARGS(CopyArgs, {
  Ref in, out, axes;
  Int axis_count, run_bytes, task_size, transposes;
});

template <class CopyRun>
TERCEL_INLINE void CopyRuns(const CopyAxis& axis, const int32_t* indices, Int begin, Int end, const char* in,
                            char* out, CopyRun copy) {
  const Int in_stride = axis.in_stride, out_stride = axis.out_stride;
  if (indices) {
    for (Int i = begin; i < end; ++i) copy(out + i * out_stride, in + indices[i] * in_stride);
  } else {
    for (Int i = begin; i < end; ++i) copy(out + i * out_stride, in + i * in_stride);
  }
}

template <int kPiece = kVectorBytes>
TERCEL_INLINE void CopyLastAxis(const CopyAxis& axis, const int32_t* indices, Int begin, Int end,
                                const char* in, char* out, Int run_bytes) {
  if (run_bytes == kPiece) {
    CopyRuns(axis, indices, begin, end, in, out,
             [](char* to, const char* from) { CopyPiece<kPiece>(to, from); });
  } else if (run_bytes > kPiece) {
    CopyRuns(axis, indices, begin, end, in, out,
             [=](char* to, const char* from) { CopyInPieces<kPiece>(to, from, run_bytes); });
  } else if constexpr (kPiece > 1) {
    CopyLastAxis<kPiece / 2>(axis, indices, begin, end, in, out, run_bytes);
  }
}

TERCEL_INLINE void TransposeFourByFour(const char* in, Int in_stride, char* out, Int out_stride) {
  using Quad = int32_t __attribute__((vector_size(16)));
  const Quad a = LoadAs<Quad>(in), b = LoadAs<Quad>(in + in_stride);
  const Quad c = LoadAs<Quad>(in + 2 * in_stride), d = LoadAs<Quad>(in + 3 * in_stride);
  const Quad ab_low = TERCEL_SHUFFLE(a, b, 0, 4, 1, 5), ab_high = TERCEL_SHUFFLE(a, b, 2, 6, 3, 7);
  const Quad cd_low = TERCEL_SHUFFLE(c, d, 0, 4, 1, 5), cd_high = TERCEL_SHUFFLE(c, d, 2, 6, 3, 7);
  StoreAs(out, TERCEL_SHUFFLE(ab_low, cd_low, 0, 1, 4, 5));
  StoreAs(out + out_stride, TERCEL_SHUFFLE(ab_low, cd_low, 2, 3, 6, 7));
  StoreAs(out + 2 * out_stride, TERCEL_SHUFFLE(ab_high, cd_high, 0, 1, 4, 5));
  StoreAs(out + 3 * out_stride, TERCEL_SHUFFLE(ab_high, cd_high, 2, 3, 6, 7));
}

// Both sides are at least 4 long. The last block on each overlaps the one before.
void Transpose(const char* in, Int in_stride, char* out, Int out_stride, Int rows, Int columns) {
  constexpr Int kStrip = 32;  // input rows whose cache lines are used up before the next are touched
  for (Int strip = 0; strip < columns; strip += kStrip) {
    for (Int row = 0; row < rows; row += 4) {
      const Int r = Min(row, rows - 4);
      for (Int column = strip; column < Min(strip + kStrip, columns); column += 4) {
        const Int c = Min(column, columns - 4);
        TransposeFourByFour(in + c * in_stride + r * 4, in_stride, out + r * out_stride + c * 4, out_stride);
      }
    }
  }
}

void CopyAxes(const CopyArgs& args, const Task& task, Int level, Int begin, Int end, const char* in,
              char* out) {
  const CopyAxis* axis = task.At<const CopyAxis>(args.axes) + level;
  const int32_t* indices = task.At<const int32_t>(axis->indices);
  const Int remaining = args.axis_count - level;
  if (remaining == 1) return CopyLastAxis(*axis, indices, begin, end, in, out, args.run_bytes);
  if (remaining == 2 && args.transposes && end - begin >= 4 && axis[1].size >= 4) {
    return Transpose(in + begin * 4, axis[1].in_stride, out + begin * axis->out_stride, axis->out_stride,
                     end - begin, axis[1].size);
  }
  CopyRuns(*axis, indices, begin, end, in, out,
           [&](char* to, const char* from) { CopyAxes(args, task, level + 1, 0, axis[1].size, from, to); });
}

void Copy(const CopyArgs& args, const Task& task) {
  const Int begin = task.index * args.task_size;
  const Int end = Min(begin + args.task_size, task.At<const CopyAxis>(args.axes)->size);
  CopyAxes(args, task, 0, begin, end, task.At<const char>(args.in), task.At<char>(args.out));
}

constexpr Kernel kKernels[] = {
    {"strided_copy", Entry<CopyArgs, Copy>, kCopyArgsLayout},
    {"copy_axis", nullptr, kCopyAxisLayout},
};

}  // namespace

extern const KernelList kCopyKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
