// Products of bytes, for the CPUs that have a dot product: Arm's dotprod and i8mm, and x86's VNNI.
//
// If the weights have a zero point, its product with each row is worked out first and taken from the row's
// sums.
#include "kernels/products/byte_inputs.h"
#include "kernels/products/panel_tiles.h"
#include "kernels/products/quad_tiles.h"

namespace tercel::TERCEL_ISA {
namespace {

struct QuadMath : IntegerMath<QuadMath, AddQuadProducts> {
  static constexpr bool kHasRowTerms = true;
  [[maybe_unused]] static constexpr int kDepth = 4;

#ifdef TERCEL_ISA_NEON
  template <int kLane, int kColumn, int kRows, int kVectors>
  static TERCEL_INLINE void AccumulateLane(I32 (&tile)[kRows][kVectors], I32 weights,
                                           const I32 (&inputs)[kRows]) {
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
        AddLaneQuadProducts<kLane>(tile[r][kColumn], weights, inputs[r]);
  }
#endif
};

#ifdef __ARM_FEATURE_MATMUL_INT8
// Weights are [depth / 8][column][8]. While it is summed, a vector holds two rows by two columns.
struct MatrixMath : QuadMath {
  static constexpr int kDepth = 8;
  static constexpr int Rows(int vectors) { return vectors == kPanelVectors ? 6 : 8; }

  static TERCEL_INLINE I32 Lows(I32 a, I32 b) { return TERCEL_SHUFFLE(a, b, 0, 1, 4, 5); }
  static TERCEL_INLINE I32 Highs(I32 a, I32 b) { return TERCEL_SHUFFLE(a, b, 2, 3, 6, 7); }

  template <int kPairs, int kBlocks>
  static TERCEL_INLINE void AddEight(I32 (&sums)[kPairs][kBlocks], const I32 (&inputs)[kPairs],
                                     const char* weights) {
    I32 current = LoadInOrder<I32>(weights);
    TERCEL_UNROLL for (int block = 0; block < kBlocks; ++block) {
      const I32 following =
          block + 1 < kBlocks ? LoadInOrder<I32>(weights + (block + 1) * kVectorBytes) : current;
      TERCEL_UNROLL for (int pair = 0; pair < kPairs; ++pair)
          AddMatrixProduct(sums[pair][block], inputs[pair], current);
      current = following;
    }
  }

  // An odd last row is paired with itself.
  template <int kRows, int kVectors>
  static TERCEL_INLINE void Sweep(const Panel& panel, const char* const (&rows)[kRows],
                                  I32 (&tile)[kRows][kVectors], Prefetcher& prefetcher) {
    constexpr int kPairs = (kRows + 1) / 2, kStepBytes = 2 * kVectors * kVectorBytes;
    const auto second = [](int pair) { return 2 * pair + 1 < kRows ? 2 * pair + 1 : 2 * pair; };
    I32 sums[kPairs][2 * kVectors];
    TERCEL_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[pair][2 * v] = Lows(tile[2 * pair][v], tile[second(pair)][v]);
        sums[pair][2 * v + 1] = Highs(tile[2 * pair][v], tile[second(pair)][v]);
      }
    }
    const char* weights = panel.weights;
    for (const Segment* segment = panel.segments; segment != panel.segments + panel.segment_count;
         ++segment) {
      const Int end = segment->offset_bytes + segment->length * 4;
      for (Int offset = segment->offset_bytes; offset != end; offset += 8, weights += kStepBytes) {
        I32 inputs[kPairs];
        TERCEL_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
          inputs[pair] = vcombine_s32(LoadAs<int32x2_t>(rows[2 * pair] + offset),
                                      LoadAs<int32x2_t>(rows[second(pair)] + offset));
        }
        prefetcher.Advance();
        AddEight(sums, inputs, weights);
      }
    }
    TERCEL_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        tile[second(pair)][v] = Highs(sums[pair][2 * v], sums[pair][2 * v + 1]);
        tile[2 * pair][v] = Lows(sums[pair][2 * v], sums[pair][2 * v + 1]);
      }
    }
  }
};
using Math = MatrixMath;
#else
using Math = QuadMath;
#endif

void MultiplyBytes(const Panel& panel, const QuantizedOutput* output) {
  MultiplyPanelWith<Math>(panel, output);
}

struct Requantizing : ProductOf<QuantizedOutput, I32, true> {
  static TERCEL_INLINE void BeginBand(const GemmArgs& args, const Task& task, Panel& panel) {
    static constexpr int32_t kZeros[kLanes] = {};
    panel.row_terms = nullptr;
    Panel terms = panel;
    terms.weights = task.At<const char>(args.zero_point_weights);
    if (!terms.weights) return;
    terms.segments = task.At<const Segment>(args.segments), terms.segment_count = args.segment_count;
    terms.depth = args.depth, terms.columns = kLanes;
    terms.start = reinterpret_cast<const char*>(kZeros), terms.start_stride_bytes = 0;
    panel.row_terms = terms.sums = task.scratch + args.terms_offset;
    MultiplyBytes(terms, nullptr);
  }

  static TERCEL_INLINE void Multiply(Panel panel, const Output& output) {
    if (panel.start_stride_bytes) panel.row_terms = nullptr;  // the first block took them
    MultiplyBytes(panel, &output);
  }
};

template <class Output>
using BytesIntoSums = IntoSums<Output, MultiplyBytes>;

struct DotSums {
  using Partial = I32;
  static constexpr Int kMostItems = 1 << 12;
  static TERCEL_INLINE void Add(I32& sum, I32 quad, I32 weights) { AddQuadProducts(sum, quad, weights); }
  static TERCEL_INLINE I32 Total(I32 sum) { return sum; }
};

#ifdef __ARM_FEATURE_MATMUL_INT8  // its weights are not laid out in fours
template <class Output>
using Nibbles = Unpacking<BytesIntoSums<Output>, NibblesAsBytes>;
#else
template <class Output>
using Nibbles = OfNibbles<BytesIntoSums<Output>, DotSums>;
#endif

#define TERCEL_DOT(name) (kUnsignedInputs ? "unsigned_dot_" name : "dot_" name)
constexpr int kRows = Math::Rows(kPanelVectors);
constexpr Kernel kKernels[] = {
    GemmKernel<StoredInput, Requantizing>(TERCEL_DOT("int8"), Math::kDepth, kRows),
    GemmKernel<DynamicInput, BytesIntoSums<DequantizedOutput>>(TERCEL_DOT("dynamic"), Math::kDepth, kRows),
    GemmKernel<StoredInput, Nibbles<QuantizedOutput>>(TERCEL_DOT("int4_int8"), Math::kDepth, kRows),
    GemmKernel<DynamicInput, Nibbles<DequantizedOutput>>(TERCEL_DOT("int4_dynamic"), Math::kDepth, kRows),
    GemmKernel<DynamicInput, OfNibbles<BlockProduct<DotSums>, DotSums>>(TERCEL_DOT("int4_blocks"), 4),
    GemmKernel<DynamicInput, Unpacking<BlockProduct<DotSums>, AsStored>>(TERCEL_DOT("int8_blocks"), 4),
};

}  // namespace

extern const KernelList kExtension = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
