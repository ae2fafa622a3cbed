// The elementwise functions of int8 values, and those of int16 values that go through floats. None fuses a
// multiply with an add, so all give the same bits on every instruction set. Their numbers are written by
// delegate/tercel/passes/quantized/stages.py.
#include "kernels/elementwise/stage.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

TERCEL_INLINE const Block& BlockOf(const void* block) { return *static_cast<const Block*>(block); }

void LookUpStage(const void* block, const Task& task) {
  const auto* table = task.At<const uint8_t>(BlockOf(block).stage->numbers);
  ForEachRow<uint8_t, uint8_t>(
      BlockOf(block), true, [=](const uint8_t* in, uint8_t* out, Int, Int n) { LookUp(table, in, out, n); });
}

// Between int8 and uint8, in either direction.
void FlipSign(const void* block, const Task&) {
  ForEachRow<int8_t, int8_t>(BlockOf(block), true, [](const int8_t* in, int8_t* out, Int, Int count) {
    Int i = 0;
    for (; i + kVectorBytes <= count; i += kVectorBytes) StoreAs(out + i, LoadAs<I8>(in + i) ^ INT8_MIN);
    for (; i < count; ++i) out[i] = in[i] ^ INT8_MIN;
  });
}

// Numbers: scale, zero point.
struct Affine {
  TERCEL_INLINE explicit Affine(const Real* numbers) : scale(numbers[0]), zero_point(numbers[1]) {}
  TERCEL_INLINE F32 ToReal(I32 stored) const { return ToFloat(stored - zero_point) * scale; }
  float scale;
  int32_t zero_point;
};

// Numbers: factor, zero point, lowest and highest stored value.
struct Requantizer {
  TERCEL_INLINE explicit Requantizer(const Real* numbers)
      : factor(numbers[0]),
        zero_point(numbers[1]),
        low(numbers[2] - numbers[1]),
        high(numbers[3] - numbers[1]) {}
  // NaN becomes the lowest value.
  TERCEL_INLINE I32 Steps(F32 value) const {
    return RoundToInt(Min(Max(Splat(low), value * factor), Splat(high)));
  }
  TERCEL_INLINE I32 operator()(F32 value) const { return Steps(value) + zero_point; }
  float factor;
  int32_t zero_point;
  float low, high;
};

template <class Stored>
void Quantize(const void* block, const Task& task) {
  MapUnary<float, Stored>(BlockOf(block), Requantizer(NumbersOf(block, task)));
}

template <class Stored>
void Dequantize(const void* block, const Task& task) {
  const Affine affine(NumbersOf(block, task));
  MapUnary<Stored, float>(BlockOf(block), [=](I32 stored) { return affine.ToReal(stored); });
}

// For the right side of a matrix product. Numbers: the zero point.
void Center(const void* block, const Task& task) {
  const int16_t zero_point = NumbersOf(block, task)[0];
  ForEachRow<int8_t, int16_t>(BlockOf(block), true, [=](const int8_t* in, int16_t* out, Int, Int count) {
#pragma omp simd
    for (Int i = 0; i < count; ++i) out[i] = in[i] - zero_point;
  });
}

// Puts packed pairs of int16 in the order that NEON multiplies them in.
[[maybe_unused]] void SplitPairs(const void* block, const Task&) {
  ForEachRow<int32_t, int32_t>(BlockOf(block), true, [](const int32_t* in, int32_t* out, Int, Int count) {
    using Words = int16_t __attribute__((vector_size(16)));
    for (Int i = 0; i < count; i += 4) {
      const Words pairs = LoadAs<Words>(in + i);
      StoreAs(out + i, TERCEL_SHUFFLE(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7));
    }
  });
}

// Numbers: a Requantizer's, then what to add to each sum.
void RequantizeSums(const void* block, const Task& task) {
  const Requantizer requantize(NumbersOf(block, task));
  const int32_t offset = NumbersOf(block, task)[4];
  MapUnary<int32_t, int8_t>(BlockOf(block), [=](I32 sum) { return requantize(ToFloat(sum + offset)); });
}

// For an operand that moves along the row. It narrows four vectors of `steps` from the zero point at once.
template <class Steps>
TERCEL_INLINE void MapInFours(const Block& block, const Task& task, int32_t zero_point, int32_t low,
                              int32_t high, Steps steps) {
  const I16 zero_points = I16{} + int16_t(zero_point);
  const I8 lows = I8{} + int8_t(low), highs = I8{} + int8_t(high);
  ForEachRowWithOperand<int8_t, int8_t>(
      block, task, [=](const int8_t* in, const int8_t* other, int8_t* out, Int n) {
        Int c = 0;
        const auto at = [&](int v) { return steps(Load(in + c + v * kLanes), Load(other + c + v * kLanes)); };
        for (; c + 4 * kLanes <= n; c += 4 * kLanes) {
          I8 bytes = Narrow(at(0), at(1), at(2), at(3), zero_points);
          bytes = bytes < lows ? lows : bytes;
          StoreAs(out + c, bytes > highs ? highs : bytes);
        }
        for (; c < n; c += kLanes) {
          const I32 values = steps(LoadUpTo(in + c, n - c), LoadUpTo(other + c, n - c)) + zero_point;
          StoreUpTo(out + c, Clamp(values, Splat(low), Splat(high)), n - c);
        }
      });
}

// Numbers: the two multipliers, the bias, the shift, the zero point, the lowest and highest stored value.
template <bool kReversed>
void FixedPointAdd(const void* raw, const Task& task) {
  const Block& block = BlockOf(raw);
  const Real* numbers = NumbersOf(raw, task);
  const auto number = [=](int i) { return Splat(int32_t(numbers[i])); };
  const I32 own = number(kReversed), other = number(!kReversed), bias = number(2);
  const int32_t shift = numbers[3], zero_point = numbers[4], low = numbers[5], high = numbers[6];
  const auto steps = [=](I32 a, I32 b) { return (a * own + b * other + bias) >> shift; };
  if (block.stage->operand_column_stride) return MapInFours(block, task, zero_point, low, high, steps);
  MapBinary<false, int8_t>(
      block, task, [=](I32 a, I32 b) { return Clamp(steps(a, b) + zero_point, Splat(low), Splat(high)); });
}

// Numbers: each side's Affine, then a Requantizer's.
template <auto kFunction, bool kReversed, class Stored = int8_t>
void ThroughFloat(const void* block, const Task& task) {
  const Real* numbers = NumbersOf(block, task);
  const Affine first(numbers), second(numbers + 2);
  const Requantizer requantize(numbers + 4);
  MapBinary<kReversed, Stored>(BlockOf(block), task, [=](I32 a, I32 b) {
    return requantize(kFunction(first.ToReal(a), second.ToReal(b)));
  });
}

// ThroughFloat for MUL, whose two scales are 1.
template <bool kReversed>
void Multiply(const void* raw, const Task& task) {
  const Block& block = BlockOf(raw);
  if (block.stage->operand_column_stride == 0) return ThroughFloat<Mul, kReversed>(raw, task);
  const Real* numbers = NumbersOf(raw, task);
  const int32_t own_zero = numbers[kReversed ? 3 : 1], other_zero = numbers[kReversed ? 1 : 3];
  const Requantizer requantize(numbers + 4);
  MapInFours(block, task, requantize.zero_point, INT8_MIN, INT8_MAX,
             [=](I32 a, I32 b) { return requantize.Steps(ToFloat(a - own_zero) * ToFloat(b - other_zero)); });
}

// Numbers, as int32: what each byte of the first argument and then of the second is compared by, and the
// results for less, equal and greater.
template <bool kReversed>
void CompareByKeys(const void* block, const Task& task) {
  const auto* numbers = task.At<const int32_t>(BlockOf(block).stage->numbers);
  const int32_t *keys = numbers + 256 * kReversed, *other_keys = numbers + 256 * !kReversed;
  const uint8_t below = numbers[kReversed ? 514 : 512], above = numbers[kReversed ? 512 : 514];
  const uint8_t equal = numbers[513];
  const Int step = BlockOf(block).stage->operand_column_stride;
  ForEachRowWithOperand<uint8_t, uint8_t>(
      BlockOf(block), task, [=](const uint8_t* in, const uint8_t* other, uint8_t* out, Int count) {
        for (Int i = 0; i < count; ++i) {
          const int32_t a = keys[in[i]], b = other_keys[other[i * step]];
          out[i] = ((a < b) & below) | ((a == b) & equal) | ((a > b) & above);
        }
      });
}

constexpr Kernel kKernels[] = {
    {"look_up_int8", LookUpStage, kStageLayout},
    {"flip_sign_int8", FlipSign, kStageLayout},
    {"flip_sign_uint8", FlipSign, kStageLayout},
    {"quantize_float32", Quantize<int8_t>, kStageLayout},
    {"quantize_to_int16_float32", Quantize<int16_t>, kStageLayout},
    {"dequantize_int8", Dequantize<int8_t>, kStageLayout},
    {"dequantize_int16", Dequantize<int16_t>, kStageLayout},
    {"center_int8", Center, kStageLayout},
#ifdef TERCEL_ISA_NEON
    {"split_pairs_int32", SplitPairs, kStageLayout},
#endif
    {"requantize_int32", RequantizeSums, kStageLayout},
    {"compare_int8", CompareByKeys<false>, kStageLayout},
    {"compare_reversed_int8", CompareByKeys<true>, kStageLayout},
    {"fixed_point_add_int8", FixedPointAdd<false>, kStageLayout},
    {"fixed_point_add_reversed_int8", FixedPointAdd<true>, kStageLayout},
    {"scaled_add_int8", ThroughFloat<Add, false>, kStageLayout},
    {"scaled_add_reversed_int8", ThroughFloat<Add, true>, kStageLayout},
    {"scaled_mul_int8", Multiply<false>, kStageLayout},
    {"scaled_mul_reversed_int8", Multiply<true>, kStageLayout},
    {"scaled_div_int8", ThroughFloat<Div, false>, kStageLayout},
    {"scaled_div_reversed_int8", ThroughFloat<Div, true>, kStageLayout},
    {"scaled_div_int16", ThroughFloat<Div, false, int16_t>, kStageLayout},
    {"scaled_div_reversed_int16", ThroughFloat<Div, true, int16_t>, kStageLayout},
    {"scaled_squared_difference_int8", ThroughFloat<SquaredDifference, false>, kStageLayout},
    {"scaled_squared_difference_reversed_int8", ThroughFloat<SquaredDifference, true>, kStageLayout},
    {"scaled_prelu_int8", ThroughFloat<Prelu, false>, kStageLayout},
    {"scaled_prelu_reversed_int8", ThroughFloat<Prelu, true>, kStageLayout},
};

}  // namespace

const KernelList kQuantizedStages = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
