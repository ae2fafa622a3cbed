// Elementwise operators: a list of stages over a stack of matrices.
#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {
namespace {

// An axis outside the matrices, for broadcasts that two axes cannot describe. Strides count elements.
TERCEL_ARGS(MapAxis, { Int size, in_stride, operand_stride; });

// Each matrix is cut into blocks, and a task is `task_blocks` of them. `axes` runs from the innermost out.
TERCEL_ARGS(MapArgs, {
  Ref in, out, stages, axes;
  Int stage_count, axis_count, in_item_bytes, out_item_bytes;
  Int rows, columns, in_stride, out_stride;
  Int block_rows, block_columns, row_blocks, column_blocks, blocks, task_blocks;
});

void MapBlock(const MapArgs& args, const Task& task, uint32_t block) {
  const uint32_t column_blocks = args.column_blocks, row_blocks = args.row_blocks;
  const Int column = block % column_blocks * args.block_columns;
  const Int row = block / column_blocks % row_blocks * args.block_rows;
  const Int matrix = block / column_blocks / row_blocks;
  Int in_offset = row * args.in_stride + column, operand_offset = 0;
  const MapAxis* axis = task.At<const MapAxis>(args.axes);
  for (Int i = 0, rest = matrix; i < args.axis_count; rest /= axis[i++].size) {
    in_offset += rest % axis[i].size * axis[i].in_stride;
    operand_offset += rest % axis[i].size * axis[i].operand_stride;
  }
  const Int out_offset = (matrix * args.rows + row) * args.out_stride + column;
  RunStages({task.At<char>(args.in) + in_offset * args.in_item_bytes,
             task.At<char>(args.out) + out_offset * args.out_item_bytes, args.in_stride, args.out_stride,
             Min(args.block_rows, args.rows - row), Min(args.block_columns, args.columns - column), row,
             column, operand_offset, task.At<const Stage>(args.stages)},
            args.stage_count, task);
}

void Map(const MapArgs& args, const Task& task) {
  const Int first = task.index * args.task_blocks;
  for (Int block = first; block < Min(first + args.task_blocks, args.blocks); ++block)
    MapBlock(args, task, block);
}

constexpr Kernel kKernels[] = {
    {"map", Entry<MapArgs, Map>, kMapArgsLayout},
    {"map_axis", nullptr, kMapAxisLayout},
};

}  // namespace

extern const KernelList kMapKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
