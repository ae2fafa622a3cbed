// Exponentials, logarithms, powers and sines of any float. Each is right to a few units in the last place,
// and treats zero, infinity and NaN as the C library does.
#pragma once

#include "simd/rounding.h"

namespace tercel::TERCEL_ISA {

using F64 = double __attribute__((vector_size(kVectorBytes)));
using I64 = int64_t __attribute__((vector_size(kVectorBytes)));

constexpr float kNan = __builtin_nanf("");
constexpr double kLn2 = 0.6931471805599453, kPi = 3.141592653589793;
// Adding 1.5 * 2^52 rounds a double to an integer, and leaves that in the low bits.
constexpr double kDoubleRounder = 6755399441055744.0;

TERCEL_INLINE F64 MulAdd(F64 a, F64 b, F64 c) { return a * b + c; }

// Applies a function of doubles to each half of the lanes.
template <class Function, class... Floats>
TERCEL_INLINE F32 InDoubles(Function function, Floats... values) {
  using Half = float __attribute__((vector_size(kVectorBytes / 2)));
  Half halves[2];
  TERCEL_UNROLL for (int h = 0; h < 2; ++h) {
    const F64 result =
        function(__builtin_convertvector(LoadAs<Half>(reinterpret_cast<const Half*>(&values) + h), F64)...);
    halves[h] = __builtin_convertvector(result, Half);
  }
#if defined(TERCEL_ISA_AVX512)  // through memory, the load would wait for both stores to retire
  return _mm512_insertf32x8(_mm512_maskz_broadcast_f32x8(0xFF, halves[0]), halves[1], 1);
#elif defined(TERCEL_ISA_AVX2)
  return _mm256_set_m128(halves[1], halves[0]);
#else
  return F32{halves[0][0], halves[0][1], halves[1][0], halves[1][1]};
#endif
}

TERCEL_INLINE F32 Exp(F32 x) {
  const auto [power, excess] = SplitExp(Clamp(x, Splat(-88.0f), Splat(89.0f)));
  // The power is infinite before the result is, so a factor of two is held back.
  const I32 held_back = (x > 0) & (1 << 23);
  const F32 lesser = (F32)((I32)power - held_back);
  return MulAdd(lesser, excess, lesser) * (F32)((I32)Splat(1.0f) + held_back);
}

TERCEL_INLINE F32 Elu(F32 x) {
  const auto [power, excess] = SplitExp(Max(x, Splat(-20.0f)));
  return x < 0 ? MulAdd(power, excess, power - 1.0f) : x;
}

// |x| = 2^exponent * fraction, with the fraction between the square roots of 1/2 and 2. The exponent of zero
// is minus infinity, and that of infinity or NaN is itself.
struct LogParts {
  F32 exponent, fraction;
};

TERCEL_INLINE LogParts SplitBits(I32 bits) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3;
  bits -= kRootOfHalf;
  return {ToFloat(bits >> 23), (F32)((bits & ((1 << 23) - 1)) + kRootOfHalf)};
}

TERCEL_INLINE LogParts SplitLog(F32 x) {
  // Arithmetic takes a denormal for zero, but its bits count multiples of 2^-149.
  const I32 bits = (I32)Abs(x);
  const auto [exponent, fraction] = SplitBits(bits < (1 << 23) ? (I32)ToFloat(bits) - (149 << 23) : bits);
  return {bits == 0 ? Splat(-kInfinity) : Abs(x) < kInfinity ? exponent : Abs(x), fraction};
}

// ln(f) = 2 atanh((f - 1) / (f + 1)).
TERCEL_INLINE F32 LogOfParts(LogParts parts) {
  const F32 s = (parts.fraction - 1.0f) / (parts.fraction + 1.0f);
  const F32 series = Polynomial(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f);
  return MulAdd(parts.exponent, Splat(float(kLn2)), s * series);
}

// With one more in the exponent, all but the positive normal numbers have small or negative bits.
TERCEL_INLINE I32 IsUnusualForLog(F32 x) { return (I32)x + (1 << 23) < (2 << 23); }
TERCEL_INLINE F32 UsualLog(F32 x) { return LogOfParts(SplitBits((I32)x)); }
TERCEL_INLINE F32 Log(F32 x) { return x < 0 ? Splat(kNan) : LogOfParts(SplitLog(x)); }

// (2^exponent * fraction)^y. Doubles keep a large y from magnifying the logarithm's error, and make a result
// that a float can hold, such as 2^10, exact.
TERCEL_INLINE F64 PowerOfParts(F64 exponent, F64 fraction, F64 y) {
  const F64 s = (fraction - 1) / (fraction + 1), one = 1 - F64{};
  F64 series = one * (2.0 / 13);
  TERCEL_UNROLL for (int n = 11; n > 0; n -= 2) series = series * (s * s) + 2.0 / n;
  F64 twos = (s * series * (1 / kLn2) + exponent) * y;
  twos = twos < -200 ? one * -200 : twos;
  twos = twos > 200 ? one * 200 : twos;
  const F64 shifted = twos + (kDoubleRounder + 1023), r = (twos - (shifted - (kDoubleRounder + 1023))) * kLn2;
  const F64 r2 = r * r, r4 = r2 * r2;
  const F64 low = (r + 1) + (r * (1.0 / 6) + 0.5) * r2;
  const F64 middle = (r * (1.0 / 120) + 1.0 / 24) + (r * (1.0 / 5040) + 1.0 / 720) * r2;
  const F64 high = r * (1.0 / 362880) + 1.0 / 40320;
  return ((high * r4 + middle) * r4 + low) * (F64)((I64)shifted << 52);
}

inline F32 Pow(F32 x, F32 y) {
  const auto [exponent, fraction] = SplitLog(x);
  F32 power = InDoubles([](F64 e, F64 f, F64 p) { return PowerOfParts(e, f, p); }, exponent, fraction, y);
  power = Abs(x) == 1 ? Splat(1.0f) : power;
  power = y == 0 ? Splat(1.0f) : power;
  if (!AnyLane((I32)x < 0)) return power;
  const I32 is_whole = RoundToEven(y) == y, is_odd = is_whole & (RoundToEven(y * 0.5f) != y * 0.5f);
  const I32 is_complex = (x < 0) & (x > -kInfinity) & ~is_whole;
  return is_complex ? Splat(kNan) : (F32)((I32)power | ((I32)x & is_odd & INT32_MIN));
}

// The angle within a quarter turn of zero whose sine is the sine, or the cosine, of x. `V` is F32 or F64, and
// `rounder` is 1.5 times the power of two at which its steps are 1.
template <bool kCosine, class V, class T>
TERCEL_INLINE V QuarterAngle(V x, T rounder) {
  const auto constant = [](double value) { return T(value) - V{}; };
  const V shifted = (kCosine ? MulAdd(x, constant(1 / kPi), constant(0.5)) + rounder
                             : MulAdd(x, constant(1 / kPi), constant(rounder)));
  const V half_turns = kCosine ? shifted - rounder - T(0.5) : shifted - rounder;
  // Pi in four parts, of which three are short enough to multiply exactly.
  x = MulAdd(half_turns, constant(-0x1.92p+1), x);
  x = MulAdd(half_turns, constant(-0x1.fbp-11), x);
  x = MulAdd(half_turns, constant(-0x1.51p-21), x);
  x = MulAdd(half_turns, constant(-0x1.0b4611a626331p-33), x);
  using Bits = decltype(x < x);
  return (V)((Bits)x ^ (Bits)shifted << (8 * sizeof(T) - 1));
}

TERCEL_INLINE F32 SineOfQuarterAngle(F32 r) {
  const F32 series = Polynomial(r * r, 1.0f / 6227020800, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040,
                                1.0f / 120, -1.0f / 6);
  return Clamp(MulAdd(series, r * r * r, r), Splat(-1.0f), Splat(1.0f));
}

constexpr float kLargestFloatAngle = 16384, kLargestDoubleAngle = 1e9;

TERCEL_INLINE I32 IsLargeAngle(F32 x) { return Abs(x) > kLargestFloatAngle; }

// Lanes with small angles keep `usual`, so that no result depends on its neighbours.
template <bool kCosine>
__attribute__((noinline)) F32 SineOfLargeAngles(F32 x, F32 usual) {
  const F32 angle = InDoubles([](F64 wide) { return QuarterAngle<kCosine>(wide, kDoubleRounder); }, x);
  F32 result = IsLargeAngle(x) ? SineOfQuarterAngle(angle) : usual;
  if (!AnyLane(Abs(x) > kLargestDoubleAngle)) return result;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (__builtin_fabsf(x[lane]) > kLargestDoubleAngle) {
      result[lane] = kCosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    }
  }
  return result;
}

template <bool kCosine>
TERCEL_INLINE F32 UsualSine(F32 x) {
  return SineOfQuarterAngle(QuarterAngle<kCosine>(x, 12582912.0f));
}

template <bool kCosine>
TERCEL_INLINE F32 Sine(F32 x) {
  const F32 usual = UsualSine<kCosine>(x);
  return AnyLane(IsLargeAngle(x)) ? SineOfLargeAngles<kCosine>(x, usual) : usual;
}

}  // namespace tercel::TERCEL_ISA
