// A run of claimed nodes, which TFLite sees as one node, and its plans for the input shapes seen lately.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugin/inner_tensors.h"
#include "plugin/node_timers.h"
#include "plugin/python.h"
#include "plugin/tflite_abi.h"
#include "plugin/timer.h"
#include "runtime/executor.h"
#include "runtime/plan.h"

namespace tercel {

// What the partitions of a subgraph have in common. They are prepared, and run, one after the other.
struct Workspace {
  Executor executor;
  SpentTensors spent;
  // The bytes of the tensors that follow from shapes alone, as the last Prepare of their partition left them.
  std::map<int, std::vector<int>> shape_values;
  std::optional<NodeTimers> node_timers;  // when profiling
};

// The methods throw std::exception with a message for the user.
class Partition {
 public:
  // `reply` answers the request "partition".
  Partition(python::Reply reply, Workspace& workspace);

  InnerTensors& inner_tensors() { return inner_; }

  // Finds or compiles the plan for the inputs' shapes, and gives the outputs theirs.
  void Prepare(tflite::Context* context, tflite::Node* node, int threads);
  void Invoke(tflite::Context* context, tflite::Node* node, int threads);

 private:
  using Lists = std::vector<std::vector<int>>;

  struct Compiled {
    Compiled(python::Reply reply, Lists key, size_t output_count);

    python::Handle handle;     // owns the weights that the plan points to
    Lists key;                 // the shape of each input, then the shape and bytes of each value input
    std::optional<Plan> plan;  // none if the shapes are refused, but TFLite might not say so before invoke
    Lists output_shapes;
    Lists output_values;      // empty unless the output follows from shapes and somebody needs it early
    std::string failure;      // why there is no plan, or why a callback failed
    Timer* timers = nullptr;  // when profiling: one for each step
    std::vector<double> step_seconds;
  };

  // Enough for the sequence lengths or batch sizes that a script cycles through. Weights are not copied for
  // each plan, so one costs little more than its steps.
  static constexpr size_t kMaxPlans = 64;

  static const char* RunCallback(void* compiled, int64_t number, char* const* slots);
  bool FitsShapes(const Compiled& compiled, const tflite::Context* context) const;
  bool FitsValues(const Compiled& compiled, const tflite::Context* context) const;
  void Compile(const tflite::Context* context, int threads);
  void PrepareOutput(tflite::Context* context, int index, const std::vector<int>& shape,
                     const std::vector<int>& value);
  void PostponeReaders(tflite::Context* context);
  void ResumeReaders(tflite::Context* context);
  void RunPlan(tflite::Context* context, int threads);

  // The members are read from the reply in this order.
  python::Handle handle_;
  std::vector<int> inputs_;        // the tensors that the plans read; constants are not among them
  std::vector<int> value_inputs_;  // those of earlier partitions whose values the plans are compiled for
  std::vector<int> unread_;        // outputs of claimed nodes that the plans have as constants
  std::vector<int> outputs_;
  std::vector<int> early_outputs_;  // those that TFLite's kernels may read while they are prepared
  std::vector<int> spent_;  // outputs of earlier partitions whose readers have all run once this one has
  InnerTensors
      inner_;  // what the nodes make, but for the subgraph's outputs and what a later partition hides

  Workspace& workspace_;
  std::vector<int> postponed_;  // the outputs that PostponeReaders took out of the arena
  std::vector<void*> buffers_;
  std::list<Compiled> plans_;  // the one prepared last comes first
};

}  // namespace tercel
