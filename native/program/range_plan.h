// A plan, and the means to fit it to each key of its range.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "program/records.h"
#include "program/tape.h"
#include "runtime/executor.h"
#include "runtime/plan.h"
#include "runtime/timer.h"

namespace tercel {

class RangePlan {
 public:
  static constexpr double kNever = 1e300;

  // Throws std::runtime_error if the record is not sound. Without a `device`, no step may be one of a
  // device's.
  explicit RangePlan(const PlanRecord& record, const Device* device = nullptr);

  // The largest factor between a size of the key and the one that was compiled for, or kNever.
  double DistanceTo(const Key& key) const;
  // Adds the positions at which a plan for both this one's range and the key must be free.
  void MarkDifferences(const Key& key, std::vector<bool>& differs) const;
  // For a key at some distance. False if it is outside the range, and the plan then stays as it was.
  bool Fit(const Key& key);
  // Whether the present sizes are so far from those compiled for that other algorithms may be faster.
  bool UpdatesInPlace(size_t input, int output) const { return in_place_outputs_[input] == output; }
  bool IsStretched() const;

  // Returns null, or why it failed. `buffers` holds the inputs and then the outputs.
  const char* Run(Executor& executor, void* const* buffers);

  const Key& key() const { return key_; }
  const Plan* plan() const { return plan_ ? &*plan_ : nullptr; }  // null if the key is refused
  const std::string& refusal() const { return refusal_; }
  size_t output_count() const { return outputs_.size() / 2; }
  const Shape& output_shape(size_t position) const { return outputs_[position]; }
  const Numbers& output_values(size_t position) const { return outputs_[output_count() + position]; }
  int64_t run_cycles() const { return run_cycles_; }
  int64_t compile_cycles() const { return compile_cycles_; }

  // These are for whoever makes it.
  std::shared_ptr<void> owner;  // of the weights
  Callback callback;
  int64_t size_bytes = 0;        // none for a plan that must not be dropped
  void TimeWith(Timer* timers);  // one for each step

 private:
  struct ResultPatch {
    int64_t* result;
    int64_t source;
  };

  const Key compiled_key_;
  Key key_;
  std::vector<bool> is_free_, is_count_;  // for each position of the key
  const std::string refusal_;
  std::optional<Plan> plan_;
  std::vector<int> in_place_outputs_;
  Lists outputs_;  // the shapes, and then the values
  const int64_t compiled_run_cycles_, compile_cycles_;
  int64_t run_cycles_;
  Tape tape_;
  const Numbers word_patches_;
  std::vector<ResultPatch> result_patches_;
  Timer* timers_ = nullptr;
  std::vector<double> step_seconds_;
};

}  // namespace tercel
