// The two products of attention, whose right sides are not packed ahead of time.
#pragma once

#include "kernels/common/across_vectors.h"
#include "kernels/common/transpose.h"
#include "kernels/products/panel.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA::attention {

constexpr Int kMostBlockRows = 96;

struct Matrix {
  const float* first;
  Int rows, columns, row_stride, column_stride;

  TERCEL_INLINE Matrix Part(Int row, Int height, Int column, Int length) const {
    return {first + row * row_stride + column * column_stride, height, length, row_stride, column_stride};
  }
};

inline void CopyMatrix(const Matrix from, float* to, Int stride) {
  if (from.column_stride == 1) {
    for (Int r = 0; r < from.rows; ++r) {
      MapRow(from.first + r * from.row_stride, to + r * stride, from.columns, [](F32 x) { return x; });
    }
    return;
  }
  const Transposition sizes{from.rows, from.columns, from.column_stride * 4, stride * 4};
  if (const auto transpose = from.row_stride == 1 ? ChooseTiles<uint32_t>(sizes) : nullptr) {
    return transpose(sizes, reinterpret_cast<const char*>(from.first), reinterpret_cast<char*>(to));
  }
  for (Int r = 0; r < from.rows; ++r) {
    for (Int c = 0; c < from.columns; ++c) to[r * stride + c] = *from.Part(r, 1, c, 1).first;
  }
}

// Packs some rows of a matrix that has `depth` of them, from `first_row` on. The lanes that pad the last
// panel keep whatever was there: their sums are never used.
inline void PackPanels(const Matrix& from, Int first_row, Int depth, float* to) {
  for (Int column = 0; column < from.columns; column += kPanelColumns) {
    const Int columns = Min(kPanelColumns, from.columns - column), stride = PanelRowBytes(columns) / 4;
    CopyMatrix(from.Part(0, from.rows, column, columns), to + column * depth + first_row * stride, stride);
  }
}

// Rows that are dense, for a product with panels.
class LeftRows {
 public:
  TERCEL_INLINE LeftRows(const float* first, Int count, Int stride) : count_(count) {
    for (Int r = 0; r < count; ++r) rows_[r] = reinterpret_cast<const char*>(first + r * stride);
  }

  // Multiplies the values that `segment` names by one panel.
  TERCEL_INLINE Panel Times(const Segment& segment, const float* weights, Int columns) const {
    static constexpr float kZeros[kPanelColumns] = {};
    Panel panel{};
    panel.rows = rows_, panel.row_count = count_;
    panel.segments = &segment, panel.segment_count = 1, panel.depth = segment.length;
    panel.start = reinterpret_cast<const char*>(kZeros);
    panel.weights = reinterpret_cast<const char*>(weights), panel.columns = columns;
    return panel;
  }

 private:
  const char* rows_[kMostBlockRows];
  const Int count_;
};

// Writes the product of dense rows and packed panels as a matrix.
inline void Multiply(const LeftRows& left, Int depth, const float* panels, Int columns, float* out,
                     Int out_stride, Task task) {
  char* const slots[] = {nullptr, reinterpret_cast<char*>(out)};
  task.slots = slots;
  Epilogue epilogue{};
  epilogue.out = {uint64_t{1} << Ref::kOffsetBits};
  epilogue.out_stride = out_stride;
  const FloatOutput output(epilogue, task);
  const Segment segment{0, depth};
  for (Panel panel = left.Times(segment, panels, 0); panel.column < columns; panel.column += kPanelColumns) {
    panel.weights = reinterpret_cast<const char*>(panels + panel.column * depth);
    panel.columns = Min(kPanelColumns, columns - panel.column);
    MultiplyPanel(panel, &output);
  }
}

// The next two add to kRows rows of `out`, which are padded to whole vectors. They load each value of the
// matrix once.

// For a matrix whose rows are dense. Each block of columns stays in registers down all rows.
template <int kRows, int kVectors = (kRows > 2 ? 2 : 8 / kRows)>
void CombineRows(const Matrix& left, const Matrix& matrix, float* out, Int out_stride, Int column = 0) {
  for (; column + (kVectors - 1) * kLanes < matrix.columns; column += kVectors * kLanes) {
    const Int last = matrix.columns - column - (kVectors - 1) * kLanes;
    const float* row = matrix.first + column;
    F32 sums[kRows][kVectors] = {};
    for (Int k = 0; k < matrix.rows; ++k, row += matrix.row_stride) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const F32 values = v + 1 < kVectors ? Load(row + v * kLanes) : LoadUpTo(row + v * kLanes, last);
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
            AddProduct(sums[r][v], Splat(left.first[r * left.row_stride + k]), values);
      }
    }
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      float* to = out + r * out_stride + column;
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
          Store(to + v * kLanes, Load(to + v * kLanes) + sums[r][v]);
    }
  }
  if constexpr (kVectors > 1) CombineRows<kRows, kVectors / 2>(left, matrix, out, out_stride, column);
}

// For a matrix whose columns are dense: a vector of their dot products at a time.
template <int kRows>
void DotColumns(const Matrix& left, const Matrix& matrix, float* out, Int out_stride) {
  constexpr int kColumns = kRows > 2 ? 2 : 4;
  for (Int column = 0; column < matrix.columns; column += kLanes) {
    F32 by_lane[kRows][kLanes];
    for (int lane = 0; lane < kLanes; lane += kColumns) {
      const float* columns[kColumns];
      TERCEL_UNROLL for (int c = 0; c < kColumns; ++c) columns[c] =
          matrix.first + Min(column + lane + c, matrix.columns - 1) * matrix.column_stride;
      F32 sums[kRows][kColumns] = {};
      const auto add = [&](Int k, auto load) __attribute__((always_inline)) {
        F32 values[kColumns];
        TERCEL_UNROLL for (int c = 0; c < kColumns; ++c) values[c] = load(columns[c] + k);
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
          const F32 factors = load(left.first + r * left.row_stride + k);
          TERCEL_UNROLL for (int c = 0; c < kColumns; ++c) AddProduct(sums[r][c], factors, values[c]);
        }
      };
      Int k = 0;
      for (; k + kLanes <= matrix.rows; k += kLanes) add(k, [](const float* from) { return Load(from); });
      if (const Int rest = matrix.rows - k) add(k, [=](const float* from) { return LoadFirst(from, rest); });
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        TERCEL_UNROLL for (int c = 0; c < kColumns; ++c) by_lane[r][lane + c] = sums[r][c];
      }
    }
    for (int r = 0; r < kRows; ++r) {
      float* to = out + r * out_stride + column;
      Store(to, Load(to) + AcrossEach(by_lane[r], Add));
    }
  }
}

// Packing costs as much as several products with one row, so a few rows read the matrix where it lies.
template <int kRows = 4>
void AddUnpackedProduct(Matrix left, const Matrix& matrix, float* out, Int out_stride) {
  for (; left.rows >= kRows;
       left = left.Part(kRows, left.rows - kRows, 0, left.columns), out += kRows * out_stride) {
    matrix.column_stride == 1 ? CombineRows<kRows>(left, matrix, out, out_stride)
                              : DotColumns<kRows>(left, matrix, out, out_stride);
  }
  if constexpr (kRows > 1) AddUnpackedProduct<kRows - 1>(left, matrix, out, out_stride);
}

}  // namespace tercel::TERCEL_ISA::attention
