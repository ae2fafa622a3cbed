// A plan is a flat array of 64-bit words, written by delegate/tercel/plan/builder.py:
//
//   version, arena bytes, scratch bytes for each thread, inputs, outputs, weight blocks, steps, table words,
//     the most threads, cores
//   the address of each weight block
//   for each step: instruction set, kernel, tasks, argument words, then those words
//   the number of each core that the threads are kept to
//   the table words
//
// Arguments point at memory through slots: null, the arena, the tables, the bands, then inputs, outputs and
// weight blocks. Each thread has its own slots, and a chain points the bands at that thread's scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/kernel.h"
#include "runtime/cores.h"

namespace tercel {

// Runs the steps that are not for the CPU, on the caller's thread and in the caller's floating-point mode.
struct Device {
  Kernel step;
  // `seconds` points at the time of a step that has just run. This may correct it, and those before it.
  void (*use_own_times)(const void* args, double* seconds);
};

struct Step {
  KernelFunction kernel;  // null for a callback step, whose one argument is the callback's number
  const int64_t* args;
  int64_t tasks;
  const Device* device;  // null for a step of the CPU's
};

class Plan {
 public:
  static constexpr int64_t kVersion = 1;
  static constexpr size_t kHeaderWords = 10;
  enum Slot { kNullSlot, kArenaSlot, kTableSlot, kFirstBandSlot, kFirstInputSlot = kFirstBandSlot + 16 };

  // Copies the words. Throws std::runtime_error if they are not a plan that this CPU can run. Only the
  // structure is checked: the values of arguments and the addresses of weights are trusted.
  // Without a `device`, no step may be one of a device's.
  Plan(const int64_t* words, size_t count, const Device* device = nullptr);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  // For a plan from a file. Throws std::runtime_error if a step needs Python, or a Ref points outside its
  // buffer. `sizes` has the bytes of each input, output and weight block, and `table_refs` the table words
  // that are Refs.
  void CheckOffsets(const std::vector<uint64_t>& sizes, const std::vector<int64_t>& table_refs) const;

  // For each input, the output that may be the same memory, or -1: the plan only writes a block into it.
  std::vector<int> InPlaceOutputs(const std::vector<int64_t>& table_refs) const;

  // A plan for a range of shapes gets other sizes, arguments and numbers of tasks.
  bool MayPatch(uint64_t position) const;
  void Patch(size_t position, int64_t word) { words_[position] = word; }
  void FinishPatching();

  uint64_t arena_bytes() const { return words_[1]; }
  uint64_t scratch_bytes() const { return words_[2]; }
  size_t input_count() const { return words_[3]; }
  size_t output_count() const { return words_[4]; }
  size_t weight_count() const { return words_[5]; }
  const int64_t* weight_addresses() const { return words_.data() + kHeaderWords; }
  const int64_t* tables() const { return words_.data() + words_.size() - words_[7]; }
  int most_threads() const { return words_[8]; }
  const Cores& cores() const { return cores_; }
  const std::vector<Step>& steps() const { return steps_; }
  bool has_parallel_steps() const { return has_parallel_steps_; }

 private:
  template <class Visit>
  void ForEachRef(const std::vector<int64_t>& table_refs, Visit visit) const;

  std::vector<int64_t> words_;
  std::vector<Step> steps_;
  std::vector<const Kernel*> kernels_;  // of each step
  Cores cores_;
  bool has_parallel_steps_ = false;
};

}  // namespace tercel
