// The elementwise functions. One whose name ends in _reversed takes the operand as its first argument.
#include "kernels/stage.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

template <auto kFunction, class In = float, class Out = In>
void Unary(const void* block, const Task&) {
  MapUnary<In, Out>(*static_cast<const Block*>(block), [](auto x) { return kFunction(x); });
}

template <auto kFunction, class In = float, class Out = In>
void Binary(const void* block, const Task& task) {
  MapBinary<In, Out>(*static_cast<const Block*>(block), task, [](auto a, auto b) { return kFunction(a, b); });
}

template <auto kFunction, class In = float, class Out = In>
void Reversed(const void* block, const Task& task) {
  MapBinary<In, Out>(*static_cast<const Block*>(block), task, [](auto a, auto b) { return kFunction(b, a); });
}

void ClampStage(const void* raw, const Task&) {
  const auto& block = *static_cast<const Block*>(raw);
  const F32 low = Splat(float(block.stage->first)), high = Splat(float(block.stage->second));
  MapUnary<float>(block, [=](F32 x) { return Clamp(x, low, high); });
}

TERCEL_INLINE F32 Logistic(F32 x) { return TimesSigmoid(Splat(1.0f), x); }
TERCEL_INLINE F32 Silu(F32 x) { return TimesSigmoid(x, x); }
TERCEL_INLINE F32 Square(F32 x) { return x * x; }
TERCEL_INLINE F32 Rsqrt(F32 x) { return 1.0f / Sqrt(x); }

TERCEL_INLINE F32 Add(F32 a, F32 b) { return a + b; }
TERCEL_INLINE F32 Sub(F32 a, F32 b) { return a - b; }
TERCEL_INLINE F32 Mul(F32 a, F32 b) { return a * b; }
TERCEL_INLINE F32 SquaredDifference(F32 a, F32 b) { return Square(a - b); }
TERCEL_INLINE F32 Prelu(F32 x, F32 slope) { return x >= 0 ? x : x * slope; }
// TFLite's give their second argument if either is NaN.
TERCEL_INLINE F32 Maximum(F32 a, F32 b) { return Max(b, a); }
TERCEL_INLINE F32 Minimum(F32 a, F32 b) { return Min(b, a); }

constexpr Kernel kKernels[] = {
    {"clamp_float32", ClampStage, kStageLayout},
    {"logistic_float32", Unary<Logistic>, kStageLayout},
    {"silu_float32", Unary<Silu>, kStageLayout},
    {"gelu_float32", Unary<Gelu>, kStageLayout},
    {"gelu_by_tanh_float32", Unary<GeluByTanh>, kStageLayout},
    {"square_float32", Unary<Square>, kStageLayout},
    {"rsqrt_float32", Unary<Rsqrt>, kStageLayout},
    {"add_float32", Binary<Add>, kStageLayout},
    {"sub_float32", Binary<Sub>, kStageLayout},
    {"sub_reversed_float32", Reversed<Sub>, kStageLayout},
    {"mul_float32", Binary<Mul>, kStageLayout},
    {"squared_difference_float32", Binary<SquaredDifference>, kStageLayout},
    {"prelu_float32", Binary<Prelu>, kStageLayout},
    {"prelu_reversed_float32", Reversed<Prelu>, kStageLayout},
    {"maximum_float32", Binary<Maximum>, kStageLayout},
    {"maximum_reversed_float32", Reversed<Maximum>, kStageLayout},
    {"minimum_float32", Binary<Minimum>, kStageLayout},
    {"minimum_reversed_float32", Reversed<Minimum>, kStageLayout},
};

}  // namespace

const KernelList kStageKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
