#include "tflite/stock_kernels.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <utility>

#include "base/errors.h"

namespace tercel {
namespace {

// Kernels hold pointers to tensors while they add others, so TFLite keeps room for 16 more.
constexpr size_t kSpareTensors = 64;
constexpr size_t kKernelAlignment = 64;

thread_local StockKernels* running = nullptr;

bool IsOnHeap(const tflite::Tensor& tensor) {
  return tensor.allocation_type == tflite::kDynamic || tensor.allocation_type == tflite::kPersistentRo;
}

bool IsCustom(const tflite::Registration& registration) {
  return registration.builtin_code == tflite::kCustomOperator;
}

void RequireSuccess(tflite::Status status, const Original& original) {
  if (status != tflite::kOk)
    throw std::runtime_error("TFLite's kernel has failed at operator " + std::to_string(original.index));
}

void CopyBytes(void* to, size_t room, const void* from, size_t size_bytes) {
  if (const size_t count = std::min(room, size_bytes)) std::memcpy(to, from, count);
}

}  // namespace

Original::Original(const Operation& operation)
    : index(operation.index),
      inputs(ToVector(operation.node->inputs)),
      outputs(ToVector(operation.node->outputs)),
      intermediates(operation.node->intermediates),
      parameters(IsCustom(*operation.registration) ? operation.node->custom_options
                                                   : operation.node->builtin_data),
      custom_options_size(IsCustom(*operation.registration) ? operation.node->custom_options_size : 0),
      registration{} {
  const tflite::Registration& source = *operation.registration;  // it may be shorter than ours
  registration.init = source.init, registration.free = source.free;
  registration.prepare = source.prepare, registration.invoke = source.invoke;
  registration.builtin_code = source.builtin_code;
}

// While it lives, the context shows the kernels' table in place of the interpreter's.
class StockKernels::OwnTable {
 public:
  explicit OwnTable(StockKernels& kernels)
      : kernels_(kernels), context_(*kernels.context_), outer_(std::exchange(running, &kernels)) {
    context_.AddTensors = AddTensors;
    Show();
  }
  ~OwnTable() {
    context_.tensors = tensors_, context_.tensors_size = count_, context_.AddTensors = add_tensors_;
    running = outer_;
  }

  void MakeRoom() {
    auto& table = kernels_.table_;
    if (table.capacity() < table.size() + kSpareTensors) table.reserve(2 * table.size() + kSpareTensors);
    Show();
  }

 private:
  void Show() { context_.tensors = kernels_.table_.data(), context_.tensors_size = kernels_.table_.size(); }

  StockKernels& kernels_;
  tflite::Context& context_;
  StockKernels* const outer_;
  tflite::Tensor* const tensors_ = context_.tensors;
  const size_t count_ = context_.tensors_size;
  const decltype(tflite::Context::AddTensors) add_tensors_ = context_.AddTensors;
};

StockKernels::StockKernels(tflite::Context* context, const std::vector<Original>& claimed,
                           const std::vector<int>& nodes, const std::vector<int>& unread,
                           const std::vector<int>& outputs, std::vector<Variable>& variables)
    : context_(context),
      table_(context->tensors, context->tensors + context->tensors_size),
      is_own_(table_.size()) {
  std::map<int, Variable*> by_handle;
  for (const Original& each : claimed) {
    if (each.registration.builtin_code == tflite::kVarHandleOperator)
      by_handle.emplace(each.outputs.at(0), &variables.at(by_handle.size()));
  }
  std::set<int> chosen(nodes.begin(), nodes.end()), wanted(unread.begin(), unread.end());
  for (auto each = claimed.rbegin(); each != claimed.rend(); ++each) {
    if (each->outputs.empty() || !wanted.count(each->outputs[0])) continue;
    chosen.insert(each->index);
    wanted.insert(each->inputs.begin(), each->inputs.end());
  }
  for (const Original& each : claimed) {
    const int code = each.registration.builtin_code;
    if (!chosen.count(each.index) || code == tflite::kVarHandleOperator || code == tflite::kCallOnceOperator)
      continue;
    Step& step = steps_.emplace_back(Step{&each, MakeArray(each.inputs), MakeArray(each.outputs)});
    if (code == tflite::kReadVariableOperator || code == tflite::kAssignVariableOperator)
      step.variable = by_handle.at(each.inputs.at(0));
  }
  FindLastUses(outputs);
  for (const Step& step : steps_) {
    for (const int index : step.original->outputs) {
      if (index == tflite::kNoTensor) continue;
      tflite::Tensor& tensor = table_[index];
      tensor.dims = MakeArray(ToVector(tensor.dims)).release();
      tensor.data = nullptr, tensor.allocation_type = tflite::kArenaRw;
      is_own_[index] = true;
    }
  }
}

StockKernels::~StockKernels() {
  for (Step& step : steps_) {
    const tflite::Node& node = step.padded.node;
    if (node.user_data && step.original->registration.free)
      step.original->registration.free(context_, node.user_data);
    std::free(const_cast<tflite::IntArray*>(node.temporaries));
  }
  for (size_t index = 0; index < table_.size(); ++index) {
    if (!is_own_[index]) continue;
    tflite::Tensor& tensor = table_[index];
    std::free(const_cast<tflite::IntArray*>(tensor.dims));
    if (IsOnHeap(tensor)) std::free(tensor.data);
  }
}

void StockKernels::FindLastUses(const std::vector<int>& outputs) {
  std::set<int> seen(outputs.begin(), outputs.end());
  seen.insert(tflite::kNoTensor);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    for (const auto* side : {&step->original->inputs, &step->original->outputs}) {
      for (const int index : *side) {
        if (seen.insert(index).second) step->last_uses.push_back(index);
      }
    }
  }
}

tflite::Status StockKernels::AddTensors(tflite::Context* context, int count, int* first) {
  auto& table = running->table_;
  if (count < 0 || table.size() + count > table.capacity()) return tflite::kError;
  if (first) *first = static_cast<int>(table.size());
  tflite::Tensor blank{};
  blank.buffer_handle = tflite::kNoBufferHandle;
  table.resize(table.size() + count, blank);
  running->is_own_.resize(table.size(), true);
  context->tensors_size = table.size();
  return tflite::kOk;
}

void StockKernels::Borrow() {
  for (const Step& step : steps_) {
    for (const int index : step.original->inputs) {
      if (index != tflite::kNoTensor && !is_own_[index]) table_[index] = context_->tensors[index];
    }
  }
}

void StockKernels::Resize(int index, OwnedArray shape) {
  Require(context_->ResizeTensor(context_, &table_[index], shape.release()) == tflite::kOk,
          "TFLite cannot resize a tensor");
}

void StockKernels::Provide(int index) {
  if (index == tflite::kNoTensor || !is_own_[index]) return;
  tflite::Tensor& tensor = table_[index];
  if (tensor.allocation_type != tflite::kArenaRw && tensor.allocation_type != tflite::kArenaPersistent)
    return;
  std::vector<char>& memory = memory_[index];
  memory.resize(tensor.size_bytes + 2 * kKernelAlignment);
  tensor.data = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kKernelAlignment;
}

void StockKernels::Release(int index) {
  if (index == tflite::kNoTensor || table_[index].allocation_type != tflite::kArenaRw) return;
  if (memory_.erase(index)) table_[index].data = nullptr;
}

void StockKernels::Prepare(Step& step) {
  const Original& original = *step.original;
  if (step.variable) {
    if (original.outputs.empty()) return;
    if (step.variable->takes_any_shape) table_[original.outputs[0]].allocation_type = tflite::kDynamic;
    return Resize(original.outputs[0], MakeArray(step.variable->shape));
  }
  tflite::Node& node = step.padded.node;
  if (!std::exchange(step.is_started, true)) {
    node.inputs = step.inputs.get(), node.outputs = step.outputs.get();
    node.intermediates = original.intermediates;
    (IsCustom(original.registration) ? node.custom_options : node.builtin_data) = original.parameters;
    node.custom_options_size = original.custom_options_size;
    node.temporaries = MakeArray(std::vector<int>()).release();
    if (original.registration.init)
      node.user_data = original.registration.init(context_, static_cast<const char*>(original.parameters),
                                                  original.custom_options_size);
  }
  if (original.registration.prepare) RequireSuccess(original.registration.prepare(context_, &node), original);
}

void StockKernels::Invoke(Step& step) {
  const Original& original = *step.original;
  for (const int index : *step.outputs) Provide(index);
  if (step.variable) {
    std::string& content = step.variable->content;
    if (original.outputs.empty()) {
      const tflite::Tensor& value = table_[original.inputs.at(1)];
      if (step.variable->takes_any_shape) {
        step.variable->shape.assign(value.dims->begin(), value.dims->end());
        content.resize(value.size_bytes);
      }
      return CopyBytes(content.data(), content.size(), value.data, value.size_bytes);
    }
    const tflite::Tensor& value = table_[original.outputs[0]];
    return CopyBytes(value.data, value.size_bytes, content.data(), content.size());
  }
  tflite::Node& node = step.padded.node;
  for (const int index : *node.temporaries) Provide(index);
  RequireSuccess(original.registration.invoke(context_, &node), original);
  for (const int index : *node.temporaries) Release(index);
  // WHILE drops an output that equals its input, unless one of the interpreter's nodes reads it.
  for (size_t i = 0; i < original.outputs.size(); ++i) {
    const int index = original.outputs[i];
    if (node.outputs->begin()[i] == index) continue;
    const tflite::Tensor& input = table_[original.inputs.at(i)];
    Resize(index, MakeArray(ToVector(input.dims)));
    Provide(index);
    CopyBytes(table_[index].data, table_[index].size_bytes, input.data, input.size_bytes);
  }
}

bool StockKernels::Prepare() {
  Borrow();
  OwnTable table(*this);
  for (Step& step : steps_) {
    // Whether these size their outputs at run time depends on the shapes, and the answer must not.
    const int code = step.original->registration.builtin_code;
    if (code == tflite::kIfOperator || code == tflite::kWhileOperator || code == tflite::kCompositeOperator)
      return false;
    table.MakeRoom();
    Prepare(step);
    for (const int index : *step.outputs) {
      if (index != tflite::kNoTensor && table_[index].allocation_type == tflite::kDynamic) return false;
    }
  }
  return true;
}

void StockKernels::Run() {
  Borrow();
  OwnTable table(*this);
  for (Step& step : steps_) {
    table.MakeRoom();
    Prepare(step);
    Invoke(step);
    for (const int index : step.last_uses) Release(index);
  }
}

}  // namespace tercel
