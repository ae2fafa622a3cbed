// Winograd convolution for 3x3, 1x3, 3x1 and 5x5 filters with a stride of 1, and 3x3 with a stride of 2.
#include "kernels/layers/winograd_transforms.h"
#include "kernels/products/int16_output.h"
#include "kernels/products/panel.h"
#include "simd/words.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is a run of tiles, counted across the batch, times some panels.
//
// With a dilation, the pixels of a tile lie that far apart, and that many tiles in a row are interleaved.
//
// Weights are [panel][matrix][depth][columns]. `padding` is a pixel of the value that lies outside the
// image. Scratch holds row pointers, at `values_offset` the transformed input as [position][tile][channels],
// and at `sums_offset` one panel's products as [position][tile][columns]. The strides of these count bytes.
// Where the input is multiplied in parts, each part of a tile has a row of its own in both.
TERCEL_ARGS(WinogradArgs, {
  Ref in, weights, bias, padding, epilogue;
  Int height, width, channels, in_stride, depth, pad_top, pad_left, dilation_y, dilation_x;
  Int out_height, out_width, tiles_y, tiles_x, tiles, task_tiles;
  Int filters, panel_columns, task_columns, column_tasks, has_vnni;
  Int values_offset, values_tile_stride, values_position_stride, sums_offset, sums_position_stride;
});

struct FloatDomain {
  using Item = float;
  using Value = F32;
  using Sum = F32;
  using Output = FloatOutput;
  static constexpr const FloatOutput* kNoOutput = nullptr;  // its type chooses the product
  static constexpr int kValueLanes = kLanes, kParts = 1;
  static TERCEL_INLINE F32 Read(const float* from) { return Load(from); }
  static TERCEL_INLINE F32 ReadFirst(const float* from, Int count) { return LoadFirst(from, count); }
  template <int kDivisor>
  static TERCEL_INLINE F32 Unscale(F32 sum) {
    return sum;
  }
};

// Inputs are taken as they are stored, so that their transforms fit 16 bits. The bias allows for the zero
// point.
struct IntegerDomain {
  using Item = int8_t;
  using Value = I16;
  using Sum = I32;
  using Output = QuantizedOutput;
  static constexpr const QuantizedOutput* kNoOutput = nullptr;
  static constexpr int kValueLanes = 2 * kLanes, kParts = 1;
  static TERCEL_INLINE I16 Read(const int8_t* from) { return Widen(from); }
  static TERCEL_INLINE I16 ReadFirst(const int8_t* from, Int count) { return WidenFirst(from, count); }

  // The sum may have wrapped, but is a multiple of the divisor. Its odd part has an inverse modulo 2^32, so
  // the quotient is exact if it fits in the bits that the shift leaves.
  template <int kDivisor>
  static TERCEL_INLINE I32 Unscale(I32 sum) {
    constexpr int kShift = __builtin_ctz(kDivisor), kOdd = kDivisor >> kShift;
    constexpr int32_t kInverse = kOdd == 9 ? 954437177 : kOdd == 3 ? -1431655765 : 1;
    static_assert(uint32_t(kInverse) * kOdd == 1);
    return sum * kInverse >> kShift;
  }
};

// The transform of int16 values would not fit 16 bits. So each is split into 256 * high + low, neither of
// which is above 128 in magnitude, and those are convolved apart. The epilogue adds the bias.
struct Int16Domain : IntegerDomain {
  using Item = int16_t;
  using Output = Int16Output;
  static constexpr int kParts = 2;
  static TERCEL_INLINE I16 Read(const int16_t* from) { return LoadAs<I16>(from); }
  static TERCEL_INLINE I16 ReadFirst(const int16_t* from, Int count) { return LoadFirstWords(from, count); }
  static TERCEL_INLINE I16 High(I16 value) { return ((value >> 7) + 1) >> 1; }
  static TERCEL_INLINE I16 Low(I16 value) { return value << 8 >> 8; }
};

// Where a tile begins along one axis, if it has kStep pixels to itself.
template <int kStep>
TERCEL_INLINE Int TileStart(Int tile, Int dilation) {
  return dilation == 1 ? tile * kStep : tile + uint32_t(tile) / uint32_t(dilation) * dilation * (kStep - 1);
}

// Walks over tiles in order, without dividing for each.
struct TileCursor {
  TERCEL_INLINE TileCursor(const WinogradArgs& args, Int tile)
      : image(tile / args.tiles_x / args.tiles_y),
        y(tile / args.tiles_x % args.tiles_y),
        x(tile % args.tiles_x) {}

  TERCEL_INLINE void Advance(const WinogradArgs& args) {
    if (++x < args.tiles_x) return;
    x = 0;
    if (++y == args.tiles_y) y = 0, ++image;
  }

  Int image, y, x;
};

template <class Domain, class Vertical, class Horizontal, bool kDilated>
struct Winograd {
  using Item = typename Domain::Item;
  using Value = typename Domain::Value;
  using Sum = typename Domain::Sum;
  using Output = typename Domain::Output;
  static constexpr int kHeight = Vertical::kOutputs, kWidth = Horizontal::kOutputs;
  static constexpr int kRows = Vertical::kInputs, kColumns = Horizontal::kInputs;
  static constexpr int kParts = Domain::kParts;

  // As a constant it saves a model of small layers 2%.
  static TERCEL_INLINE Int Dilation(Int given) { return kDilated ? given : 1; }

  template <class Read>
  static TERCEL_INLINE void TransformPatch(const Item* (&pixels)[kRows][kColumns], Read read, char* to,
                                           Int stride) {
    Value halfway[kColumns][kRows];
    TERCEL_UNROLL for (int x = 0; x < kColumns; ++x) {
      Value column[kRows];
      TERCEL_UNROLL for (int y = 0; y < kRows; ++y) column[y] = read(pixels[y][x]);
      Vertical::In(column, halfway[x]);
    }
    TERCEL_UNROLL for (int y = 0; y < kRows; ++y) {
      Value row[kColumns], values[kColumns];
      TERCEL_UNROLL for (int x = 0; x < kColumns; ++x) row[x] = halfway[x][y];
      Horizontal::In(row, values);
      TERCEL_UNROLL for (int x = 0; x < kColumns; ++x, to += stride) {
        StoreAs(to, values[x]);
        asm("" : "+r"(to));  // else the compiler keeps a pointer for each position, on the stack
      }
    }
  }

  template <class Read>
  static TERCEL_INLINE void TransformParts(const WinogradArgs& args, const Item* (&pixels)[kRows][kColumns],
                                           Read read, char* to, Int stride) {
    if constexpr (kParts == 1) {
      TransformPatch(pixels, read, to, stride);
    } else {
      TransformPatch(pixels, [=](const Item* pixel) { return Domain::Low(read(pixel)); }, to, stride);
      asm volatile("" ::: "memory");  // else the compiler keeps what it has read, on the stack
      to += args.values_tile_stride;
      TransformPatch(pixels, [=](const Item* pixel) { return Domain::High(read(pixel)); }, to, stride);
    }
  }

  static void TransformInput(const WinogradArgs& args, const Task& task, const TileCursor& tile, char* to) {
    const Item* image = task.At<const Item>(args.in) + tile.image * args.height * args.width * args.in_stride;
    const Item* padding = task.At<const Item>(args.padding);
    const Item* pixels[kRows][kColumns];
    const Int top = TileStart<Vertical::kStep>(tile.y, Dilation(args.dilation_y)) - args.pad_top;
    const Int left = TileStart<Horizontal::kStep>(tile.x, Dilation(args.dilation_x)) - args.pad_left;
    for (int row = 0; row < kRows; ++row) {
      const uint64_t y = top + row * Dilation(args.dilation_y);
      TERCEL_UNROLL for (int column = 0; column < kColumns; ++column) {
        const uint64_t x = left + column * Dilation(args.dilation_x);
        const bool inside = y < uint64_t(args.height) && x < uint64_t(args.width);
        pixels[row][column] = inside ? image + (y * args.width + x) * args.in_stride : padding;
      }
    }
    const Int stride = args.values_position_stride, channels = args.channels;
    Int c = 0;
    for (; c + Domain::kValueLanes <= channels; c += Domain::kValueLanes, to += kVectorBytes) {
      TransformParts(args, pixels, [=](const Item* pixel) { return Domain::Read(pixel + c); }, to, stride);
    }
    if (const Int rest = channels - c) {
      TransformParts(
          args, pixels, [=](const Item* pixel) { return Domain::ReadFirst(pixel + c, rest); }, to, stride);
    }
  }

  // A tile's first output pixel, and how many rows and columns the image has from there on.
  struct Corner {
    Int pixel, height, width;
  };

  static TERCEL_INLINE Corner CornerOf(const WinogradArgs& args, const TileCursor& tile) {
    const Int y = TileStart<kHeight>(tile.y, Dilation(args.dilation_y)),
              x = TileStart<kWidth>(tile.x, Dilation(args.dilation_x));
    return {(tile.image * args.out_height + y) * args.out_width + x, args.out_height - y, args.out_width - x};
  }

  static TERCEL_INLINE void TransformSums(const char* from, Int stride, Sum (&results)[kWidth][kHeight]) {
    Sum halfway[kRows][kWidth];
    TERCEL_UNROLL for (int y = 0; y < kRows; ++y) {
      Sum row[kColumns];
      TERCEL_UNROLL for (int x = 0; x < kColumns; ++x, from += stride) {
        row[x] = LoadAs<Sum>(from);
        asm("" : "+r"(from));
      }
      Horizontal::Out(row, halfway[y]);
    }
    TERCEL_UNROLL for (int x = 0; x < kWidth; ++x) {
      Sum line[kRows];
      TERCEL_UNROLL for (int y = 0; y < kRows; ++y) line[y] = halfway[y][x];
      Vertical::Out(line, results[x]);
    }
  }

  static TERCEL_INLINE auto Total(const Sum (&results)[kParts][kWidth][kHeight], int x, int y, Sum start) {
    constexpr int kDivisor = Vertical::kDivisor * Horizontal::kDivisor;
    const Sum low = Domain::template Unscale<kDivisor>(results[0][x][y]);
    if constexpr (kParts == 1) {
      return low + start;
    } else {
      return ToDoubles(Domain::template Unscale<kDivisor>(results[1][x][y])) * 256.0 + ToDoubles(low);
    }
  }

  static void TransformOutput(const WinogradArgs& args, const Output& output, const TileCursor& tile,
                              const char* sums, const char* bias, Int column, Int columns) {
    const auto [pixel, height, width] = CornerOf(args, tile);
    const Int stride = args.sums_position_stride;
    for (Int c = 0; c < columns; c += kLanes) {
      Sum results[kParts][kWidth][kHeight];
      TERCEL_UNROLL for (int part = 0; part < kParts; ++part) {
        TransformSums(sums + part * PanelRowBytes(columns) + c * 4, stride, results[part]);
      }
      const Sum start = LoadAs<Sum>(bias + (column + c) * 4);
      using Result = decltype(Total(results, 0, 0, start));
      TERCEL_UNROLL for (int y = 0; y < kHeight; ++y) {
        if (y * Dilation(args.dilation_y) >= height) break;
        Result row[kWidth][1];
        TERCEL_UNROLL for (int x = 0; x < kWidth; ++x) row[x][0] = Total(results, x, y, start);
        const Int first = pixel + y * Dilation(args.dilation_y) * args.out_width;
        if (kWidth == 1 || Dilation(args.dilation_x) == 1) {
          output.Write(row, first, width, column + c, Min(kLanes, columns - c));
        } else {
          TERCEL_UNROLL for (int x = 0; x < kWidth; ++x) {
            Result one[1][1] = {{row[x][0]}};
            if (x * Dilation(args.dilation_x) < width)
              output.Write(one, first + x * Dilation(args.dilation_x), 1, column + c,
                           Min(kLanes, columns - c));
          }
        }
      }
    }
  }

  static void Run(const WinogradArgs& args, const Task& task) {
    alignas(64) static constexpr char kZeros[kPanelVectors * kVectorBytes] = {};
    const Int first_column = task.index % args.column_tasks * args.task_columns;
    const Int end_column = Min(first_column + args.task_columns, args.filters);
    const Int first_tile = task.index / args.column_tasks * args.task_tiles;
    const Int tiles = Min(args.task_tiles, args.tiles - first_tile);
    const TileCursor first(args, first_tile);
    const Output output(*task.At<const Epilogue>(args.epilogue), task);
    char* const sums = task.scratch + args.sums_offset;

    auto* rows = reinterpret_cast<char**>(task.scratch);
    TileCursor tile = first;
    for (Int r = 0; r < tiles * kParts; ++r)
      rows[r] = task.scratch + args.values_offset + r * args.values_tile_stride;
    for (Int t = 0; t < tiles; ++t, tile.Advance(args)) TransformInput(args, task, tile, rows[t * kParts]);

    Segment segment{0, args.depth};
    Panel panel{rows, tiles * kParts, &segment, 1, args.depth, nullptr, 0, kZeros, 0, nullptr, 0, 0, nullptr};
    panel.has_vnni = args.has_vnni;
    panel.weights = task.At<const char>(args.weights) +
                    first_column * Vertical::kMatrices * Horizontal::kMatrices * args.depth * 4;
    for (Int column = first_column; column < end_column; column += args.panel_columns) {
      panel.columns = Min(args.panel_columns, end_column - column);
      const Int row_bytes = PanelRowBytes(panel.columns);
      for (int row = 0; row < Vertical::kMatrices; ++row) {
        for (int matrix = 0; matrix < Horizontal::kMatrices;
             ++matrix, panel.weights += args.depth * row_bytes) {
          for (int y = row; y < Vertical::EndOfPositions(row); ++y) {
            for (int x = matrix; x < Horizontal::EndOfPositions(matrix); ++x) {
              segment.offset_bytes = (y * kColumns + x) * args.values_position_stride;
              panel.sums = sums + (y * kColumns + x) * args.sums_position_stride;
              MultiplyPanel(panel, Domain::kNoOutput);
            }
          }
        }
      }
      tile = first;
      for (Int t = 0; t < tiles; ++t, tile.Advance(args)) {
        TransformOutput(args, output, tile, sums + t * kParts * row_bytes, task.At<char>(args.bias), column,
                        panel.columns);
      }
    }
    if (output.has_stages()) RunStages(args, output, first, tiles, first_column, end_column - first_column);
  }

  // Takes the tiles that lie side by side together, so that the rows are long.
  static void RunStages(const WinogradArgs& args, const Output& output, TileCursor tile, Int tiles,
                        Int column, Int columns) {
    while (tiles > 0) {
      const auto [pixel, height, width] = CornerOf(args, tile);
      const Int dilation = Dilation(args.dilation_x), together = dilation == 1 ? kWidth : 1;
      const Int run =
          Min(Min(tiles, args.tiles_x - tile.x), dilation == 1 ? tiles : dilation - tile.x % dilation);
      for (Int y = 0; y < Min(kHeight * Dilation(args.dilation_y), height); y += Dilation(args.dilation_y)) {
        for (Int x = 0; x < Min(kWidth * dilation, width); x += together * dilation)
          output.RunStages(pixel + y * args.out_width + x, Min(run * together, width - x), column, columns);
      }
      tiles -= run;
      tile.x += run - 1;
      tile.Advance(args);
    }
  }
};

// A window with a stride has no dilation.
template <class Domain, class Vertical, class Horizontal, bool kMayBeDilated>
void RunEither(const WinogradArgs& args, const Task& task) {
  if (args.dilation_y * args.dilation_x > 1)
    return Winograd<Domain, Vertical, Horizontal, kMayBeDilated>::Run(args, task);
  Winograd<Domain, Vertical, Horizontal, false>::Run(args, task);
}

template <class Domain, int kHeight, int kWidth, int kSize = 3, int kStride = 1>
constexpr Kernel Variant(const char* name) {
  constexpr auto kRun =
      RunEither<Domain, Transform<kHeight, kSize, kStride>, Transform<kWidth, kSize, kStride>, kStride == 1>;
  return {name, Entry<WinogradArgs, kRun>, kWinogradArgsLayout, TileRows(kPanelVectors), kPanelColumns};
}

constexpr Kernel kKernels[] = {
    Variant<FloatDomain, 4, 4>("winograd_4x4_float32"),
    Variant<FloatDomain, 2, 2>("winograd_2x2_float32"),
    Variant<FloatDomain, 1, 4>("winograd_1x4_float32"),
    Variant<FloatDomain, 1, 2>("winograd_1x2_float32"),
    Variant<FloatDomain, 4, 1>("winograd_4x1_float32"),
    Variant<FloatDomain, 2, 1>("winograd_2x1_float32"),
    Variant<IntegerDomain, 4, 4>("winograd_4x4_int8"),
    Variant<IntegerDomain, 2, 2>("winograd_2x2_int8"),
    Variant<IntegerDomain, 1, 4>("winograd_1x4_int8"),
    Variant<IntegerDomain, 1, 2>("winograd_1x2_int8"),
    Variant<IntegerDomain, 4, 1>("winograd_4x1_int8"),
    Variant<IntegerDomain, 2, 1>("winograd_2x1_int8"),
    Variant<FloatDomain, 4, 4, 3, 2>("winograd_4x4s2_float32"),
    Variant<FloatDomain, 2, 2, 3, 2>("winograd_2x2s2_float32"),
    Variant<IntegerDomain, 4, 4, 3, 2>("winograd_4x4s2_int8"),
    Variant<IntegerDomain, 2, 2, 3, 2>("winograd_2x2s2_int8"),
    Variant<FloatDomain, 2, 2, 5>("winograd_2x2k5_float32"),
    Variant<Int16Domain, 4, 4>("winograd_4x4_int16"),  // the others save no more than the second part costs
};

}  // namespace

extern const KernelList kWinogradKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
