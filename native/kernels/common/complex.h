// Complex numbers, one to a lane. A tensor holds each as its real part and then its imaginary part.
#pragma once

#include "kernels/common/transpose.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {

struct Complex {
  F32 re, im;
};

TERCEL_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
TERCEL_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
TERCEL_INLINE Complex operator*(Complex a, Complex b) {
  return {MulAdd(a.re, b.re, -(a.im * b.im)), MulAdd(a.re, b.im, a.im * b.re)};
}

// As hypot. A power of two brings the larger part near 1, so that the squares neither overflow nor vanish.
TERCEL_INLINE F32 Magnitude(Complex z) {
  constexpr int32_t kExponent = 0x7F800000, kLeast = 0x00800000, kMost = 0x7E800000;
  const F32 re = Abs(z.re), im = Abs(z.im);
  const I32 scale = Clamp(Max((I32)re, (I32)im) & kExponent, Splat(kLeast), Splat(kMost));
  const F32 inverse = (F32)(kLeast + kMost - scale), x = re * inverse, y = im * inverse;
  const F32 length = Sqrt(MulAdd(x, x, y * y)) * (F32)scale;
  return ((re == kInfinity) | (im == kInfinity)) ? Splat(kInfinity) : length;
}

// Any count will do. The lanes beyond it are zero.
TERCEL_INLINE F32 LoadOrZero(const float* from, Int count) {
  return count > 0 ? LoadUpTo(from, count) : F32{};
}

template <int... kLane>
TERCEL_INLINE Complex Deinterleave(F32 low, F32 high, LaneList<kLane...>) {
  return {(F32)TERCEL_SHUFFLE((I32)low, (I32)high, (2 * kLane)...),
          (F32)TERCEL_SHUFFLE((I32)low, (I32)high, (2 * kLane + 1)...)};
}

TERCEL_INLINE Complex Deinterleave(F32 low, F32 high) { return Deinterleave(low, high, AllLanes<kLanes>{}); }

// These two touch at most `count` numbers, which is positive.
TERCEL_INLINE Complex LoadComplex(const float* from, Int count) {
  return Deinterleave(LoadUpTo(from, 2 * count), LoadOrZero(from + kLanes, 2 * count - kLanes));
}

TERCEL_INLINE void StoreComplex(float* to, Complex z, Int count) {
  constexpr AllLanes<kLanes> kAll{};
  StoreUpTo(to, (F32)Zip<kLanes, 0>((I32)z.re, (I32)z.im, kAll), 2 * count);
  if (2 * count > kLanes)
    StoreUpTo(to + kLanes, (F32)Zip<kLanes, 1>((I32)z.re, (I32)z.im, kAll), 2 * count - kLanes);
}

}  // namespace tercel::TERCEL_ISA
