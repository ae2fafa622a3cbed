// The product of pairs of int16 with VNNI, which multiplies and adds in one instruction. It is in the builds
// that VNNI extends, so that Winograd and the 16x8 kernels need no copies of their own.
#include "kernels/products/panel_tiles.h"

#if defined(TERCEL_ISA_AVX2) || defined(TERCEL_ISA_AVX512)
#include "simd/dot.h"

namespace tercel::TERCEL_ISA {
namespace {

struct FusedPairMath : IntegerMath<FusedPairMath, AddFusedPairProducts> {};

}  // namespace

void MultiplyFusedPanel(const Panel& panel, const QuantizedOutput* output) {
  MultiplyPanelWith<FusedPairMath>(panel, output);
}

}  // namespace tercel::TERCEL_ISA
#endif
