#include "tflite/operations.h"

#include <dlfcn.h>

#include <algorithm>

#include "tflite/host_writes.h"

namespace tercel {
namespace {

Operation OperationAt(tflite::Context* context, int index) {
  tflite::Node* node = nullptr;
  tflite::Registration* registration = nullptr;
  if (context->GetNodeAndRegistration(context, index, &node, &registration) != tflite::kOk || !node ||
      !registration || !node->inputs || !node->outputs)
    throw LayoutError("a node");
  return {index, node, registration};
}

// The nodes that a delegate has replaced are still there.
void AddOriginals(tflite::Context* context, const Operation& operation, std::vector<Operation>& originals) {
  const auto* params = static_cast<const tflite::DelegateParams*>(operation.node->builtin_data);
  if (operation.registration->builtin_code != tflite::kDelegateOperator || !params)
    return originals.push_back(operation);
  for (const int index : *params->nodes) AddOriginals(context, OperationAt(context, index), originals);
}

const void* LibraryOf(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) ? info.dli_fbase : nullptr;
}

}  // namespace

std::vector<int> Operation::Callees() const {
  const int code = registration->builtin_code;
  if (code == tflite::kCompositeOperator && node->builtin_data)
    return {static_cast<const tflite::CompositeParams*>(node->builtin_data)->subgraph};
  const int count =
      code == tflite::kIfOperator || code == tflite::kWhileOperator ? 2 : code == tflite::kCallOnceOperator;
  const auto* numbers = static_cast<const int*>(node->builtin_data);
  return numbers ? std::vector<int>(numbers, numbers + count) : std::vector<int>();
}

const char* Operation::CompositeName() const {
  const auto* params = static_cast<const tflite::CompositeParams*>(node->builtin_data);
  return registration->builtin_code == tflite::kCompositeOperator && params ? params->name : nullptr;
}

std::string Operation::VariableName() const {
  const auto* params = static_cast<const tflite::VarHandleParams*>(node->builtin_data);
  if (registration->builtin_code != tflite::kVarHandleOperator || !params) return "";
  const std::string container = params->container ? params->container : "";
  return std::to_string(container.size()) + ":" + container +
         (params->shared_name ? params->shared_name : "");
}

std::vector<Operation> OperationsOf(tflite::Context* context) {
  tflite::IntArray* plan = nullptr;
  if (context->GetExecutionPlan(context, &plan) != tflite::kOk || !plan)
    throw LayoutError("the execution plan");
  std::vector<Operation> operations;
  for (const int index : *plan) operations.push_back(OperationAt(context, index));
  return operations;
}

// In a runtime whose context ends before them, these words belong to something else.
bool OtherSubgraph::CanBeSeenFrom(const tflite::Context& context) {
  const void* library = LibraryOf(reinterpret_cast<const void*>(context.GetExecutionPlan));
  return library && LibraryOf(reinterpret_cast<const void*>(context.AcquireSubgraphContext)) == library &&
         LibraryOf(reinterpret_cast<const void*>(context.ReleaseSubgraphContext)) == library;
}

const tflite::Context* OtherSubgraph::First(tflite::Context* from) {
  const Silence silence(from);
  tflite::Context* first = nullptr;
  if (!CanBeSeenFrom(*from) || from->AcquireSubgraphContext(from, 0, &first) != tflite::kOk) return nullptr;
  from->ReleaseSubgraphContext(from, 0);
  return first;
}

int OtherSubgraph::Count(tflite::Context* from) {
  const Silence silence(from);  // asking for one too many is reported as an error
  int count = 0;
  for (tflite::Context* other = nullptr; from->AcquireSubgraphContext(from, count, &other) == tflite::kOk;)
    from->ReleaseSubgraphContext(from, count++);
  return count;
}

OtherSubgraph::OtherSubgraph(tflite::Context* from, int number) {
  if (from->AcquireSubgraphContext(from, number, &context) != tflite::kOk || !context)
    throw LayoutError("a subgraph");
  struct Release {
    tflite::Context* from;
    int number;
    ~Release() { from->ReleaseSubgraphContext(from, number); }
  } const release{from, number};
  for (const Operation& operation : OperationsOf(context)) AddOriginals(context, operation, operations);
  std::sort(operations.begin(), operations.end(), [](auto& a, auto& b) { return a.index < b.index; });
}

}  // namespace tercel
