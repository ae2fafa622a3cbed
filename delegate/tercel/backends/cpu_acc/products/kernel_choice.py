"""Chooses the kernel for a matrix product, and packs the weights and bias for it."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.products.narrow import block_scales, dequantizing_numbers, narrow_source, stays_narrow
from tercel.backends.cpu_acc.products.panels import Panels
from tercel.backends.cpu_acc.products.sparse import SPARSE_KERNEL, pack_terms
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import surely_equal, upper_bound
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node
from tercel.ops.arithmetic import arithmetic_of
from tercel.ops.layers.weights import PART_VALUES, bias_values, fits_half_precision, largest_magnitude, sums_of_filters
from tercel.plan.builder import Word
from tercel.plan.kernels import InstructionSet

_SAFE_DEPTH = 1 << 15  # so many products of 9-bit values fit 32 bits
_SAFE_INT16_DEPTH = 512  # so many of int16 by int8 values come to 2**31 at most
_BITS_BELOW_HALF = 0x1FFF  # of a float32
_DEEPEST_FOLD = 768  # items: a folded product is one block
_OUTLIER_KERNEL = "gemm_outliers_dynamic"
# What a dot-product kernel adds to its inputs, to make them unsigned.
_DOT_OFFSETS = {"dot": 0, "unsigned_dot": 128}


class ProductKernel(NamedTuple):
    name: str
    value_bytes: int  # of an input, as it is multiplied
    weight_dtype: str
    input_offset: int = 0
    fold: int = 1  # how many 4-byte items of input share a vector
    safe_items: int = 0  # if set, no block is deeper, and the blocks' sums are added up in 64 bits
    unpacks: bool = False  # each block of the weights is widened in the cache
    has_nibbles: bool = False  # two weights share a byte

    @property
    def takes_bytes(self) -> bool:
        return self.value_bytes == 1

    @property
    def weight_bits(self) -> int:
        """For one column and one 4-byte item of input."""
        return 32 // self.value_bytes * np.dtype(self.weight_dtype).itemsize >> self.has_nibbles

    @property
    def scales_blocks(self) -> bool:
        """Whether its sums are floats, which have had the scale of each block of the weights."""
        return self.name.endswith("_blocks")

    @property
    def has_outliers(self) -> bool:
        return self.name == _OUTLIER_KERNEL

    def run_multiple(self, isa: InstructionSet) -> int:
        """Each run of input is read up to a multiple of this many values. The weights past its end are zero."""
        items = 2 if self.has_nibbles or self.has_outliers else 1
        return max(isa.kernels[self.name].tile_depth // self.fold, 4 // self.value_bytes * items)

    @property
    def is_one_block(self) -> bool:
        """Whether it takes all the filters and the whole depth at once."""
        return self.fold > 1 or self.name == SPARSE_KERNEL

    def panels(self, filters: int, isa: InstructionSet) -> Panels:
        if not self.is_one_block:
            return Panels.of(filters, isa, self.name)
        columns = round_up(filters, isa.lanes // self.fold)
        return Panels(filters, columns, columns, splits_pairs=False)


def dot_product_of(isa: InstructionSet) -> str | None:
    """The first part of its kernels' names, if the instruction set multiplies bytes."""
    return next((name for name in _DOT_OFFSETS if f"{name}_int8" in isa.kernels), None)


def uses_half_precision(work: CpuWork) -> bool:
    """Its input is staged, which only a single plane can be."""
    is_wanted = work.options.reduce_fp32_to_fp16 and "gemm_float16" in work.isa.kernels
    return is_wanted and work.node.op != "CONV_3D" and fits_half_precision(work.node)


def _changes_as_half(values: Array) -> Array:
    """Converting is slow, and most weights are ruled out by their last bits."""

    def changes(part: Array) -> bool:
        return bool((part.view(np.int32) & _BITS_BELOW_HALF).any() or (part.astype(np.float16) != part).any())

    with np.errstate(all="ignore"):
        return np.array([any(map(changes, np.array_split(values.ravel(), values.size // PART_VALUES + 1)))])


def _has_compact_weights(work: CpuWork) -> bool:
    """Whether a kernel of gemv_compact.cc can take the weights of this product of one row."""
    arithmetic, weights = arithmetic_of(work.node), work.node.input(1).constant
    if f"gemv_compact_{arithmetic}" not in work.isa.kernels or not work.options.allows("compact-weights"):
        return False
    assert weights is not None
    if arithmetic == "int8":
        return largest_magnitude(weights) < 128
    return not largest_magnitude(weights.derive("changes as half", _changes_as_half))


def _int16_kernel(work: CpuWork, is_one_row: bool, depth: int) -> ProductKernel:
    if arithmetic_of(work.node) == "int16_by_int16":
        return ProductKernel("gemm_int16_by_int16", 2, "int16", safe_items=_SAFE_INT16_DEPTH // 4)
    weights, items = work.node.input(1), _SAFE_INT16_DEPTH // 2
    if weights.dtype == "int4":
        return ProductKernel("gemm_int4_int16", 2, "int8", safe_items=items, unpacks=True, has_nibbles=True)
    if stays_narrow(work, weights):
        return ProductKernel("gemm_narrow_int16", 2, "int8", safe_items=items, unpacks=True)
    if is_one_row:
        return ProductKernel("gemv_int16", 2, "int8", safe_items=items)
    if depth >= _SAFE_INT16_DEPTH:
        return ProductKernel("gemm_deep_int16", 2, "int16", safe_items=items)
    return ProductKernel("gemm_int16", 2, "int16")


def _float_kernel(work: CpuWork, is_one_row: bool) -> ProductKernel:
    if source := narrow_source(work):
        has_nibbles = source.dtype == "int4"
        return ProductKernel(f"gemm_{source.dtype}_float32", 4, "int8", unpacks=True, has_nibbles=has_nibbles)
    if uses_half_precision(work):
        return ProductKernel("gemm_float16", 2, "float16")
    if is_one_row and _has_compact_weights(work):
        return ProductKernel("gemv_compact_float32", 4, "float16")
    return ProductKernel("gemv_float32" if is_one_row else "gemm_float32", 4, "float32")


def _quad_kernel(work: CpuWork) -> ProductKernel:
    """For weights of 4 bits or in blocks, which every instruction set multiplies by bytes."""
    weights, dot = work.node.input(1), dot_product_of(work.isa)
    name = f"{dot or 'gemm'}_{weights.dtype}_{'blocks' if weights.block_size else arithmetic_of(work.node)}"
    has_nibbles, offset = weights.dtype == "int4", _DOT_OFFSETS["dot" if work.isa.is_neon else "unsigned_dot"]
    return ProductKernel(name, 1, "int8", offset, unpacks=has_nibbles, has_nibbles=has_nibbles)


def choose_product_kernel(work: CpuWork, rows: int, depth: int) -> ProductKernel:
    arithmetic, weights = arithmetic_of(work.node), work.node.input(1)
    is_one_row = weights.constant is not None and surely_equal(rows, 1)
    if arithmetic == "float32":
        return _float_kernel(work, is_one_row)
    if work.node.input().dtype == "int16":
        return _int16_kernel(work, is_one_row, depth)
    if weights.constant is None and depth > _SAFE_DEPTH:  # the depth was not known when the operator was claimed
        return ProductKernel("gemm_deep_int8", 2, "int16", safe_items=_SAFE_DEPTH // 2)
    if weights.dtype == "int4" or weights.block_size:
        return _quad_kernel(work)
    if weights.constant is not None and (dot := dot_product_of(work.isa)):
        return ProductKernel(f"{dot}_{arithmetic}", 1, "int8", _DOT_OFFSETS[dot])
    fits_bytes = weights.affine.zero_point == 0  # else the weights need 9 bits
    if fits_bytes and stays_narrow(work, weights):
        has_rows = arithmetic == "dynamic" and work.node.op == "FULLY_CONNECTED"
        if has_rows and _OUTLIER_KERNEL in work.isa.kernels and work.options.allows("outliers"):
            return ProductKernel(_OUTLIER_KERNEL, 1, "int8")
        return ProductKernel(f"gemm_narrow_{arithmetic}", 2, "int8", unpacks=True)
    if fits_bytes and is_one_row:
        if _has_compact_weights(work):
            return ProductKernel("gemv_compact_int8", 1, "int8")
        return ProductKernel(f"gemv_{arithmetic}", 2, "int8")
    return ProductKernel(f"gemm_{arithmetic}", 2, "int16")


def folded(work: CpuWork, plain: ProductKernel, filters: int, runs: int, run: int) -> ProductKernel:
    """The kernel of gemm_folded.cc, if that takes fewer instructions for these runs of `run` values."""
    kernel, half = plain.name.replace("gemm_", "gemm_folded_"), work.isa.lanes // 2
    if kernel == plain.name or kernel not in work.isa.kernels or not work.options.allows("folded-depth"):
        return plain
    halves, items = divide_up(filters, half), divide_up(run * plain.value_bytes, 4)
    if halves % 2 == 0 or filters > work.isa.kernels[kernel].tile_columns or runs * items > _DEEPEST_FOLD:
        return plain
    # Vector operations for each pixel. An integer product takes two.
    saved = runs * (items * (halves + 1) // 2 - divide_up(items, 2) * halves) * 4 // plain.value_bytes
    folding = 3 * (halves // 2) + 2
    fold = work.choose("fold", 2 if saved > folding else 1, lambda: (1, 2))
    return plain._replace(name=kernel, fold=2) if fold == 2 else plain


def filter_sums(filters: Constant) -> Constant:
    """From [filter sets, filters, depth], flat."""
    return sums_of_filters(filters, "filter sums", lambda values: values.sum(-1, np.int32))


def pack_weights(work: CpuWork, chosen: ProductKernel, panels: Panels, filters: Constant, run: int) -> dict[str, Word]:
    """The members of GemmArgs for [filter sets, filters, depth] weights, less their zero point."""
    isa, plan = work.isa, work.plan
    if chosen.name == SPARSE_KERNEL:
        return {"weights": plan.weights(pack_terms(isa, filters))}
    multiple = chosen.run_multiple(isa) * chosen.fold
    layout = chosen.weight_dtype, run, multiple, isa.kernels[chosen.name].tile_depth
    zero_point = work.node.input(1).affine.zero_point if chosen.takes_bytes else 0
    if chosen.has_outliers:
        filters = filters.derive_each("plus 128", lambda values: values.astype(np.int8, copy=False) ^ np.int8(-128))
    if not zero_point:
        unit = chosen.has_nibbles * isa.lanes * 4 // chosen.value_bytes  # the values in a vector
        members: dict[str, Word] = {"weights": plan.weights(panels.pack_values(filters, *layout, unit))}
        if chosen.scales_blocks:
            members |= block_scales(work, panels)
        elif chosen.unpacks and chosen.value_bytes == 4:
            members |= dequantizing_numbers(work, panels)
        return members
    stored = filters.derive_each(("stored", zero_point), lambda values: values + zero_point)
    uniform = filters.in_parts()[0].derive(
        ("uniform", zero_point, isa.lanes), lambda w: np.full((1, isa.lanes, w.shape[-1]), zero_point)
    )
    return {
        "weights": plan.weights(panels.pack_values(stored, *layout)),
        "zero_point_weights": plan.weights(Panels.of(isa.lanes, isa).pack_values(uniform, *layout)),
    }


def starting_sums(work: CpuWork, chosen: ProductKernel, filters: Constant | None) -> Constant:
    """[groups or filter sets][filters]. A dynamic-range or int16 layer adds its bias later, in its epilogue."""
    node = work.node
    if arithmetic_of(node) == "dynamic" or node.input().dtype == "int16":
        return Constant.of(np.zeros(upper_bound(node.output.channels), np.int32))
    if not chosen.takes_bytes or filters is None:
        return bias_values(node)
    return bias_less_offset(node, filters, node.input().affine.zero_point + chosen.input_offset)


def bias_less_offset(node: Node, filters: Constant, offset: int) -> Constant:
    """For a kernel whose inputs are all `offset` too large. The result may wrap."""

    def corrected(sums: Array, bias: Array) -> Array:
        return (bias.ravel() - offset * sums.astype(np.int64).reshape(-1, bias.size)).astype(np.int32)

    return filter_sums(filters).derive(("bias less sums", offset), corrected, bias_values(node))
