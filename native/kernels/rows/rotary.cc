// A rotary position embedding: each value in the first half of a row turns with its partner in the second.
#include "simd/vector.h"

namespace tercel::TERCEL_ISA {
namespace {

// How many elements the input and the two tables move on with each index.
TERCEL_ARGS(RotaryAxis, { Int size, in_stride, table_stride; });

// The output is dense rows of 2 * `half` values. `axes` lead to them, the innermost first. The tables' values
// for the second half of a row lie `table_step` behind those for the first.
TERCEL_ARGS(RotaryArgs, {
  Ref in, cosines, sines, out, axes;
  Int rows, half, table_step, task_rows;
});

void Rotary(const RotaryArgs& args, const Task& task) {
  const RotaryAxis* const inner = task.At<const RotaryAxis>(args.axes);
  const Int half = args.half, step = args.table_step, end = Min((task.index + 1) * args.task_rows, args.rows);
  for (Int row = task.index * args.task_rows; row < end;) {
    Int source = 0, angle = 0, rest = row;
    for (const RotaryAxis* axis = inner; rest; rest /= axis++->size)
      source += rest % axis->size * axis->in_stride, angle += rest % axis->size * axis->table_stride;
    const Int stop = Min(end, row - row % inner->size + inner->size);
    for (; row < stop; ++row, source += inner->in_stride, angle += inner->table_stride) {
      const float *in = task.At<const float>(args.in) + source,
                  *cosines = task.At<const float>(args.cosines) + angle,
                  *sines = task.At<const float>(args.sines) + angle;
      float* out = task.At<float>(args.out) + row * 2 * half;
      for (Int c = 0; c < half; c += kLanes) {
        const auto at = [=](const float* first) { return LoadUpTo(first + c, half - c); };
        const F32 x = at(in), y = at(in + half);
        StoreUpTo(out + c, x * at(cosines) - y * at(sines), half - c);
        StoreUpTo(out + half + c, y * at(cosines + step) + x * at(sines + step), half - c);
      }
    }
  }
}

constexpr Kernel kKernels[] = {
    {"rotary_float32", Entry<RotaryArgs, Rotary>, kRotaryArgsLayout},
    {"rotary_axis", nullptr, kRotaryAxisLayout},
};

}  // namespace

extern const KernelList kRotaryKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
