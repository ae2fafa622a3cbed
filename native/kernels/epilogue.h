// Turns the sums of a convolution or matrix product into its output, a matrix of pixels by channels.
// The common steps happen in registers. The others are stages, run on each finished block.
#pragma once

#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {

// In order: add the residual, which may have fewer channels than the output; multiply negative values by
// the slope; clamp; run the stages. Strides count elements. `slope` is padded by a vector.
TERCEL_ARGS(Epilogue, {
  Ref out, residual, slope, stages;
  Int out_stride, residual_stride, residual_channels, stage_count, clamps;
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

}  // namespace tercel::TERCEL_ISA
