#include "kernels/rows/key_blocks.h"

#include "simd/rounding.h"

namespace tercel::TERCEL_ISA {
namespace {

// The mask is [rows][keys]. A float hides its key if it is no more than `hiding`, and a bool if it equals
// that.
TERCEL_ARGS(KeyBlockArgs, {
  Ref mask, out;
  Int rows, keys, task_rows;
  Real hiding;
});

TERCEL_INLINE I32 Shows(F32 values, float hiding) { return ~(values <= hiding); }
TERCEL_INLINE I32 Shows(I32 values, float hiding) { return values != int32_t(hiding); }

template <class T>
void FindVisibleKeys(const KeyBlockArgs& args, const Task& task) {
  const Int keys = args.keys, first = task.index * args.task_rows,
            end = Min(first + args.task_rows, args.rows);
  const float hiding = args.hiding;
  uint8_t* out = task.At<uint8_t>(args.out) + first * DivideUp(keys, kKeyBlock);
  for (Int row = first; row < end; ++row) {
    const T* mask = task.At<const T>(args.mask) + row * keys;
    Int key = 0;
    for (; key + kKeyBlock <= keys; key += kKeyBlock) {
      I32 shown{};
      TERCEL_UNROLL for (Int at = 0; at < kKeyBlock; at += kLanes) shown |=
          Shows(Load(mask + key + at), hiding);
      *out++ = AnyLane(shown);
    }
    if (key == keys) continue;
    I32 shown{};
    for (; key < keys; key += kLanes)
      shown |= Shows(LoadUpTo(mask + key, keys - key), hiding) & (LaneNumbers() < int32_t(keys - key));
    *out++ = AnyLane(shown);
  }
}

constexpr Kernel kKernels[] = {
    {"visible_keys_float32", Entry<KeyBlockArgs, FindVisibleKeys<float>>, kKeyBlockArgsLayout},
    {"visible_keys_bool", Entry<KeyBlockArgs, FindVisibleKeys<uint8_t>>, kKeyBlockArgsLayout},
};

}  // namespace

extern const KernelList kKeyBlockKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
