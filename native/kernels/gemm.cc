// The products that every instruction set has: of floats, and of pairs of 16-bit integers.
#include "kernels/gemm.h"

namespace tercel::TERCEL_ISA {
namespace {

template <class Output, class Sum>
struct Direct : ProductOf<Output, Sum, true> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output& output) {
    MultiplyPanel(panel, &output);
  }
};

struct Dequantizing : ProductOf<DequantizedOutput, I32, false> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output&) {
    MultiplyPanel(panel, static_cast<const QuantizedOutput*>(nullptr));
  }
};

template <class Output, class Sum, int kBytes>
struct OneRow : ProductOf<Output, Sum, false, kBytes> {
  static TERCEL_INLINE void Multiply(const Panel& panel, const Output&) { MultiplyRow(panel, Sum{}); }
};

constexpr Kernel kKernels[] = {
    GemmKernel<PlainInput<float>, Direct<FloatOutput, F32>>("gemm_float32", 1),
    GemmKernel<Int8Input, Direct<QuantizedOutput, I32>>("gemm_int8", 2),
    GemmKernel<PlainInput<int16_t>, Dequantizing>("gemm_dynamic", 2),
    GemmKernel<PlainInput<float>, OneRow<FloatOutput, F32, 4>>("gemv_float32", 1, 1, kRowPanelVectors),
    GemmKernel<Int8Input, OneRow<QuantizedOutput, I32, 2>>("gemv_int8", 2, 1, kRowPanelVectors),
    GemmKernel<PlainInput<int16_t>, OneRow<DequantizedOutput, I32, 2>>("gemv_dynamic", 2, 1,
                                                                       kRowPanelVectors),
    {"gemm_matrix", nullptr, kGemmMatrixLayout},
    {"segment", nullptr, kSegmentLayout},
    {"epilogue", nullptr, kEpilogueLayout},
};

}  // namespace

extern const KernelList kGemmKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
