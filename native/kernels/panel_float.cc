#include "kernels/panel_tiles.h"

namespace tercel::TERCEL_ISA {
namespace {

struct FloatMath {
  using Sum = F32;
  static constexpr int kWeightBytes = kVectorBytes;
  static TERCEL_INLINE F32 LoadWeights(const char* from) { return LoadAs<F32>(from); }

  template <int kVectors>
  static TERCEL_INLINE void Accumulate(F32 (&sums)[kVectors], const char* item,
                                       const F32 (&weights)[kVectors]) {
    const F32 value = Splat(LoadAs<float>(item));
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) AddProduct(sums[v], value, weights[v]);
  }
};

}  // namespace

void MultiplyPanel(const Panel& panel, const FloatOutput* output) {
  MultiplyPanelWith<FloatMath>(panel, output);
}

void MultiplyRow(const Panel& panel, F32) { MultiplyRowWith<FloatMath>(panel); }

}  // namespace tercel::TERCEL_ISA
