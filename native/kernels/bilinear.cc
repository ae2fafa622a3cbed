// Bilinear resizing. Each input row that is needed is stretched once, and output rows blend two of those.
#include "kernels/stage.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is a band of output rows of one image. Scratch holds two stretched rows, `row_bytes` apart.
TERCEL_ARGS(BilinearArgs, {
  Ref in, out, rows, columns;
  Int height, width, channels, out_height, out_width, band_rows, bands, row_bytes;
});

// `rows` and `columns` have one of these for each output index.
template <class Weight>
struct Tap {
  int32_t lower, upper;
  Weight weight;  // of the upper one
};

struct FloatBlend {
  using Item = float;
  using Weight = float;
  static TERCEL_INLINE F32 Across(F32 lower, F32 upper, float weight) {
    return MulAdd(upper, Splat(weight), lower * (1 - weight));
  }
  static TERCEL_INLINE F32 Down(F32 lower, F32 upper, float weight) { return Across(lower, upper, weight); }
};

// Weights have 11 fractional bits, so the result of both blends still fits 32.
struct Int8Blend {
  using Item = int8_t;
  using Weight = int32_t;
  static TERCEL_INLINE I32 Across(I32 lower, I32 upper, int32_t weight) {
    return (lower << 11) + (upper - lower) * weight;
  }
  static TERCEL_INLINE I32 Down(I32 lower, I32 upper, int32_t weight) {
    return (Across(lower, upper, weight) + (1 << 21)) >> 22;
  }
};

// Writes up to a vector past the end of the row.
template <class Blend, class Item, class Weight>
void Stretch(const BilinearArgs& args, const Tap<Weight>* taps, const Item* in, Weight* to) {
  const Int channels = args.channels, row_items = args.width * channels, out_width = args.out_width;
  for (Int x = 0; x < out_width; ++x, to += channels) {
    const Int lower = taps[x].lower * channels, upper = taps[x].upper * channels;
    for (Int c = 0; c < channels; c += kLanes) {
      Store(to + c, Blend::Across(LoadUpTo(in + lower + c, row_items - lower - c),
                                  LoadUpTo(in + upper + c, row_items - upper - c), taps[x].weight));
    }
  }
}

template <class Blend>
void Bilinear(const BilinearArgs& args, const Task& task) {
  using Item = typename Blend::Item;
  using Weight = typename Blend::Weight;
  const Int image = task.index / args.bands, first_y = task.index % args.bands * args.band_rows;
  const Int in_items = args.width * args.channels, items = args.out_width * args.channels;
  const Item* in = task.At<const Item>(args.in) + image * args.height * in_items;
  int32_t held[2] = {-1, -1};
  // The two rows of a blend are neighbours or the same, so their parity keeps them apart.
  const auto stretched = [&](int32_t row) {
    auto* values = reinterpret_cast<Weight*>(task.scratch + (row & 1) * args.row_bytes);
    if (held[row & 1] != row)
      Stretch<Blend>(args, task.At<const Tap<Weight>>(args.columns), in + row * in_items, values);
    held[row & 1] = row;
    return values;
  };
  for (Int y = first_y; y < Min(first_y + args.band_rows, args.out_height); ++y) {
    const Tap<Weight> tap = task.At<const Tap<Weight>>(args.rows)[y];
    const Weight *lower = stretched(tap.lower), *upper = stretched(tap.upper);
    Item* out = task.At<Item>(args.out) + (image * args.out_height + y) * items;
    for (Int i = 0; i < items; i += kLanes) {
      StoreUpTo(out + i, Blend::Down(Load(lower + i), Load(upper + i), tap.weight), items - i);
    }
  }
}

constexpr Kernel kKernels[] = {
    {"bilinear_float32", Entry<BilinearArgs, Bilinear<FloatBlend>>, kBilinearArgsLayout},
    {"bilinear_int8", Entry<BilinearArgs, Bilinear<Int8Blend>>, kBilinearArgsLayout},
};

}  // namespace

extern const KernelList kBilinearKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
