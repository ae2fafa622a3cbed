// The stages that take complex numbers apart, or make them.
#include "kernels/common/complex.h"
#include "kernels/elementwise/stage.h"

namespace tercel::TERCEL_ISA {
namespace {

struct Stored {
  float parts[2];
};

TERCEL_INLINE F32 RealPart(Complex z) { return z.re; }
TERCEL_INLINE F32 ImaginaryPart(Complex z) { return z.im; }

template <auto kFunction>
void FromComplex(const void* block, const Task&) {
  ForEachRow<Stored, float>(*static_cast<const Block*>(block), true,
                            [](const Stored* in, float* out, Int, Int n) {
                              for (Int c = 0; c < n; c += kLanes)
                                StoreUpTo(out + c, kFunction(LoadComplex(in[c].parts, n - c)), n - c);
                            });
}

void ToComplex(const void* block, const Task&) {
  ForEachRow<float, Stored>(*static_cast<const Block*>(block), true,
                            [](const float* in, Stored* out, Int, Int n) {
                              for (Int c = 0; c < n; c += kLanes)
                                StoreComplex(out[c].parts, {LoadUpTo(in + c, n - c), F32{}}, n - c);
                            });
}

constexpr Kernel kKernels[] = {
    {"real_complex64", FromComplex<RealPart>, kStageLayout},
    {"imag_complex64", FromComplex<ImaginaryPart>, kStageLayout},
    {"complex_abs_complex64", FromComplex<Magnitude>, kStageLayout},
    {"cast_to_complex64_float32", ToComplex, kStageLayout},
};

}  // namespace

extern const KernelList kComplexStages = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
