#include "kernels/panel_tiles.h"

namespace tercel::TERCEL_ISA {
namespace {

struct PairMath {
  using Sum = I32;
  static constexpr int kWeightBytes = kVectorBytes;
  static TERCEL_INLINE I32 LoadWeights(const char* from) { return LoadAs<I32>(from); }

  template <int kVectors>
  static TERCEL_INLINE void Accumulate(I32 (&sums)[kVectors], const char* item,
                                       const I32 (&weights)[kVectors]) {
    const I32 pair = SplatPair(item);
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) AddPairProducts(sums[v], pair, weights[v]);
  }
};

struct BytePairMath : PairMath {
  static constexpr int kWeightBytes = kVectorBytes / 2;
  static TERCEL_INLINE I32 LoadWeights(const char* from) {
    return (I32)Widen(reinterpret_cast<const int8_t*>(from));
  }
};

}  // namespace

void MultiplyPanel(const Panel& panel, const QuantizedOutput* output) {
  MultiplyPanelWith<PairMath>(panel, output);
}

void MultiplyRow(const Panel& panel, I32) { MultiplyRowWith<BytePairMath>(panel); }

}  // namespace tercel::TERCEL_ISA
