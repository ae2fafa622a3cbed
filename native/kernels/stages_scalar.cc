// The elementwise functions of indices, shapes and masks, and the casts. They are plain loops, which the
// compiler vectorizes where it can.
#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {
namespace {

template <class In, class Out, class Function>
void MapScalars(const void* block, Function function) {
  ForEachRow<In, Out>(*static_cast<const Block*>(block), true, [=](const In* in, Out* out, Int, Int count) {
#pragma omp simd
    for (Int i = 0; i < count; ++i) out[i] = function(in[i]);
  });
}

template <class Function, class In, bool kReversed = false>
void Binary(const void* raw, const Task& task) {
  const auto& block = *static_cast<const Block*>(raw);
  const auto function = [&](In a, In b) {
    return kReversed ? Function::Of(b, a, task) : Function::Of(a, b, task);
  };
  using Out = decltype(function(In{}, In{}));
  const bool is_repeated = block.stage->operand_column_stride == 0;
  ForEachRowWithOperand<In, Out>(block, task, [&](const In* in, const In* other, Out* out, Int count) {
    if (const In value = *other; is_repeated) {
#pragma omp simd
      for (Int i = 0; i < count; ++i) out[i] = function(in[i], value);
    } else {
#pragma omp simd
      for (Int i = 0; i < count; ++i) out[i] = function(in[i], other[i]);
    }
  });
}

#define TERCEL_BINARY(Name, expression)                                         \
  struct Name {                                                                 \
    template <class T>                                                          \
    static TERCEL_INLINE auto Of(T a, T b, [[maybe_unused]] const Task& task) { \
      return expression;                                                        \
    }                                                                           \
  }

template <class T>
TERCEL_INLINE T Quotient(T a, T b, bool rounds_down, const Task& task) {
  if (b == 0) return task.Fail("an integer was divided by zero"), 0;
  if (b == -1) return -a;  // the lowest value would trap
  return a / b - (rounds_down && a % b != 0 && (a < 0) != (b < 0));
}

TERCEL_BINARY(Sum, T(a + b));
TERCEL_BINARY(Difference, T(a - b));
TERCEL_BINARY(Product, T(a* b));
TERCEL_BINARY(SquareOfDifference, T((a - b) * (a - b)));
TERCEL_BINARY(Larger, a > b ? a : b);
TERCEL_BINARY(Smaller, a < b ? a : b);
TERCEL_BINARY(TruncatedQuotient, Quotient(a, b, false, task));
TERCEL_BINARY(FlooredQuotient, Quotient(a, b, true, task));
TERCEL_BINARY(FlooredRatio, T(__builtin_floor(double{a} / b)));

void ClampIntegers(const void* block, const Task& task) {
  const Real* bounds = NumbersOf(block, task);
  const int32_t low = bounds[0], high = bounds[1];
  MapScalars<int32_t, int32_t>(block, [=](int32_t x) { return x < low ? low : x > high ? high : x; });
}

template <class Out, class In>
TERCEL_INLINE Out Convert(In value) {
  if constexpr (__is_same(In, float) && !__is_same(Out, float) && !__is_same(Out, bool)) {
    // Out of range, a plain conversion is undefined. This saturates, and NaN becomes the highest, as in
    // LiteRT.
    constexpr bool kSigned = Out(-1) < 0;
    constexpr Out kHighest = Out(~uint64_t{0} >> (64 - 8 * sizeof(Out) + kSigned)), kLowest = Out(~kHighest);
    return value <= float(kLowest) ? kLowest : value < float(kHighest) ? Out(value) : kHighest;
  } else {
    return Out(value);
  }
}

template <class In, class Out>
void Cast(const void* block, const Task&) {
  MapScalars<In, Out>(block, [](In value) { return Convert<Out>(value); });
}

#define TERCEL_CASTS_FROM(name, In)                               \
  {"cast_to_float32_" name, Cast<In, float>, kStageLayout},       \
      {"cast_to_int32_" name, Cast<In, int32_t>, kStageLayout},   \
      {"cast_to_int64_" name, Cast<In, int64_t>, kStageLayout},   \
      {"cast_to_int8_" name, Cast<In, int8_t>, kStageLayout},     \
      {"cast_to_uint8_" name, Cast<In, uint8_t>, kStageLayout}, { \
    "cast_to_bool_" name, Cast<In, bool>, kStageLayout            \
  }

#define TERCEL_BOTH_WAYS(kind, Function, name, In)                   \
  {kind "_" name, Binary<Function, In>, kStageLayout}, {             \
    kind "_reversed_" name, Binary<Function, In, true>, kStageLayout \
  }

constexpr Kernel kKernels[] = {
    TERCEL_CASTS_FROM("float32", float),
    TERCEL_CASTS_FROM("int32", int32_t),
    TERCEL_CASTS_FROM("int64", int64_t),
    TERCEL_CASTS_FROM("int8", int8_t),
    TERCEL_CASTS_FROM("uint8", uint8_t),
    TERCEL_CASTS_FROM("bool", uint8_t),
    {"clamp_int32", ClampIntegers, kStageLayout},
    {"add_int32", Binary<Sum, int32_t>, kStageLayout},
    {"mul_int32", Binary<Product, int32_t>, kStageLayout},
    {"squared_difference_int32", Binary<SquareOfDifference, int32_t>, kStageLayout},
    TERCEL_BOTH_WAYS("sub", Difference, "int32", int32_t),
    TERCEL_BOTH_WAYS("div", TruncatedQuotient, "int32", int32_t),
    TERCEL_BOTH_WAYS("floor_div", FlooredQuotient, "int32", int32_t),
    TERCEL_BOTH_WAYS("floor_div", FlooredQuotient, "int8", int8_t),
    TERCEL_BOTH_WAYS("floor_div", FlooredRatio, "float32", float),
    TERCEL_BOTH_WAYS("maximum", Larger, "int32", int32_t),
    TERCEL_BOTH_WAYS("minimum", Smaller, "int32", int32_t),
    TERCEL_BOTH_WAYS("maximum", Larger, "int8", int8_t),
    TERCEL_BOTH_WAYS("minimum", Smaller, "int8", int8_t),
};

}  // namespace

const KernelList kScalarStages = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
