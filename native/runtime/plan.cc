#include "runtime/plan.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <stdexcept>
#include <string_view>

#include "base/errors.h"
#include "runtime/isa.h"

namespace tercel {
namespace {

// Steps that belong to no instruction set.
constexpr int64_t kRuntimeSteps = -1;

TERCEL_ARGS(CopyArgs, {
  Ref from, to;
  Int size_bytes;
});

void Copy(const void* raw, const Task& task) {
  const auto& args = *static_cast<const CopyArgs*>(raw);
  if (args.size_bytes)  // an empty tensor may have no address
    std::memmove(task.At<char>(args.to), task.At<char>(args.from), args.size_bytes);
}

const Kernel kRuntimeKernels[] = {{"callback", nullptr, "{ Int number; }"}, {"copy", Copy, kCopyArgsLayout}};
constexpr int64_t kDeviceStep = std::size(kRuntimeKernels);

const Kernel& FindKernel(int64_t isa, int64_t kernel) {
  if (isa == kRuntimeSteps) {
    Require(static_cast<uint64_t>(kernel) < std::size(kRuntimeKernels), "the plan names an unknown kernel");
    return kRuntimeKernels[kernel];
  }
  const auto& sets = InstructionSets();
  Require(static_cast<uint64_t>(isa) < sets.size() && sets[isa].usable,
          "the plan needs an instruction set that this CPU lacks");
  const auto& kernels = sets[isa].kernels;
  Require(static_cast<uint64_t>(kernel) < kernels.size() && kernels[kernel]->function,
          "the plan names an unknown kernel");
  return *kernels[kernel];
}

// In a layout, a comma or a semicolon ends each member.
int64_t ArgumentWords(const Kernel& kernel) {
  const std::string_view layout = kernel.layout;
  return std::count_if(layout.begin(), layout.end(), [](char c) { return c == ',' || c == ';'; });
}

}  // namespace

Plan::Plan(const int64_t* words, size_t count, const Device* device) : words_(words, words + count) {
  Require(count >= kHeaderWords && words_[0] == kVersion, "the plan is of another version");
  for (size_t i = 1; i < kHeaderWords; ++i)
    Require(static_cast<uint64_t>(words_[i]) >> Ref::kOffsetBits == 0, "the plan has an impossible size");
  Require(input_count() >> (64 - Ref::kOffsetBits) == 0, "the plan has more inputs than it can name");
  Require(words_[8] <= INT32_MAX, "the plan has an impossible number of threads");
  size_t position = kHeaderWords;
  const auto take = [&](uint64_t length) {
    Require(length <= count - position, "the plan is truncated");
    position += length;
    return words_.data() + position - length;
  };
  take(weight_count());
  for (int64_t i = 0; i < words_[6]; ++i) {
    const int64_t* head = take(4);
    const bool is_for_device = head[0] == kRuntimeSteps && head[1] == kDeviceStep;
    Require(device || !is_for_device, "the plan has a step that needs a GPU");
    const Kernel& kernel = is_for_device ? device->step : FindKernel(head[0], head[1]);
    Require(head[2] >= 0 && head[3] == ArgumentWords(kernel),
            "the plan has a step that does not fit its kernel");
    steps_.push_back({kernel.function, take(head[3]), head[2], is_for_device ? device : nullptr});
    kernels_.push_back(&kernel);
    has_parallel_steps_ |= head[2] > 1;
  }
  for (int64_t i = 0; i < words_[9]; ++i) {
    const uint64_t core = *take(1);
    Require(core < kMaxCores, "the plan names an impossible core");
    cores_.set(core);
  }
  take(words_[7]);
  Require(position == count, "the plan has words left over");
}

bool Plan::MayPatch(uint64_t position) const {
  return position == 1 || position == 2 ||
         (position >= kHeaderWords + weight_count() && position < words_.size());
}

void Plan::FinishPatching() {
  has_parallel_steps_ = false;
  for (Step& step : steps_) {
    step.tasks = step.args[-2];
    has_parallel_steps_ |= step.tasks > 1;
  }
}

template <class Visit>
void Plan::ForEachRef(const std::vector<int64_t>& table_refs, Visit visit) const {
  for (size_t i = 0; i < steps_.size(); ++i) {
    const std::string_view layout = kernels_[i]->layout;
    const int64_t* argument = steps_[i].args;
    bool is_ref = false;
    for (size_t at = 0; at < layout.size(); ++at) {
      const char c = layout[at];
      if (is_ref && (c == ',' || c == ';')) visit(*argument);
      argument += c == ',' || c == ';';
      // A declaration begins here.
      if (c == '{' || c == ';') is_ref = layout.substr(layout.find_first_not_of(' ', at + 1), 4) == "Ref ";
    }
  }
  for (const int64_t position : table_refs) {
    Require(position >= 0 && position < words_[7], "the plan points outside its tables");
    visit(tables()[position]);
  }
}

void Plan::CheckOffsets(const std::vector<uint64_t>& sizes, const std::vector<int64_t>& table_refs) const {
  std::vector<uint64_t> slot_bytes(kFirstInputSlot, scratch_bytes());  // the bands lie in the scratch
  slot_bytes[kNullSlot] = 0;
  slot_bytes[kArenaSlot] = arena_bytes();
  slot_bytes[kTableSlot] = words_[7] * sizeof(int64_t);
  slot_bytes.insert(slot_bytes.end(), sizes.begin(), sizes.end());
  for (const Step& step : steps_) Require(step.kernel, "the plan has a step that needs Python");
  ForEachRef(table_refs, [&](uint64_t ref) {
    const uint64_t slot = ref >> Ref::kOffsetBits, offset = ref - (slot << Ref::kOffsetBits);
    Require(slot < slot_bytes.size() && offset <= slot_bytes[slot], "the plan points outside a buffer");
  });
}

std::vector<int> Plan::InPlaceOutputs(const std::vector<int64_t>& table_refs) const {
  std::vector<int> outputs(input_count(), -1), uses(input_count());
  const auto is_opaque = [](const Step& step) { return !step.kernel || step.device; };
  const auto is_update = [](const Kernel* kernel) {
    return std::strcmp(kernel->name, kUpdateSliceKernel) == 0;
  };
  if (std::none_of(kernels_.begin(), kernels_.end(), is_update) ||
      std::any_of(steps_.begin(), steps_.end(), is_opaque))
    return outputs;
  const auto buffer_of = [](uint64_t ref) { return (ref >> Ref::kOffsetBits) - kFirstInputSlot; };
  ForEachRef(table_refs, [&](uint64_t ref) {
    if (buffer_of(ref) < uses.size()) ++uses[buffer_of(ref)];
  });
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!is_update(kernels_[i])) continue;
    const uint64_t from = steps_[i].args[0], to = steps_[i].args[1];
    const uint64_t input = buffer_of(from), output = buffer_of(to) - input_count();
    const bool are_whole = (from | to) << (64 - Ref::kOffsetBits) == 0;
    if (are_whole && input < input_count() && output < output_count() && uses[input] == 1)
      outputs[input] = output;
  }
  return outputs;
}

}  // namespace tercel
