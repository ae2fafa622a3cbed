#include "runtime/plan.h"

#include <cstring>
#include <stdexcept>

#include "runtime/isa.h"

namespace tercel {
namespace {

// Steps that belong to no instruction set.
constexpr int64_t kRuntimeSteps = -1;
enum RuntimeStep { kCallbackStep, kCopyStep };

struct CopyArgs {
  Ref from, to;
  Int size_bytes;
};

void Copy(const void* raw, const Task& task) {
  const auto& args = *static_cast<const CopyArgs*>(raw);
  std::memmove(task.At<char>(args.to), task.At<char>(args.from), args.size_bytes);
}

void Require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

KernelFunction FindKernel(int64_t isa, int64_t kernel) {
  if (isa == kRuntimeSteps) return kernel == kCopyStep ? Copy : nullptr;
  const auto& sets = InstructionSets();
  Require(static_cast<uint64_t>(isa) < sets.size() && sets[isa].usable,
          "the plan needs an instruction set that this CPU lacks");
  const auto& kernels = sets[isa].kernels;
  Require(static_cast<uint64_t>(kernel) < kernels.size() && kernels[kernel]->function,
          "the plan names an unknown kernel");
  return kernels[kernel]->function;
}

}  // namespace

Plan::Plan(const int64_t* words, size_t count) : words_(words, words + count) {
  Require(count >= kHeaderWords && words_[0] == kVersion, "the plan is of another version");
  size_t position = kHeaderWords;
  const auto take = [&](uint64_t length) {
    Require(length <= count - position, "the plan is truncated");
    position += length;
    return words_.data() + position - length;
  };
  take(weight_count());
  for (int64_t i = 0; i < words_[6]; ++i) {
    const int64_t* head = take(4);
    steps_.push_back({FindKernel(head[0], head[1]), take(head[3]), head[2]});
    has_parallel_steps_ |= head[2] > 1;
  }
  take(words_[7]);
  Require(position == count, "the plan has words left over");
}

}  // namespace tercel
