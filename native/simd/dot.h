// The instructions that add the products of four bytes, or of two int16 values, to each 32-bit lane.
#pragma once

#include "simd/vector.h"

// With 256 bits, the same instructions have a VEX encoding, which is AVX-VNNI. The EVEX one stands in for it
// where the assembler or an emulator lacks that.
#if defined(TERCEL_ISA_AVX2) && !defined(TERCEL_EVEX_VNNI)
#define TERCEL_VNNI_PREFIX "%{vex%} "
#elif defined(TERCEL_ISA_AVX2) || defined(TERCEL_ISA_AVX512)
#define TERCEL_VNNI_PREFIX ""
#endif

namespace tercel::TERCEL_ISA {

#ifdef TERCEL_ISA_NEON
constexpr bool kUnsignedInputs = false;

template <int kLane>
TERCEL_INLINE void AddLaneQuadProducts(I32& sum, I32 weights, I32 values) {
  asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(weights), "w"(values), "i"(kLane));
}

TERCEL_INLINE void AddQuadProducts(I32& sum, I32 quad, I32 weights) {
  AddLaneQuadProducts<0>(sum, weights, quad);
}

#ifdef __ARM_FEATURE_MATMUL_INT8
// Two rows of eight bytes times two columns of eight, into sums that are row by row.
TERCEL_INLINE void AddMatrixProduct(I32& sums, I32 rows, I32 columns) {
  asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
}
#endif

#else
// VNNI multiplies unsigned inputs by signed weights.
constexpr bool kUnsignedInputs = true;

TERCEL_INLINE void AddQuadProducts(I32& sum, I32 quad, I32 weights) {
#ifdef TERCEL_VNNI_PREFIX
  asm(TERCEL_VNNI_PREFIX "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(quad), "v"(weights));
#else
  // The stand-in with which the tests run these kernels on a CPU that lacks the instruction.
  TERCEL_UNROLL for (int shift = 0; shift < 32; shift += 8) sum +=
      (quad >> shift & 255) * (weights << (24 - shift) >> 24);
#endif
}

#ifdef TERCEL_VNNI_PREFIX
TERCEL_INLINE void AddFusedPairProducts(I32& sum, I32 a, I32 b) {
  asm(TERCEL_VNNI_PREFIX "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
#endif
#endif

}  // namespace tercel::TERCEL_ISA
