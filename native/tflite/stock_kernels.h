// Runs claimed operators on TFLite's own kernels, for a program that has neither a plan for them nor Python.
//
// TFLite no longer plans memory for those operators, and what it has planned for the partition must not move.
// So the kernels get instances and a table of tensors of their own, and the interpreter's stay untouched.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "program/records.h"
#include "tflite/abi.h"
#include "tflite/int_array.h"
#include "tflite/operations.h"

namespace tercel {

// What it takes to run an operator after its node has been replaced.
struct Original {
  explicit Original(const Operation& operation);

  int index;
  std::vector<int> inputs, outputs;
  const tflite::IntArray* intermediates;
  const void* parameters;  // a custom operator's are its options
  int custom_options_size;
  tflite::Registration registration;
};

// The methods throw std::exception.
class StockKernels {
 public:
  // `claimed` are all such operators of the subgraph, in order. It runs `nodes`, and whichever make the
  // `unread` tensors. The context and the variables must outlive it.
  StockKernels(tflite::Context* context, const std::vector<Original>& claimed, const std::vector<int>& nodes,
               const std::vector<int>& unread, const std::vector<int>& outputs,
               std::vector<Variable>& variables);
  StockKernels(const StockKernels&) = delete;
  StockKernels& operator=(const StockKernels&) = delete;
  ~StockKernels();

  // Returns whether every tensor has its shape now. If not, some have it only after Run.
  bool Prepare();
  void Run();
  const tflite::Tensor& tensor(int index) const { return table_[index]; }

 private:
  struct Step {
    const Original* original;
    OwnedArray inputs, outputs;
    struct {
      tflite::Node node;
      void* later_members[8];
    } padded{};
    bool is_started = false;
    Variable* variable = nullptr;  // the one that it reads or assigns
    std::vector<int> last_uses{};  // the tensors that nothing needs after it
  };
  class OwnTable;

  static tflite::Status AddTensors(tflite::Context* context, int count, int* first);
  void FindLastUses(const std::vector<int>& outputs);
  void Borrow();
  void Prepare(Step& step);
  void Invoke(Step& step);
  void Resize(int index, OwnedArray shape);
  void Provide(int index);
  void Release(int index);

  tflite::Context* const context_;
  std::vector<Step> steps_;
  std::vector<tflite::Tensor> table_;
  std::vector<bool> is_own_;  // for each tensor; the others are copies of the interpreter's structs
  std::map<int, std::vector<char>> memory_;  // of those that would be in an arena
};

}  // namespace tercel
