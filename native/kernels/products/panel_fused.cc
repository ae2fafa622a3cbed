// The product of pairs of int16 with VNNI, which multiplies and adds in one instruction. It is in the builds
// that VNNI extends, so that Winograd and the 16x8 kernels need no copies of their own.
#include "kernels/products/panel_tiles.h"

#if defined(TERCEL_ISA_AVX2) || defined(TERCEL_ISA_AVX512)
#include "simd/dot.h"

namespace tercel::TERCEL_ISA {
namespace {

struct FusedPairMath : ItemMath<FusedPairMath, I32> {
  template <int kVectors>
  static TERCEL_INLINE void Accumulate(I32 (&sums)[kVectors], const char* item,
                                       const I32 (&weights)[kVectors]) {
    const I32 pair = SplatPair(item);
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) AddFusedPairProducts(sums[v], pair, weights[v]);
  }
};

}  // namespace

void MultiplyFusedPanel(const Panel& panel, const QuantizedOutput* output) {
  MultiplyPanelWith<FusedPairMath>(panel, output);
}

}  // namespace tercel::TERCEL_ISA
#endif
