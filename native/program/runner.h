// Runs a partition's schedule: its segments, loops and branches. It knows nothing of TFLite or Python.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "program/plan_set.h"
#include "program/value.h"
#include "runtime/executor.h"

namespace tercel {

// The methods throw std::exception with a message for the user.
class Runner {
 public:
  class Host {
   public:
    // `free` are the positions in the key that have had other values.
    virtual std::unique_ptr<RangePlan> Compile(int segment, const Key& key, const Numbers& free) = 0;
    // During Run: the memory for one of the partition's outputs, which is to have this shape.
    virtual char* Place(size_t output, const Shape& shape) = 0;

   protected:
    ~Host() = default;
  };

  // The executor and the variables are the subgraph's, and must outlive it.
  Runner(Schedule schedule, size_t inputs, size_t outputs, Host& host, Executor& executor,
         std::vector<Variable>& variables);

  bool IsIdle() const { return schedule_.blocks.empty() || schedule_.blocks.back().empty(); }
  void AddSaved(const PlanRecord& record);
  // The caller describes the inputs before each of the next two.
  Value& input(size_t position) { return values_[position]; }
  const Value& output(size_t position) const { return values_[first_output_ + position]; }

  // Finds the plans and the shapes that follow from the inputs' shapes, and makes room for them. Where all
  // do, Run neither compiles nor allocates.
  void Foresee(int threads, Improving improving);
  // For the next Run: the caller has given the input the memory of an output. It is copied first, unless the
  // plan only writes a block into it.
  void NoteShared(size_t input) { shared_inputs_.push_back(input); }
  void Run(int threads);

 private:
  // Returns whether a loop's value has turned out to change its shape.
  bool ForeseeBlock(int block);
  void ForeseeSegment(const Instruction& instruction);
  void ForeseeBranch(const Instruction& instruction);
  void RunBlock(int block);
  void RunSegment(const Instruction& instruction);
  void SetAside(int input);
  void SetAsideShared(const Instruction& instruction, const RangePlan& plan);
  void WriteRow(const Value& row, const Value& index, Value& whole);
  void Store(const Value& value, Value& target);
  bool IsTrue(int value) const;
  bool IsOutput(size_t value) const { return value - first_output_ < output_count_; }
  void Append(const Numbers& numbers);
  RangePlan& PlanForKey(const Instruction& instruction, Improving improving);

  const Schedule schedule_;
  const size_t first_output_, output_count_;
  Host& host_;
  Executor& executor_;
  std::vector<Value> values_;
  std::vector<std::pair<Value*, Variable*>> of_any_shape_;
  std::vector<PlanSet> plans_;  // for each segment
  bool has_run_ = false;
  int threads_ = 1;
  Improving improving_ = Improving::kNever;
  Key key_;
  std::vector<void*> buffers_;
  std::vector<int> shared_inputs_;
};

}  // namespace tercel
