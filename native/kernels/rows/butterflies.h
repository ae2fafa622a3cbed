// A complex Fourier transform in each lane: in place, by decimation in time, with a radix of 4.
// Its input is in the order of reversed bits, and its output in the natural one.
#pragma once

#include "kernels/common/complex.h"

namespace tercel::TERCEL_ISA {

// Vectors of complex numbers, with their two parts in separate arrays.
struct Planes {
  F32 *re, *im;

  TERCEL_INLINE Complex operator[](Int at) const { return {re[at], im[at]}; }
  TERCEL_INLINE void Set(Int at, Complex z) const { re[at] = z.re, im[at] = z.im; }
  TERCEL_INLINE Planes From(Int at) const { return {re + at, im + at}; }
};

TERCEL_INLINE Complex SplatComplex(const float* parts) { return {Splat(parts[0]), Splat(parts[1])}; }

// Stores a + b / i and a - b / i.
TERCEL_INLINE void SetTurned(Planes x, Int first, Int second, Complex a, Complex b) {
  x.Set(first, {a.re + b.im, a.im - b.re});
  x.Set(second, {a.re - b.im, a.im + b.re});
}

TERCEL_INLINE void Butterfly(Planes x, Int quarter, Complex a, Complex b, Complex c, Complex d) {
  x.Set(0, (a + b) + (c + d));
  x.Set(2 * quarter, (a + b) - (c + d));
  SetTurned(x, quarter, 3 * quarter, a - b, c - d);
}

// Joins four transforms of `quarter` points. With w = exp(-2 pi i j / (4 * quarter)), entry quarter + j of
// `twiddles` holds w, its square and its cube.
TERCEL_INLINE void JoinQuarters(Planes x, Int quarter, const float* twiddles) {
  const float* w = twiddles + 6 * quarter;
  for (Int j = 0; j < quarter; ++j, w += 6) {
    const Planes at = x.From(j);
    Butterfly(at, quarter, at[0], at[quarter] * SplatComplex(w + 2), at[2 * quarter] * SplatComplex(w),
              at[3 * quarter] * SplatComplex(w + 4));
  }
}

TERCEL_INLINE void TransformFour(Planes x) { Butterfly(x, 1, x[0], x[1], x[2], x[3]); }

TERCEL_INLINE void TransformEight(Planes x) {
  constexpr float kRoot = 0.70710678f;
  F32 re[8], im[8];
  const Planes y{re, im};
  Butterfly(y, 1, x[0], x[1], x[2], x[3]);
  Butterfly(y.From(4), 1, x[4], x[5], x[6], x[7]);
  const auto eighth = [](Complex z) { return Complex{(z.re + z.im) * kRoot, (z.im - z.re) * kRoot}; };
  x.Set(0, y[0] + y[4]), x.Set(4, y[0] - y[4]);
  x.Set(1, y[1] + eighth(y[5])), x.Set(5, y[1] - eighth(y[5]));
  SetTurned(x, 2, 6, y[2], y[6]);
  SetTurned(x, 3, 7, y[3], eighth(y[7]));
}

// Of kLanes points.
TERCEL_INLINE void TransformSquare(Planes x, const float* twiddles) {
  if constexpr (kLanes == 8) return TransformEight(x);
  TERCEL_UNROLL for (int first = 0; first < kLanes; first += 4) TransformFour(x.From(first));
  if constexpr (kLanes == 16) JoinQuarters(x, 4, twiddles);
}

// `points` is a power of two. A long transform finishes each quarter while that is in cache.
inline void Transform(Planes x, Int points, const float* twiddles) {
  constexpr Int kCachedPoints = (16 << 10) / sizeof(Complex);
  Int done;  // the length of the transforms so far
  if (points > kCachedPoints) {
    done = points / 4;
    for (Int first = 0; first < points; first += done) Transform(x.From(first), done, twiddles);
  } else if (points < 4) {
    if (const Complex a = x[0], b = x[points - 1]; points == 2) x.Set(0, a + b), x.Set(1, a - b);
    return;
  } else if (points & 0x55555555) {
    done = 4;
    for (Int first = 0; first < points; first += done) TransformFour(x.From(first));
  } else {
    done = 8;
    for (Int first = 0; first < points; first += done) TransformEight(x.From(first));
  }
  for (; done < points; done *= 4) {
    for (Int first = 0; first < points; first += 4 * done) JoinQuarters(x.From(first), done, twiddles);
  }
}

}  // namespace tercel::TERCEL_ISA
