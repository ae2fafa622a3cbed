// Quantizes each row of a float matrix to 8 bits with a range of its own, for a dynamic-range layer.
#include "kernels/quantize_row.h"

namespace tercel::TERCEL_ISA {
namespace {

// Each row's scale is written `scale_repeats` times: once for each output pixel that depends on it.
TERCEL_ARGS(QuantizeRowsArgs, {
  Ref in, out, scales;
  Int rows, columns, task_rows, scale_repeats, asymmetric;
});

template <class Out>
void QuantizeRows(const QuantizeRowsArgs& args, const Task& task) {
  const Int columns = args.columns, first = task.index * args.task_rows;
  for (Int row = first; row < Min(first + args.task_rows, args.rows); ++row) {
    const float* in = task.At<const float>(args.in) + row * columns;
    Out* out = task.At<Out>(args.out) + row * columns;
    const float scale = QuantizeRow(in, out, columns, args.asymmetric);
    for (Int i = 0; i < args.scale_repeats; ++i)
      task.At<float>(args.scales)[row * args.scale_repeats + i] = scale;
  }
}

constexpr Kernel kKernels[] = {
    {"quantize_rows_int16", Entry<QuantizeRowsArgs, QuantizeRows<int16_t>>, kQuantizeRowsArgsLayout},
    {"quantize_rows_float32", Entry<QuantizeRowsArgs, QuantizeRows<float>>, kQuantizeRowsArgsLayout},
};

}  // namespace

extern const KernelList kQuantizeRowsKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
