// The contract between a kernel, the runtime that calls it and the Python that writes its arguments.
//
// This header is compiled for every instruction set, so its functions are always inlined: of several
// out-of-line copies the linker might keep one that the CPU cannot run.
#pragma once

#include <cstdint>

#define TERCEL_INLINE inline __attribute__((always_inline))

namespace tercel {

// Each argument is one word of the plan.
using Int = int64_t;
using Real = double;
struct Ref {
  uint64_t bits;  // the slot, above a byte offset of kOffsetBits
  static constexpr int kOffsetBits = 40;
};

// One of the independent pieces of a step.
struct Task {
  char* const* slots;
  char* scratch;  // this thread's own, aligned to 64 bytes
  Int index;
  const char** failure;

  template <class T>
  TERCEL_INLINE T* At(Ref ref) const {
    const uint64_t offset = ref.bits & ((uint64_t{1} << Ref::kOffsetBits) - 1);
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(slots[ref.bits >> Ref::kOffsetBits]) + offset);
  }

  // Stops the plan after this step. `message` is a literal.
  TERCEL_INLINE void Fail(const char* message) const { __atomic_store_n(failure, message, __ATOMIC_RELAXED); }
};

// A kernel never touches a byte outside its tensors: they may be TFLite's own buffers.
using KernelFunction = void (*)(const void* args, const Task& task);

// Declares a struct of Int, Real and Ref members. Python reads the declaration to lay out the words.
#define TERCEL_ARGS(Name, ...) \
  struct Name __VA_ARGS__;     \
  constexpr char k##Name##Layout[] = #__VA_ARGS__

struct Kernel {
  const char* name;
  KernelFunction function;  // null for an entry that only publishes the layout of a table's rows
  const char* layout;
  Int tile_rows = 0;
  Int tile_columns = 0;
  Int tile_depth = 0;  // how many values of a row are multiplied as one
};

// The one kernel whose output may be the memory of its input. Those are its first two arguments.
constexpr char kUpdateSliceKernel[] = "update_slice";

struct KernelList {
  const Kernel* kernels;
  int count;
};

template <int kCount>
constexpr KernelList ListOf(const Kernel (&kernels)[kCount]) {
  return {kernels, kCount};
}

// Gives a kernel that takes its own argument struct the common signature.
template <class Args, void (*kFunction)(const Args&, const Task&)>
void Entry(const void* args, const Task& task) {
  kFunction(*static_cast<const Args*>(args), task);
}

}  // namespace tercel
