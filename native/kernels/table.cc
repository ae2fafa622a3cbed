// Every kernel of one instruction set.
#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {

extern const KernelList kBilinearKernels, kCopyKernels, kDepthwiseKernels, kFloatLstmKernels, kGatherKernels,
    kGemmKernels, kIntegerLstmKernels, kMapKernels, kNormalizationKernels, kPoolingKernels,
    kQuantizeRowsKernels, kReduceKernels, kSearchKernels, kSoftmaxKernels, kWinogradKernels;

// The stages come first, in the order in which StageFunction counts them.
extern const KernelList* const kKernelLists[] = {
    &kFloatStages,
    &kQuantizedStages,
    &kScalarStages,
    &kBilinearKernels,
    &kCopyKernels,
    &kDepthwiseKernels,
    &kFloatLstmKernels,
    &kGatherKernels,
    &kGemmKernels,
    &kIntegerLstmKernels,
    &kMapKernels,
    &kNormalizationKernels,
    &kPoolingKernels,
    &kQuantizeRowsKernels,
    &kReduceKernels,
    &kSearchKernels,
    &kSoftmaxKernels,
    &kWinogradKernels,
    nullptr,
};
extern const int kVectorLanes = kLanes;

}  // namespace tercel::TERCEL_ISA
