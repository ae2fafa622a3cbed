// A run of claimed nodes, which TFLite sees as one node, and its plans for the input shapes seen lately.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "plugin/python.h"
#include "plugin/tflite_abi.h"
#include "runtime/executor.h"
#include "runtime/plan.h"

namespace tercel {

// The methods throw std::exception with a message for the user.
class Partition {
 public:
  // `reply` answers the request "partition".
  explicit Partition(python::Reply reply);

  // Finds or compiles the plan for the inputs' shapes, and gives the outputs theirs.
  void Prepare(tflite::Context* context, Executor& executor, int threads);
  void Invoke(tflite::Context* context, Executor& executor, int threads);

 private:
  using Shapes = std::vector<std::vector<int>>;

  struct Compiled {
    Compiled(python::Reply reply, Shapes inputs, size_t output_count);

    python::Handle handle;  // owns the weights that the plan points to
    Plan plan;
    Shapes input_shapes;
    Shapes output_shapes;
    std::string callback_failure;
  };

  // Enough for the sequence lengths or batch sizes that a script cycles through. Weights are not copied for
  // each plan, so one costs little more than its steps.
  static constexpr size_t kMaxPlans = 64;

  static const char* RunCallback(void* compiled, int64_t number, char* const* slots);
  bool Fits(const Compiled& compiled, const tflite::Context* context) const;
  void Compile(const tflite::Context* context, int threads);

  python::Handle handle_;
  std::vector<int> inputs_;  // the tensors that the plans read and write; constants are not among them
  std::vector<int> outputs_;
  std::vector<void*> buffers_;
  std::list<Compiled> plans_;  // the one prepared last comes first
};

}  // namespace tercel
