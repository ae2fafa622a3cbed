// Every kernel of one instruction set.
#include "kernels/kernel.h"

namespace tercel::TERCEL_ISA {

static constexpr Kernel kNone[] = {{"none", nullptr, ""}};
static constexpr KernelList kNoKernels{kNone, 1};
extern const KernelList* const kKernelLists[] = {&kNoKernels, nullptr};
extern const int kVectorLanes = 4;

}  // namespace tercel::TERCEL_ISA
