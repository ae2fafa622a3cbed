// Fourier transforms of real frames, and of the columns of their results.
//
// A frame of 2 * `points` samples is transformed as `points` complex numbers, and its bins are then
// untangled.
#include "kernels/elementwise/stage.h"
#include "kernels/rows/butterflies.h"

namespace tercel::TERCEL_ISA {
namespace {

enum Part : Int { kBoth, kReal, kImaginary, kMagnitude };

// Each clip has `clip_frames` frames, which begin `hop` samples apart. A frame has `width` samples, which the
// window multiplies if `has_window`, and then zeros. A row of the output is one Part of the first `bins`
// bins. `places` reverses the bits of a vector's number. `turns` has -i/2 * exp(-pi i k / points) for each
// bin k: the real parts, and from `turn_stride` on the imaginary ones. Only SpreadFrames has
// `cross_twiddles`.
TERCEL_ARGS(FourierArgs, {
  Ref in, window, out, places, twiddles, cross_twiddles, turns, stages;
  Int frames, task_frames, clip_frames, clip_stride, hop, width, has_window, points, bins, part, turn_stride,
      stage_count;
});

// Each matrix has `in_rows` rows, and is transformed as if zeros made them `points`.
TERCEL_ARGS(FourierColumnsArgs, {
  Ref in, out, places, twiddles;
  Int in_rows, points, columns, strips, task_strips;
});

// The scratch holds two planes of `count` vectors, each with this many of room, one of which comes before it.
constexpr Int kSpareVectors = 3;

TERCEL_INLINE Planes ScratchPlanes(const Task& task, Int count) {
  F32* re = reinterpret_cast<F32*>(task.scratch) + 1;
  return {re, re + count + kSpareVectors};
}

template <int kBlock, int... kLane>
TERCEL_INLINE void SwapBlocks(F32* rows, LaneList<kLane...>) {
  TERCEL_UNROLL for (int r = 0; r < kLanes; ++r) {
    if (r & kBlock) continue;
    const I32 a = (I32)rows[r], b = (I32)rows[r + kBlock];
    rows[r] = (F32)TERCEL_SHUFFLE(a, b, (kLane & kBlock ? kLanes + kLane - kBlock : kLane)...);
    rows[r + kBlock] = (F32)TERCEL_SHUFFLE(a, b, (kLane & kBlock ? kLanes + kLane : kLane + kBlock)...);
  }
}

// Of kLanes vectors: first each square of four, and then the squares themselves.
TERCEL_INLINE void TransposeVectors(F32* rows) {
  constexpr AllLanes<kLanes> kAll{};
  TERCEL_UNROLL for (int round = 0; round < 2; ++round) {
    TERCEL_UNROLL for (int r = 0; r < kLanes; r += 4) {
      const I32 a = (I32)rows[r], b = (I32)rows[r + 1], c = (I32)rows[r + 2], d = (I32)rows[r + 3];
      rows[r] = (F32)Zip<4, 0>(a, c, kAll), rows[r + 1] = (F32)Zip<4, 1>(a, c, kAll);
      rows[r + 2] = (F32)Zip<4, 0>(b, d, kAll), rows[r + 3] = (F32)Zip<4, 1>(b, d, kAll);
    }
  }
  if constexpr (kLanes > 4) SwapBlocks<4 % kLanes>(rows, kAll);
  if constexpr (kLanes > 8) SwapBlocks<8 % kLanes>(rows, kAll);
}

template <int... kLane>
TERCEL_INLINE F32 Reversed(F32 x, LaneList<kLane...>) {
  return (F32)TERCEL_SHUFFLE((I32)x, (I32)x, (kLanes - 1 - kLane)...);
}

constexpr int WithBitsReversed(int lane) {
  return (lane % 2 * 8 + lane / 2 % 2 * 4 + lane / 4 % 2 * 2 + lane / 8) / (16 / kLanes);
}

// Bin k, from the points k and `points` - k.
TERCEL_INLINE Complex Untangle(Complex point, Complex mirrored, Complex turn) {
  const Complex odd = turn * Complex{point.re - mirrored.re, point.im + mirrored.im};
  return {MulAdd(point.re + mirrored.re, Splat(0.5f), odd.re),
          MulAdd(point.im - mirrored.im, Splat(0.5f), odd.im)};
}

// TFLite gives the bins that are real an imaginary part of -0, which decides whether their phase is pi or
// -pi.
TERCEL_INLINE F32 MinusZero() { return (F32)Splat(INT32_MIN); }

// For the bins from `first` on, of which 0 and `last` are real.
TERCEL_INLINE F32 ZeroAtEnds(F32 im, Int first, Int last) {
  const I32 numbers = LaneNumbers() + int32_t(first);
  return ((numbers == 0) | (numbers == int32_t(last))) ? MinusZero() : im;
}

TERCEL_INLINE F32 PartOf(Complex z, Int part) {
  return part == kMagnitude ? Magnitude(z) : part == kReal ? z.re : z.im;
}

// The tensors of a step.
struct Frames {
  const FourierArgs args;
  const Task& task;
  const float* window = args.has_window ? task.At<const float>(args.window) : nullptr;
  const Int row_floats = args.part == kBoth ? 2 * args.bins : args.bins;
  const Int begin = task.index * args.task_frames, end = Min(begin + args.task_frames, args.frames);
  Int clip = begin / args.clip_frames, frame_in_clip = begin % args.clip_frames;

  // The task's frames, one after the other.
  TERCEL_INLINE const float* Next() {
    const float* in = task.At<const float>(args.in) + clip * args.clip_stride + frame_in_clip * args.hop;
    if (++frame_in_clip == args.clip_frames) frame_in_clip = 0, ++clip;
    return in;
  }

  TERCEL_INLINE float* Out(Int frame) const { return task.At<float>(args.out) + frame * row_floats; }

  TERCEL_INLINE F32 Samples(const float* in, Int at) const {
    const Int rest = args.width - at;
    if (rest >= kLanes) return window ? Load(in + at) * Load(window + at) : Load(in + at);
    return rest > 0 ? LastSamples(in + at, window ? window + at : nullptr, rest) : F32{};
  }

  __attribute__((noinline)) static F32 LastSamples(const float* in, const float* window, Int count) {
    return window ? LoadFirst(in, count) * LoadFirst(window, count) : LoadFirst(in, count);
  }

  TERCEL_INLINE void Finish(Int first, Int count) const {
    RunStages({Out(first), Out(first), args.bins, args.bins, count, args.bins, first, 0, 0,
               task.At<Stage>(args.stages)},
              args.stage_count, task);
  }
};

// Each lane has a frame of its own.
void FramesInLanes(const FourierArgs& args, const Task& task) {
  Frames frames{args, task};
  const Int points = args.points, bins = args.bins, part = args.part;
  const int32_t* places = task.At<const int32_t>(args.places);
  const float *turns = task.At<const float>(args.turns), *turns_im = turns + args.turn_stride;
  const Planes x = ScratchPlanes(task, points);
  for (Int first = frames.begin; first < frames.end; first += kLanes) {
    const Int count = Min(kLanes, frames.end - first);
    const float* in[kLanes];
    for (Int lane = 0; lane < kLanes; ++lane) in[lane] = lane < count ? frames.Next() : in[0];
    for (Int point = 0; point < points; point += kLanes / 2) {
      F32 samples[kLanes];
      TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) samples[lane] =
          frames.Samples(in[lane], 2 * point);
      TransposeVectors(samples);
      TERCEL_UNROLL for (int p = 0; p < kLanes / 2; ++p) {
        if (point + p < points) x.Set(places[point + p], {samples[2 * p], samples[2 * p + 1]});
      }
    }
    Transform(x, points, task.At<const float>(args.twiddles));
    x.Set(points, x[0]);
    const auto bin = [&](Int wanted) __attribute__((always_inline)) {
      const Int k = Min(wanted, points);
      const Complex z = Untangle(x[k], x[points - k], {Splat(turns[k]), Splat(turns_im[k])});
      return Complex{z.re, k & (points - 1) ? z.im : MinusZero()};
    };
    for (Int at = 0; at < frames.row_floats; at += kLanes) {
      F32 values[kLanes];
      if (part == kBoth) {
        for (int v = 0; v < kLanes; v += 2) {
          const Complex z = bin((at + v) / 2);
          values[v] = z.re, values[v + 1] = z.im;
        }
      } else {
        for (int v = 0; v < kLanes; ++v) values[v] = at + v < bins ? PartOf(bin(at + v), part) : F32{};
      }
      TransposeVectors(values);
      for (Int lane = 0; lane < count; ++lane) {
        // A short row may run over into the task's later ones, which saves a partial store.
        const Int rows = frames.row_floats < kLanes ? frames.end - first - lane : 1;
        StoreUpTo(frames.Out(first + lane) + at, values[lane], rows * frames.row_floats - at);
      }
    }
    frames.Finish(first, count);
  }
}

// One frame fills the lanes. Its points are a matrix of kLanes rows, whose columns are transformed first.
// Each result is multiplied by one of `cross_twiddles`, and then each row is transformed in a lane.
void SpreadFrames(const FourierArgs& args, const Task& task) {
  Frames frames{args, task};
  const Int points = args.points, columns = points / kLanes, bins = args.bins, part = args.part;
  const int32_t* places = task.At<const int32_t>(args.places);
  const float *turns = task.At<const float>(args.turns), *turns_im = turns + args.turn_stride;
  const float* twiddles = task.At<const float>(args.twiddles);
  const Planes x = ScratchPlanes(task, columns);
  for (Int frame = frames.begin; frame < frames.end; ++frame) {
    const float *in = frames.Next(), *cross = task.At<const float>(args.cross_twiddles);
    for (Int column = 0; column < columns; column += kLanes) {
      F32 re[kLanes], im[kLanes];
      const Planes square{re, im};
      TERCEL_UNROLL for (int row = 0; row < kLanes; ++row) {
        const Int at = 2 * (row * columns + column);
        square.Set(WithBitsReversed(row),
                   Deinterleave(frames.Samples(in, at), frames.Samples(in, at + kLanes)));
      }
      TransformSquare(square, twiddles);
      TERCEL_UNROLL for (int row = 1; row < kLanes; ++row, cross += 2 * kLanes) {
        square.Set(row, square[row] * Complex{Load(cross), Load(cross + kLanes)});
      }
      TransposeVectors(re);
      TERCEL_UNROLL for (int c = 0; c < kLanes; ++c) x.re[places[column + c]] = re[c];
      TransposeVectors(im);
      TERCEL_UNROLL for (int c = 0; c < kLanes; ++c) x.im[places[column + c]] = im[c];
    }
    Transform(x, columns, twiddles);
    x.Set(columns, x[0]);
    x.Set(-1, {F32{}, F32{}});  // the idle lanes of the last bin read it
    float* out = frames.Out(frame);
    for (Int k = 0; k < bins; k += kLanes) {
      const auto mirrored = [=](const F32* plane) {
        return Reversed(Load(reinterpret_cast<const float*>(plane) + points - k - (kLanes - 1)),
                        AllLanes<kLanes>{});
      };
      Complex z =
          Untangle(x[k / kLanes], {mirrored(x.re), mirrored(x.im)}, {Load(turns + k), Load(turns_im + k)});
      if (!(k & (points - 1))) z.im = ZeroAtEnds(z.im, k, points);
      part == kBoth ? StoreComplex(out + 2 * k, z, bins - k) : StoreUpTo(out + k, PartOf(z, part), bins - k);
    }
    frames.Finish(frame, 1);
  }
}

// A strip is a vector of one matrix's columns.
void Columns(const FourierColumnsArgs& args, const Task& task) {
  const Int points = args.points, columns = args.columns, matrix_strips = DivideUp(columns, kLanes);
  const Int begin = task.index * args.task_strips, end = Min(begin + args.task_strips, args.strips);
  const int32_t* places = task.At<const int32_t>(args.places);
  const Planes x = ScratchPlanes(task, points);
  Int matrix = begin / matrix_strips, column = begin % matrix_strips * kLanes;
  for (Int strip = begin; strip < end; ++strip) {
    // A row of only one strip may run over into the task's later ones, of which each matrix has one at least.
    const Int row_room = matrix_strips == 1 ? columns : 0,
              count = columns - column + (end - strip - 1) * row_room;
    const float* in = task.At<const float>(args.in) + 2 * (matrix * args.in_rows * columns + column);
    float* out = task.At<float>(args.out) + 2 * (matrix * points * columns + column);
    for (Int row = 0; row < args.in_rows; ++row) {
      x.Set(places[row], LoadComplex(in + 2 * row * columns, count + (args.in_rows - 1 - row) * row_room));
    }
    for (Int row = args.in_rows; row < points; ++row) x.Set(places[row], {F32{}, F32{}});
    Transform(x, points, task.At<const float>(args.twiddles));
    for (Int row = 0; row < points; row += points / 2) x.im[row] = ZeroAtEnds(x.im[row], column, columns - 1);
    for (Int row = 0; row < points; ++row) {
      StoreComplex(out + 2 * row * columns, x[row], count + (points - 1 - row) * row_room);
    }
    if (column += kLanes; column >= columns) column = 0, ++matrix;
  }
}

constexpr Kernel kKernels[] = {
    {"fourier_lanes_float32", Entry<FourierArgs, FramesInLanes>, kFourierArgsLayout, kSpareVectors},
    {"fourier_spread_float32", Entry<FourierArgs, SpreadFrames>, kFourierArgsLayout, kSpareVectors},
    {"fourier_columns_float32", Entry<FourierColumnsArgs, Columns>, kFourierColumnsArgsLayout, kSpareVectors},
};

}  // namespace

extern const KernelList kFourierKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
