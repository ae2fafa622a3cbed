// Max and average pooling.
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is a band of output rows of one image. Padding is left out of a window unless `pads_with_zeros`.
TERCEL_ARGS(PoolingArgs, {
  Ref in, out;
  Int height, width, channels, in_stride, out_stride;
  Int size_y, size_x, stride_y, stride_x, pad_top, pad_left, pads_with_zeros;
  Int out_height, out_width, band_rows, bands;
  Real low, high;
});

// A pool is made for each window, from the number of its pixels that are in the image.
class FloatPool {
 public:
  using Item = float;
  using Value = F32;
  static constexpr int kItems = kLanes;
  TERCEL_INLINE explicit FloatPool(const PoolingArgs& args) : low_(args.low), high_(args.high) {}
  static TERCEL_INLINE F32 Read(const float* from, Int count) { return LoadUpTo(from, count); }

 protected:
  TERCEL_INLINE void Put(float* to, F32 value, Int count) const {
    StoreUpTo(to, Clamp(value, Splat(low_), Splat(high_)), count);
  }

 private:
  float low_, high_;
};

struct FloatMax : FloatPool {
  TERCEL_INLINE FloatMax(const PoolingArgs& args, Int pixels)
      : FloatPool(args),
        start(Splat(args.pads_with_zeros && pixels < args.size_y * args.size_x ? 0.0f : -__FLT_MAX__)) {}
  static TERCEL_INLINE F32 Combine(F32 so_far, F32 value) { return Max(so_far, value); }
  TERCEL_INLINE void Write(float* to, F32 value, Int count) const { Put(to, value, count); }
  F32 start;
};

struct FloatAverage : FloatPool {
  TERCEL_INLINE FloatAverage(const PoolingArgs& args, Int pixels)
      : FloatPool(args), scale(1.0f / (args.pads_with_zeros ? args.size_y * args.size_x : pixels)) {}
  static TERCEL_INLINE F32 Combine(F32 so_far, F32 value) { return so_far + value; }
  TERCEL_INLINE void Write(float* to, F32 value, Int count) const { Put(to, value * scale, count); }
  F32 start{};
  float scale;
};

struct Window {
  Int rows, columns, row_stride, pixel_stride;
};

// Several vectors at once, because each is one chain of dependent operations.
template <int kVectors, class Pool, class Item>
TERCEL_INLINE void PoolChannels(const Pool& pool, const Window& window, const Item* in, Item* out,
                                Int count) {
  typename Pool::Value values[kVectors];
  TERCEL_UNROLL for (auto& value : values) value = pool.start;
  for (Int y = 0; y < window.rows; ++y) {
    const Item* pixel = in + y * window.row_stride;
    for (Int x = 0; x < window.columns; ++x, pixel += window.pixel_stride) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[v] = Pool::Combine(values[v], Pool::Read(pixel + v * Pool::kItems, count));
      }
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) pool.Write(out + v * Pool::kItems, values[v], count);
}

template <class Pool>
void Pooling(const PoolingArgs& shared_args, const Task& task) {
  using Item = typename Pool::Item;
  constexpr Int kItems = Pool::kItems;
  const PoolingArgs args = shared_args;  // a copy, which the stores below cannot alias
  const Int image = task.index / args.bands, first_y = task.index % args.bands * args.band_rows;
  const Item* pixels = task.At<const Item>(args.in) + image * args.height * args.width * args.in_stride;
  Item* out =
      task.At<Item>(args.out) + (image * args.out_height + first_y) * args.out_width * args.out_stride;
  Window window{0, 0, args.width * args.in_stride, args.in_stride};
  for (Int y = first_y; y < Min(first_y + args.band_rows, args.out_height); ++y) {
    const Int top = y * args.stride_y - args.pad_top;
    window.rows = Max(Min(top + args.size_y, args.height) - Max(top, 0), 0);
    for (Int x = 0; x < args.out_width; ++x, out += args.out_stride) {
      const Int left = x * args.stride_x - args.pad_left;
      window.columns = Max(Min(left + args.size_x, args.width) - Max(left, 0), 0);
      const Item* in = pixels + (Max(top, 0) * args.width + Max(left, 0)) * args.in_stride;
      const Pool pool(args, window.rows * window.columns);
      Int c = 0;
      for (; c + 4 * kItems <= args.channels; c += 4 * kItems)
        PoolChannels<4>(pool, window, in + c, out + c, kItems);
      for (; c + 2 * kItems <= args.channels; c += 2 * kItems)
        PoolChannels<2>(pool, window, in + c, out + c, kItems);
      for (; c + kItems <= args.channels; c += kItems) PoolChannels<1>(pool, window, in + c, out + c, kItems);
      if (c < args.channels) PoolChannels<1>(pool, window, in + c, out + c, (args.channels - c) % kItems);
    }
  }
}

constexpr Kernel kKernels[] = {
    {"max_pool_float32", Entry<PoolingArgs, Pooling<FloatMax>>, kPoolingArgsLayout},
    {"average_pool_float32", Entry<PoolingArgs, Pooling<FloatAverage>>, kPoolingArgsLayout},
};

}  // namespace

extern const KernelList kPoolingKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
