// Functions of float vectors. The transcendental ones are right to a few units in the last place.
#pragma once

#include "simd/vector.h"

namespace tercel::TERCEL_ISA {

constexpr float kInfinity = __builtin_inff();

TERCEL_INLINE F32 Abs(F32 x) { return (F32)((I32)x & INT32_MAX); }
TERCEL_INLINE F32 WithSignOf(F32 magnitude, F32 x) { return (F32)((I32)magnitude | ((I32)x & INT32_MIN)); }

// Ties go away from zero, as in std::round. The addend is the float just under a half.
TERCEL_INLINE I32 RoundAwayToInt(F32 x) {
  return __builtin_convertvector(x + WithSignOf(Splat(0.49999997f), x), I32);
}

// Coefficients run from the highest power down.
template <class... Rest>
TERCEL_INLINE F32 Polynomial(F32 x, float highest, Rest... rest) {
  F32 sum = Splat(highest);
  ((sum = MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// exp(x) = power * (1 + excess), for x in [-88, 88]. The power is zero at the low end.
struct ExpParts {
  F32 power, excess;
};

TERCEL_INLINE ExpParts SplitExp(F32 x) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
  const F32 magic = Splat(12582912.0f + 127);
  const F32 shifted = MulAdd(x, Splat(1.44269504f), magic);
  const F32 n = shifted - magic;
  // ln 2 in two parts, of which the first multiplies exactly.
  const F32 r = MulAdd(n, Splat(2.12194440e-4f), MulAdd(n, Splat(-0.693359375f), x));
  const F32 series = Polynomial(r, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f);
  return {(F32)((I32)shifted << 23), MulAdd(series, r * r, r)};
}

TERCEL_INLINE F32 ExpOfNonPositive(F32 x) {
  const auto [power, excess] = SplitExp(Max(x, Splat(-88.0f)));
  return MulAdd(power, excess, power);
}

// numerator / (1 + exp(-x)). Past 88 the exponential reaches infinity, and so the quotient zero.
TERCEL_INLINE F32 TimesSigmoid(F32 numerator, F32 x) {
  const auto [power, excess] = SplitExp(Clamp(-x, Splat(-88.0f), Splat(89.0f)));
  return numerator / MulAdd(power, excess + 1.0f, Splat(1.0f));
}

TERCEL_INLINE F32 Tanh(F32 x) {
  const auto [power, excess] = SplitExp(Min(Abs(x + x), Splat(20.0f)));
  const F32 exp_minus_one = MulAdd(power, excess, power - 1.0f);
  return WithSignOf(exp_minus_one / (exp_minus_one + 2.0f), x);
}

// x * P(X <= x) for a standard normal X, by formula 7.1.26 of Abramowitz and Stegun.
TERCEL_INLINE F32 Gelu(F32 x) {
  const F32 t = 1.0f / MulAdd(Abs(x), Splat(0.3275911f * 0.70710678f), Splat(1.0f));
  const F32 series = Polynomial(t, 1.061405429f / 2, -1.453152027f / 2, 1.421413741f / 2, -0.284496736f / 2,
                                0.254829592f / 2);
  const F32 tail = series * t * ExpOfNonPositive(x * x * -0.5f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

TERCEL_INLINE F32 GeluByTanh(F32 x) {
  constexpr float kScale = 2 * 0.79788456f;  // (1 + tanh(y)) / 2 is the sigmoid of 2y
  return TimesSigmoid(x, x * MulAdd(x * x, Splat(kScale * 0.044715f), Splat(kScale)));
}

TERCEL_INLINE F32 Square(F32 x) { return x * x; }
TERCEL_INLINE F32 Add(F32 a, F32 b) { return a + b; }
TERCEL_INLINE F32 Sub(F32 a, F32 b) { return a - b; }
TERCEL_INLINE F32 Mul(F32 a, F32 b) { return a * b; }
TERCEL_INLINE F32 Div(F32 a, F32 b) { return a / b; }
TERCEL_INLINE F32 SquaredDifference(F32 a, F32 b) { return Square(a - b); }
TERCEL_INLINE F32 Prelu(F32 x, F32 slope) { return x >= 0 ? x : x * slope; }

}  // namespace tercel::TERCEL_ISA
