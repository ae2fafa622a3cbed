// The nodes of a subgraph, and the subgraphs that they call.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "tflite/abi.h"

namespace tercel {

// TFLite's structs are not laid out as abi.h declares them.
struct LayoutError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Its pointers hold until the subgraph gets another node.
struct Operation {
  int index;
  const tflite::Node* node;
  const tflite::Registration* registration;

  // The subgraphs of a WHILE, an IF, a CALL_ONCE or a STABLEHLO_COMPOSITE.
  std::vector<int> Callees() const;
  // That of a STABLEHLO_COMPOSITE, and else null.
  const char* CompositeName() const;
  // That of a VAR_HANDLE, and else empty.
  std::string VariableName() const;
};

// Those that TFLite would run now. Valid only during a delegate's Prepare. Throws LayoutError.
std::vector<Operation> OperationsOf(tflite::Context* context);

// Another subgraph of the model, with the nodes that it had before any delegate came.
struct OtherSubgraph {
  static bool CanBeSeenFrom(const tflite::Context& context);
  // The context of the model's first subgraph, or null if that cannot be seen.
  static const tflite::Context* First(tflite::Context* from);
  // How many the model has.
  static int Count(tflite::Context* from);
  // The number must be that of a subgraph. Throws LayoutError.
  OtherSubgraph(tflite::Context* from, int number);

  tflite::Context* context = nullptr;
  std::vector<Operation> operations;
};

}  // namespace tercel
