// The products that every instruction set has: of floats, and of pairs of 16-bit integers.
#include "kernels/products/unpacking.h"

namespace tercel::TERCEL_ISA {
namespace {

// For sums that may not fit 32 bits, although those of one block do. There is no bias. The place for row
// terms holds the totals, and the sums hold those as floats.
struct Deep : ProductOf<QuantizedOutput, F32, false> {
  static constexpr bool kTakesPatches = false;

  static TERCEL_INLINE void BeginBand(const GemmArgs& args, const Task& task, Panel& panel) {
    panel.row_terms = task.scratch + args.terms_offset;
  }

  static TERCEL_INLINE void Multiply(Panel panel, const Output&) {
    static constexpr int32_t kZeros[kPanelColumns] = {};
    const bool is_first = panel.start_stride_bytes == 0;
    panel.start = reinterpret_cast<const char*>(kZeros), panel.start_stride_bytes = 0;
    MultiplyPanel(panel, static_cast<const QuantizedOutput*>(nullptr));
    auto* totals = reinterpret_cast<int64_t*>(const_cast<char*>(panel.row_terms));
    for (Int i = 0; i < panel.row_count * PanelRowBytes(panel.columns) / 4; ++i) {
      totals[i] = (is_first ? 0 : totals[i]) + LoadAs<int32_t>(panel.sums + 4 * i);
      StoreAs(panel.sums + 4 * i, float(totals[i]));
    }
  }
};

constexpr Kernel kKernels[] = {
    GemmKernel<PlainInput<float>, Direct<FloatOutput, F32>>("gemm_float32", 1),
    GemmKernel<Int8Input, Direct<QuantizedOutput, I32>>("gemm_int8", 2),
    GemmKernel<Int8Input, Deep>("gemm_deep_int8", 2),
    GemmKernel<PlainInput<int16_t>, IntoSums<DequantizedOutput>>("gemm_dynamic", 2),
    GemmKernel<Int8Input, Widening<IntoSums<QuantizedOutput>>>("gemm_narrow_int8", 2),
    GemmKernel<PlainInput<int16_t>, Widening<IntoSums<DequantizedOutput>>>("gemm_narrow_dynamic", 2),
    GemmKernel<PlainInput<float>, OneRow<FloatOutput, F32, 4>>("gemv_float32", 1, 1, kRowPanelVectors),
    GemmKernel<Int8Input, OneRow<QuantizedOutput, I32, 2>>("gemv_int8", 2, 1, kRowPanelVectors),
    GemmKernel<PlainInput<int16_t>, OneRow<DequantizedOutput, I32, 2>>("gemv_dynamic", 2, 1,
                                                                       kRowPanelVectors),
    {"few_rows", nullptr, "{}", kFewRows},
    {"gemm_matrix", nullptr, kGemmMatrixLayout},
    {"patch_axis", nullptr, kPatchAxisLayout},
    {"patch_zone", nullptr, kPatchZoneLayout},
    {"segment", nullptr, kSegmentLayout},
    {"epilogue", nullptr, kEpilogueLayout},
};

}  // namespace

extern const KernelList kGemmKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
