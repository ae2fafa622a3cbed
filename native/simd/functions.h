// Functions of float vectors. The transcendental ones are right to a few units in the last place.
#pragma once

#include "simd/vector.h"

namespace tercel::TERCEL_ISA {

constexpr float kInfinity = __builtin_inff(), kLog2E = 1.44269504f;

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

// Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
constexpr float kExponentMagic = 12582912.0f + 127;

// 2^(x * factor) = whole * rest, to 2e-7, for a product in [-127, 128]. `whole` is zero at the low end, and
// infinite at the high end. This takes fewer steps than SplitExp, but keeps the factor's rounding error.
struct PowerParts {
  F32 whole, rest;
};

TERCEL_INLINE PowerParts SplitPowerOfTwo(F32 x, F32 factor) {
  const F32 magic = Splat(kExponentMagic), shifted = MulAdd(x, factor, magic);
  const F32 fraction = MulAdd(x, factor, magic - shifted);
  return {(F32)((I32)shifted << 23), Polynomial(fraction, 0.00132647246f, 0.00967151361f, 0.0555073376f,
                                                0.240222421f, 0.693146978f, 1.0f)};
}

// exp(x) = power * (1 + excess), for x in [-88, 88]. The power is zero at the low end.
struct ExpParts {
  F32 power, excess;
};

TERCEL_INLINE ExpParts SplitExp(F32 x) {
  const F32 magic = Splat(kExponentMagic), shifted = MulAdd(x, Splat(kLog2E), magic);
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
  const auto [whole, rest] = SplitPowerOfTwo(Clamp(x, Splat(-89.0f), Splat(88.0f)), Splat(-kLog2E));
  return numerator / MulAdd(whole, rest, Splat(1.0f));
}

TERCEL_INLINE F32 Tanh(F32 x) {
  const auto [power, excess] = SplitExp(Min(Abs(x + x), Splat(20.0f)));
  const F32 exp_minus_one = MulAdd(power, excess, power - 1.0f);
  return WithSignOf(exp_minus_one / (exp_minus_one + 2.0f), x);
}

// x * P(X <= x) for a standard normal X, to 4e-7 of x. The polynomial is fitted to the tail's power of -1/8.
TERCEL_INLINE F32 Gelu(F32 x) {
  const F32 root =
      Polynomial(Abs(x), 6.50972384e-07f, -6.23305642e-06f, 3.53957287e-05f, -5.80744093e-05f,
                 0.000375950016f, 0.000721089615f, 0.00873319212f, 0.0447502803f, 0.0997363958f, 1.0f);
  const F32 square = root * root, fourth = square * square, tail = 0.5f / (fourth * fourth);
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
