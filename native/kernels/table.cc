// Every kernel of one instruction set.
#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {

extern const KernelList kCopyKernels, kDepthwiseKernels, kGemmKernels, kMapKernels, kPoolingKernels,
    kReduceKernels, kSoftmaxKernels, kWinogradKernels;

// The stages come first, so that a stage's number in the whole table is its position in their list.
extern const KernelList* const kKernelLists[] = {
    &kStageKernels,   &kCopyKernels,   &kDepthwiseKernels, &kGemmKernels,     &kMapKernels,
    &kPoolingKernels, &kReduceKernels, &kSoftmaxKernels,   &kWinogradKernels, nullptr,
};
extern const int kVectorLanes = kLanes;

}  // namespace tercel::TERCEL_ISA
