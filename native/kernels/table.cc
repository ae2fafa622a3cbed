// Every kernel of one instruction set.
#include "kernels/elementwise/stage.h"

namespace tercel::TERCEL_ISA {

extern const KernelList kDetectionKernels, kIndexPoolKernels, kScatterKernels, kTopKKernels;
extern const KernelList kAttentionKernels, kBilinearKernels, kCompactGemvKernels, kCopyKernels,
    kDepthwiseKernels, kFloatLstmKernels, kFoldedGemmKernels, kGatherKernels, kGemmKernels, kInt16GemmKernels,
    kInt16Stages, kIntegerLstmKernels, kLayerNormKernels, kMapKernels, kNearestKernels, kNormalizationKernels,
    kPixelKernels, kPoolingKernels, kQuantizeRowsKernels, kRangeKernels, kReduceKernels, kSearchKernels,
    kDequantizingGemmKernels, kQuadGemmKernels, kSoftmaxKernels, kSparseGemmKernels, kStripKernels,
    kUnpackRowsKernels, kWinogradKernels;

extern const KernelList kComplexStages, kFourierKernels, kKeyBlockKernels, kRotaryKernels,
    kUpdateSliceKernels;

// The stages come first, where StageFunction finds them soonest.
extern const KernelList* const kKernelLists[] = {
    &kFloatStages,
    &kQuantizedStages,
    &kScalarStages,
    &kInt16Stages,
    &kComplexStages,
    &kAttentionKernels,
    &kBilinearKernels,
    &kCompactGemvKernels,
    &kCopyKernels,
    &kDepthwiseKernels,
    &kFloatLstmKernels,
    &kFoldedGemmKernels,
    &kGatherKernels,
    &kGemmKernels,
    &kIntegerLstmKernels,
    &kLayerNormKernels,
    &kMapKernels,
    &kNearestKernels,
    &kNormalizationKernels,
    &kPixelKernels,
    &kPoolingKernels,
    &kQuantizeRowsKernels,
    &kReduceKernels,
    &kSearchKernels,
    &kSoftmaxKernels,
    &kSparseGemmKernels,
    &kStripKernels,
    &kUnpackRowsKernels,
    &kWinogradKernels,
    &kRangeKernels,
    &kDequantizingGemmKernels,
    &kQuadGemmKernels,
    &kInt16GemmKernels,
    &kKeyBlockKernels,
    &kRotaryKernels,
    &kUpdateSliceKernels,
    &kDetectionKernels,
    &kIndexPoolKernels,
    &kScatterKernels,
    &kTopKKernels,
    &kFourierKernels,
    nullptr,
};
extern const int kVectorLanes = kLanes;

KernelFunction StageFunction(Int number) {
  const KernelList* const* list = kKernelLists;
  for (; number >= (*list)->count; ++list) number -= (*list)->count;
  return (*list)->kernels[number].function;
}

}  // namespace tercel::TERCEL_ISA
