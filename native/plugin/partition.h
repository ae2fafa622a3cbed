// A run of claimed nodes, which TFLite sees as one node. It joins a Runner to TFLite's tensors.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugin/node_timers.h"
#include "program/runner.h"
#include "program/saved_file.h"
#include "python/call.h"
#include "runtime/executor.h"
#include "tflite/abi.h"
#include "tflite/host_writes.h"
#include "tflite/stock_kernels.h"

namespace tercel {

// The same release makes the same claims, so this takes a package that was edited after the plan was saved.
constexpr char kDisagreement[] = "the saved plan does not agree with the installed compiler: save it again";

// Who has the plans that are not in a saved file.
class Compiler {
 public:
  // Python's number for the claim. If that was a saved one, the first call loads the compiler.
  virtual int64_t Handle() = 0;
  // Tells the user that a saved plan lacks something, if that is the first time.
  virtual void NoteMiss(const NotSaved& why) = 0;
  virtual bool IsAvailable() const = 0;
  // The first call compares the weights, which a script may set until it allocates.
  virtual bool MayUseSaved() = 0;
  // A cached plan is used only where the compiler would be asked for that very plan, so that the cache
  // changes no result.
  virtual bool IsCached() const = 0;
  virtual void NoteResult() = 0;
  virtual Improving WhenToImprove() const = 0;

 protected:
  ~Compiler() = default;
};

// What the partitions of a subgraph have in common. They are prepared, and run, one after the other.
struct Workspace {
  Executor executor;
  TensorAddresses addresses;
  std::vector<int> inputs;                // of the subgraph
  const class Partition* last = nullptr;  // in the order of execution
  std::vector<Variable> variables;
  bool is_taken = false;             // the partition that calls the subgraph runs it, so TFLite may never do
  bool is_dynamic_in_stock = false;  // or may be, and is not the first subgraph
  bool awaits_result = false;        // the plan cache writes nothing before the first
  // The values of the tensors that follow from shapes alone, as the last Prepare of their partition left
  // them.
  std::map<int, std::optional<Numbers>> shape_values;
  std::optional<NodeTimers> node_timers;  // when profiling
  // These two are for a process without Python.
  std::vector<Original> originals;  // of the claimed nodes
  bool may_be_dynamic = false;
};

// The methods throw std::exception with a message for the user.
class Partition final : private Runner::Host {
 public:
  // `saved` may be null, and else must outlive the partition.
  Partition(const tflite::DelegateParams& params, const SavedPartition* saved, Compiler& compiler,
            Workspace& workspace);

  // When TFLite has made a node for the partition, and when it frees that and may run the operators itself.
  void TakeOver(tflite::Context* context, tflite::Node* node);
  void GiveBack(tflite::Context* context);

  // Finds or compiles the plans for the inputs' shapes, and gives the outputs theirs where those follow.
  void Prepare(tflite::Context* context, int threads);
  void Invoke(tflite::Context* context, int threads);

 private:
  // Where an output is written, and what then keeps it for the script.
  enum class Home {
    kArena,      // an output of the subgraph, or a tensor that a later partition hides
    kPreserved,  // in the arena, and then copied
    kOwnMemory,  // no other node reads it
    kPublished,  // its value is known in prepare
  };

  struct Layout {
    PartitionTensors tensors;
    Schedule schedule;
  };

  std::unique_ptr<RangePlan> Compile(int segment, const Key& key, const Numbers& free) override;
  char* Place(size_t output, const Shape& shape) override;

  Home HomeOf(int output) const;
  Layout AskCompiler();
  void LoadSavedPlans();
  const PlanRecord* FindCached(int segment, const Key& key, const Numbers& free);
  void ShowInputs();
  void ShowSharedInputs();
  bool MustStayDynamic() const;
  bool NoteResize();  // whether the subgraph's inputs have other shapes than at the last call
  void PrepareOutput(size_t position, const Value& value, bool is_published);
  StockKernels& Stock();
  bool PrepareStock();
  Value ForeseenByStock(int index) const;
  void RunWithoutPython();
  void ResumeReaders(tflite::Context* context);

  const std::vector<int> nodes_, leaving_;  // as TFLite gives them
  const SavedPartition* const saved_;
  Compiler& compiler_;
  std::optional<python::Handle> handle_;
  const Layout layout_;
  const PartitionTensors& tensors_ = layout_.tensors;
  std::vector<Home> homes_;  // of each output
  Workspace& workspace_;
  Runner runner_;
  // Of the call of TFLite's that is being answered.
  tflite::Context* context_ = nullptr;
  int threads_ = 1;
  std::vector<int>
      postponed_;  // the outputs that were taken out of the arena, since their shapes were not known
  std::vector<std::vector<int>> subgraph_shapes_;
  bool is_newly_prepared_ = false;
  bool has_loaded_ = false;  // the saved plans
  bool has_missed_ = false;
  // The rest is for a process without Python.
  std::optional<StockKernels> stock_;
  std::optional<bool> is_stock_static_;  // whether those kernels size all tensors before invoke
  std::map<int, std::string> states_;    // the tensors that the plans change in place, as they were
};

}  // namespace tercel
