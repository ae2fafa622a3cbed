// Turns the sums of a convolution or matrix product into its output, a matrix of pixels by channels.
// The common steps happen in registers. The others are stages, run on each finished block.
#pragma once

#include "kernels/elementwise/stage.h"

namespace tercel::TERCEL_ISA {

// A float output, in order: add the residual, which may have fewer channels than the output; multiply
// negative values by the slope; clamp. An int8 output: scale, round, add the zero point, clamp.
// Sums that are floats get their offsets first. From 8 lanes on, where RoundToInt takes all of 32 bits, an
// int8 output without `clamps` only saturates, and has no offsets. Then the stages run. Strides count
// elements. The arrays with a value for each channel are padded by two vectors.
TERCEL_ARGS(Epilogue, {
  Ref out, residual, slope, scales, offsets, pixel_scales, pixel_zero_points, weight_sums, stages;
  Int out_stride, residual_stride, residual_channels, stage_count, clamps, zero_point;
  Real low, high;
});

template <class Item>
class OutputMatrix {
 public:
  TERCEL_INLINE OutputMatrix(const Epilogue& epilogue, const Task& task)
      : epilogue_(epilogue), task_(task), out_(task.At<Item>(epilogue.out)), stride_(epilogue.out_stride) {}

  TERCEL_INLINE void RunStages(Int pixel, Int pixels, Int column, Int columns) const {
    Item* block = At(pixel, column);
    TERCEL_ISA::RunStages({block, block, stride_, stride_, pixels, columns, pixel, column, 0,
                           task_.At<Stage>(epilogue_.stages)},
                          epilogue_.stage_count, task_);
  }

  TERCEL_INLINE bool has_stages() const { return epilogue_.stage_count != 0; }

 protected:
  TERCEL_INLINE Item* At(Int pixel, Int column) const { return out_ + pixel * stride_ + column; }

  const Epilogue& epilogue_;
  const Task& task_;
  Item* out_;
  Int stride_;
};

class FloatOutput : public OutputMatrix<float> {
 public:
  TERCEL_INLINE FloatOutput(const Epilogue& epilogue, const Task& task)
      : OutputMatrix(epilogue, task),
        residual_(task.At<const float>(epilogue.residual)),
        slope_(task.At<const float>(epilogue.slope)),
        low_(epilogue.low),
        high_(epilogue.high) {}

  // Writes the first `rows` rows of the tile, which are consecutive pixels, and its first `columns` columns.
  // Only the last vector may be partial.
  template <int kRows, int kVectors>
  TERCEL_INLINE void Write(F32 (&tile)[kRows][kVectors], Int pixel, Int rows, Int column, Int columns) const {
    if (residual_) AddResidual(tile, pixel, rows, column);
    if (slope_) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const F32 slope = Load(slope_ + column + v * kLanes);
        TERCEL_UNROLL for (auto& row : tile) row[v] = row[v] < 0 ? row[v] * slope : row[v];
      }
    }
    if (epilogue_.clamps) {
      const F32 low = Splat(low_), high = Splat(high_);
      TERCEL_UNROLL for (auto& row : tile) {
        TERCEL_UNROLL for (F32& value : row) value = Clamp(value, low, high);
      }
    }
    columns == kVectors* kLanes ? Put<true>(tile, At(pixel, column), rows, kLanes)
                                : Put<false>(tile, At(pixel, column), rows, columns % kLanes);
  }

 private:
  template <int kRows, int kVectors>
  TERCEL_INLINE void AddResidual(F32 (&tile)[kRows][kVectors], Int pixel, Int rows, Int column) const {
    const Int stride = epilogue_.residual_stride;
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Int available = epilogue_.residual_channels - column - v * kLanes;
      const float* from = residual_ + pixel * stride + column + v * kLanes;
      if (available >= kLanes) {
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r, from += stride) {
          if (r < rows) tile[r][v] += Load(from);
        }
      } else if (available > 0) {
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r, from += stride) {
          if (r < rows) tile[r][v] += LoadFirst(from, available);
        }
      }
    }
  }

  template <bool kWhole, int kRows, int kVectors>
  TERCEL_INLINE void Put(F32 (&tile)[kRows][kVectors], float* to, Int rows, Int last_lanes) const {
    const Int stride = stride_;
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, to += stride) {
      if (r >= rows) break;
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        kWhole || v + 1 < kVectors ? Store(to + v * kLanes, tile[r][v])
                                   : StoreFirst(to + v * kLanes, tile[r][v], last_lanes);
      }
    }
  }

  const float* residual_;
  const float* slope_;
  float low_, high_;
};

// For a layer with integer weights whose float input was quantized as it ran. A product of bytes leaves the
// zero points of that input to be allowed for here.
class DequantizedOutput : public FloatOutput {
 public:
  using FloatOutput::FloatOutput;
  Int first_weight_sum = 0;  // each matrix of a batch may have its own weights

  template <int kRows, int kVectors>
  TERCEL_INLINE void Write(I32 (&tile)[kRows][kVectors], Int pixel, Int, Int column, Int columns) const {
    if (const auto* zero_points = task_.At<const int32_t>(epilogue_.pixel_zero_points)) {
      const int32_t* weight_sums = task_.At<const int32_t>(epilogue_.weight_sums) + first_weight_sum + column;
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          tile[r][v] -= Load(weight_sums + v * kLanes) * zero_points[pixel + r];
        }
      }
    }
    const float* pixel_scales = task_.At<const float>(epilogue_.pixel_scales) + pixel;
    F32 values[kRows][kVectors];
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const F32 scale = Load(task_.At<const float>(epilogue_.scales) + column + v * kLanes);
      const F32 offset = Load(task_.At<const float>(epilogue_.offsets) + column + v * kLanes);
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        values[r][v] = ToFloat(tile[r][v]) * (scale * pixel_scales[r]) + offset;
      }
    }
    FloatOutput::Write(values, pixel, kRows, column, columns);
  }
};

class QuantizedOutput : public OutputMatrix<int8_t> {
 public:
  TERCEL_INLINE QuantizedOutput(const Epilogue& epilogue, const Task& task)
      : OutputMatrix(epilogue, task),
        scales_(task.At<const float>(epilogue.scales)),
        offsets_(task.At<const float>(epilogue.offsets)),
        clamps_(epilogue.clamps),
        high_(Splat(float(epilogue.high - epilogue.zero_point))),
        zero_point_(int16_t(epilogue.zero_point) - I16{}),
        low_(int8_t(epilogue.low) - I8{}) {}

  // As FloatOutput::Write. Sums that are floats hold whole numbers.
  // All is narrowed before the first store, after which the compiler would load every member again.
  template <class Sum, int kRows, int kVectors>
  TERCEL_INLINE void Write(Sum (&tile)[kRows][kVectors], Int pixel, Int rows, Int column, Int columns) const {
    I8 bytes[kRows];
    kLanes < 8 || clamps_ ? Requantize<true>(tile, column, bytes) : Requantize<false>(tile, column, bytes);
    int8_t* const to = At(pixel, column);
    __builtin_expect(columns == kVectors * kLanes, true)
        ? PutRows<0, kRows, kVectors>(bytes, to, stride_, rows, kVectors * kLanes)
        : PutRows<0, kRows, kVectors>(bytes, to, stride_, rows, columns);
  }

 private:
  TERCEL_INLINE F32 AsFloat(I32 sum, Int, bool) const { return ToFloat(sum); }
  TERCEL_INLINE F32 AsFloat(F32 sum, Int column, bool lacks_offset) const {
    return lacks_offset ? sum + Load(offsets_ + column) : sum;
  }

  // Each of the `bytes` takes as many rows as fit. Narrow saturates, and so does a part of the clamp.
  template <bool kClamps, class Sum, int kRows, int kVectors>
  TERCEL_INLINE void Requantize(Sum (&tile)[kRows][kVectors], Int column, I8* bytes) const {
    constexpr int kGroup = 4 / kVectors;
    I32 steps[kRows][kVectors];
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v, column += kLanes) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        const F32 scaled = AsFloat(tile[r][v], column, kClamps) * Load(scales_ + column);
        steps[r][v] = kClamps ? RoundBelow(scaled, high_) : RoundToInt(scaled);
      }
    }
    TERCEL_UNROLL for (int first = 0; first < kRows; first += kGroup) {
      const auto part = [&](int i) __attribute__((always_inline)) {
        const bool exists = i < kGroup * kVectors && first + i / kVectors < kRows;
        return exists ? steps[first + i / kVectors][i % kVectors] : steps[first][0];
      };
      const I8 narrow = Narrow(part(0), part(1), part(2), part(3), zero_point_);
      bytes[first / kGroup] = kClamps ? (narrow < low_ ? low_ : narrow) : narrow;
    }
  }

  template <int kRow, int kRows, int kVectors>
  static TERCEL_INLINE void PutRows(const I8* bytes, int8_t* to, Int stride, Int rows, Int columns) {
    constexpr int kGroup = 4 / kVectors, kBytes = kVectors * kLanes;
    StoreBytes<kRow % kGroup * kBytes, kBytes>(to, bytes[kRow / kGroup], columns);
    if constexpr (kRow + 1 < kRows) {
      if (kRow + 1 < rows) PutRows<kRow + 1, kRows, kVectors>(bytes, to + stride, stride, rows, columns);
    }
  }

  const float* scales_;
  const float* offsets_;
  bool clamps_;
  F32 high_;
  I16 zero_point_;
  I8 low_;
};

}  // namespace tercel::TERCEL_ISA
