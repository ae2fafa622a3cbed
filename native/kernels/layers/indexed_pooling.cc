// Max pooling that records where each maximum was, and its inverse. Windows do not overlap, and an index
// counts down each of a window's columns in turn.
#include "simd/vector.h"

namespace tercel::TERCEL_ISA {
namespace {

// `image` is the large tensor, and `values` and `indices` have a pixel for each window. A task is
// `task_rows` rows of windows, of the `rows` in all images. Padding repeats the image's edge.
TERCEL_ARGS(IndexedPoolingArgs, {
  Ref image, values, indices;
  Int image_height, image_width, height, width, channels, size_y, size_x, top, left, rows, task_rows;
});

// Calls `visit(channel, count)` for vectors that cover a pixel, of which the last may overlap the one before.
// A pixel that is narrower than a vector spills into those that follow, if `may_spill`.
template <class Visit>
TERCEL_INLINE void ForEachVector(Int channels, bool may_spill, Visit visit) {
  if (channels < kLanes && !may_spill) return visit(0, channels);
  for (Int c = 0; c + kLanes < channels; c += kLanes) visit(c, kLanes);
  visit(Max(channels - kLanes, Int{0}), kLanes);
}

// `pixel(y, x)` points at a pixel of the window.
template <class Pixel>
TERCEL_INLINE void PoolWindow(Pixel pixel, Int size_y, Int size_x, Int channels, bool may_spill,
                              float* values, int32_t* indices) {
  ForEachVector(channels, may_spill, [&](Int c, Int count) __attribute__((always_inline)) {
    F32 best = LoadUpTo(pixel(0, 0) + c, count);
    I32 index{}, place{};
    for (Int x = 0; x < size_x; ++x) {
      for (Int y = 0; y < size_y; ++y, place += 1) {
        const F32 value = LoadUpTo(pixel(y, x) + c, count);
        index = Max(index, (value > best) & place);
        best = Max(best, value);
      }
    }
    StoreUpTo(values + c, best, count), StoreUpTo(indices + c, index, count);
  });
}

// With kSize, the window is a square of that size.
template <int kSize>
void PoolRows(const IndexedPoolingArgs args, const Task& task) {
  const Int size_y = kSize ? kSize : args.size_y, size_x = kSize ? kSize : args.size_x;
  const Int channels = args.channels, row_size = args.image_width * channels;
  const Int spilling = args.width - 1 - DivideUp(kLanes, channels);
  for (Int row = task.index * args.task_rows; row < Min((task.index + 1) * args.task_rows, args.rows);
       ++row) {
    const float* image = task.At<const float>(args.image) + row / args.height * args.image_height * row_size;
    float* values = task.At<float>(args.values) + row * args.width * channels;
    int32_t* indices = task.At<int32_t>(args.indices) + row * args.width * channels;
    const Int top = row % args.height * size_y - args.top;
    const bool is_inner_row = top >= 0 && top + size_y <= args.image_height;
    for (Int column = 0; column < args.width; ++column, values += channels, indices += channels) {
      const Int left = column * size_x - args.left;
      if (is_inner_row && left >= 0 && left + size_x <= args.image_width) {
        const float* corner = image + top * row_size + left * channels;
        const auto pixel = [=](Int y, Int x) { return corner + y * row_size + x * channels; };
        PoolWindow(pixel, size_y, size_x, channels, column < spilling, values, indices);
      } else {
        const auto pixel = [&](Int y, Int x) {
          return image + Clamp(top + y, Int{0}, args.image_height - 1) * row_size +
                 Clamp(left + x, Int{0}, args.image_width - 1) * channels;
        };
        PoolWindow(pixel, args.size_y, args.size_x, channels, column < spilling, values, indices);
      }
    }
  }
}

void Pool(const IndexedPoolingArgs& args, const Task& task) {
  const Int size = args.size_y == args.size_x ? args.size_y : 0;
  (size == 2 ? PoolRows<2> : size == 3 ? PoolRows<3> : PoolRows<0>)(args, task);
}

// An index that is outside its window leaves only zeros there.
template <int kSize>
TERCEL_INLINE void UnpoolRows(const IndexedPoolingArgs args, const Task& task) {
  const Int size_y = kSize ? kSize : args.size_y, size_x = kSize ? kSize : args.size_x;
  const Int channels = args.channels, spilling = args.width - DivideUp(kLanes, channels);
  for (Int row = task.index * args.task_rows; row < Min((task.index + 1) * args.task_rows, args.rows);
       ++row) {
    int32_t* out = task.At<int32_t>(args.image) + row * size_y * args.image_width * channels;
    for (Int y = 0; y < size_y; ++y) {
      const int32_t* values = task.At<const int32_t>(args.values) + row * args.width * channels;
      const int32_t* indices = task.At<const int32_t>(args.indices) + row * args.width * channels;
      for (Int column = 0; column < args.width; ++column, values += channels, indices += channels) {
        ForEachVector(channels, column < spilling, [&](Int c, Int count) __attribute__((always_inline)) {
          const I32 value = LoadUpTo(values + c, count), index = LoadUpTo(indices + c, count);
          for (Int x = 0; x < size_x; ++x)
            StoreUpTo(out + x * channels + c, value & (index == int32_t(x * size_y + y)), count);
        });
        out += size_x * channels;
      }
    }
  }
}

void Unpool(const IndexedPoolingArgs& args, const Task& task) {
  args.size_y == 2 && args.size_x == 2 ? UnpoolRows<2>(args, task) : UnpoolRows<0>(args, task);
}

constexpr Kernel kKernels[] = {
    {"max_pool_with_indices_float32", Entry<IndexedPoolingArgs, Pool>, kIndexedPoolingArgsLayout},
    {"unpool_float32", Entry<IndexedPoolingArgs, Unpool>, kIndexedPoolingArgsLayout},
};

}  // namespace

extern const KernelList kIndexPoolKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
