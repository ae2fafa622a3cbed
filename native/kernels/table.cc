// Every kernel of one instruction set.
#include "kernels/elementwise/stage.h"

namespace tercel::TERCEL_ISA {

extern const KernelList kFloatStages, kQuantizedStages, kScalarStages, kInt16Stages, kComplexStages,
    kAttentionKernels, kBilinearKernels, kCompactGemvKernels, kCopyKernels, kDepthwiseKernels,
    kDequantizingGemmKernels, kDetectionKernels, kFloatLstmKernels, kFoldedGemmKernels, kFourierKernels,
    kGatherKernels, kGemmKernels, kIndexPoolKernels, kInt16GemmKernels, kIntegerLstmKernels, kKeyBlockKernels,
    kLayerNormKernels, kMapKernels, kNearestKernels, kNormalizationKernels, kOutlierGemmKernels,
    kPixelKernels, kPoolingKernels, kQuadGemmKernels, kQuantizeRowsKernels, kRangeKernels, kReduceKernels,
    kRotaryKernels, kScatterKernels, kSearchKernels, kSoftmaxKernels, kSparseGemmKernels, kStripKernels,
    kTopKKernels, kUnpackRowsKernels, kUpdateSliceKernels, kWinogradKernels;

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
    &kDequantizingGemmKernels,
    &kDetectionKernels,
    &kFloatLstmKernels,
    &kFoldedGemmKernels,
    &kFourierKernels,
    &kGatherKernels,
    &kGemmKernels,
    &kIndexPoolKernels,
    &kInt16GemmKernels,
    &kIntegerLstmKernels,
    &kKeyBlockKernels,
    &kLayerNormKernels,
    &kMapKernels,
    &kNearestKernels,
    &kNormalizationKernels,
    &kOutlierGemmKernels,
    &kPixelKernels,
    &kPoolingKernels,
    &kQuadGemmKernels,
    &kQuantizeRowsKernels,
    &kRangeKernels,
    &kReduceKernels,
    &kRotaryKernels,
    &kScatterKernels,
    &kSearchKernels,
    &kSoftmaxKernels,
    &kSparseGemmKernels,
    &kStripKernels,
    &kTopKKernels,
    &kUnpackRowsKernels,
    &kUpdateSliceKernels,
    &kWinogradKernels,
    nullptr,
};
extern const int kVectorLanes = kLanes;

KernelFunction StageFunction(Int number) {
  const KernelList* const* list = kKernelLists;
  for (; number >= (*list)->count; ++list) number -= (*list)->count;
  return (*list)->kernels[number].function;
}

}  // namespace tercel::TERCEL_ISA
