// Describes a TFLite subgraph, and those that it calls, for delegate/tercel/host/description.py.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "program/saved_file.h"
#include "tflite/abi.h"
#include "tflite/operations.h"

namespace tercel {

// The tensors of a subgraph and of those that it calls, in one numbering. It holds as long as the
// interpreter.
class TensorTable {
 public:
  static constexpr int kIndexBits = 20;

  // Returns the index that the context's first tensor gets.
  int Add(const tflite::Context* context);
  // Null if there is none.
  const tflite::Tensor* Find(int index) const;

 private:
  std::vector<const tflite::Context*> contexts_;
};

class Description {
 public:
  // Throws LayoutError. Valid only during the delegate's Prepare.
  // Only the model's file lists the inputs and outputs of a subgraph that is called, and TFLite's C API does
  // not show the file. The compiler needs those lists, but a saved plan can be found without them.
  explicit Description(tflite::Context* context, bool needs_file = true);

  // What stays the same for as long as the interpreter lives. Constants are named by their addresses.
  void WriteStructure(Json& json) const;
  // The rest: the present shapes, and the subgraph's outputs.
  void WriteContents(Json& json) const;
  Fingerprint Identify() const;
  // Tells models of one graph apart. It reads only the start of a large constant, which may be a table that
  // is never read whole, and less of each in a very large model.
  Digest SampleConstants() const;
  // The tensors that are read, and are neither constant nor computed.
  std::vector<int> Inputs() const;

  const std::vector<Operation>& operations() const { return graphs_[0].operations; }
  // Those of the subgraphs that it calls, one after the other.
  std::vector<Operation> InnerOperations() const;
  const TensorTable& tensors() const { return table_; }
  const tflite::Tensor& tensor(int index) const { return *table_.Find(index); }

 private:
  struct Graph {
    const tflite::Context* context;
    std::vector<Operation> operations;
    int first_tensor = 0;
    std::vector<int> tensors{};  // those that are described, in ascending order
    // These are for a subgraph that is called.
    int number = -1;
    std::vector<int> inputs{}, outputs{};
  };

  Graph& Add(const tflite::Context* context, std::vector<Operation> operations);
  void AddCallees(bool needs_file);
  void WriteGraph(Json& json, const Graph& graph) const;
  std::vector<int> Outputs() const;

  tflite::Context* context_;
  std::vector<Graph> graphs_;
  TensorTable table_;
  std::vector<std::string> shared_variables_;  // those that a subgraph names which is not described here
};

}  // namespace tercel
