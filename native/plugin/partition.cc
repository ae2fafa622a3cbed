#include "plugin/partition.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "plugin/int_array.h"

namespace tercel {
namespace {

Plan ReadPlan(python::Reply& reply) {
  const auto* words = reinterpret_cast<const int64_t*>(reply.Number());
  return Plan(words, reply.Number());
}

void SetShape(tflite::Context* context, int index, const std::vector<int>& shape) {
  tflite::Tensor& tensor = context->tensors[index];
  // Only a resize gives a dynamic tensor its memory.
  const bool lacks_memory = tensor.allocation_type == tflite::kDynamic && !tensor.data;
  if (tensor.dims && Equal(tensor.dims, shape) && !lacks_memory) return;
  if (context->ResizeTensor(context, &tensor, MakeArray(shape).release()) != tflite::kOk) {
    throw std::runtime_error("TFLite cannot resize tensor " + std::to_string(index));
  }
}

}  // namespace

Partition::Compiled::Compiled(python::Reply reply, Shapes inputs, size_t output_count)
    : handle(reply.Number()), plan(ReadPlan(reply)), input_shapes(std::move(inputs)) {
  while (output_shapes.size() < output_count) output_shapes.push_back(reply.List());
}

Partition::Partition(python::Reply reply)
    : handle_(reply.Number()),
      inputs_(reply.List()),
      outputs_(reply.List()),
      buffers_(inputs_.size() + outputs_.size()) {}

bool Partition::Fits(const Compiled& compiled, const tflite::Context* context) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!Equal(context->tensors[inputs_[i]].dims, compiled.input_shapes[i])) return false;
  }
  return true;
}

void Partition::Compile(const tflite::Context* context, int threads) {
  Json request = python::Request("compile");
  request.Key("handle").Number(handle_.number()).Key("threads").Number(threads).Key("shapes").Open('[');
  Shapes shapes;
  for (const int index : inputs_) {
    request.Numbers(context->tensors[index].dims);
    shapes.push_back(ToVector(context->tensors[index].dims));
  }
  plans_.emplace_front(python::Call(request.Close(']')), std::move(shapes), outputs_.size());
  if (plans_.size() > kMaxPlans) plans_.pop_back();
}

void Partition::Prepare(tflite::Context* context, Executor& executor, int threads) {
  if (outputs_.empty()) return;
  const auto known =
      std::find_if(plans_.begin(), plans_.end(), [&](const Compiled& each) { return Fits(each, context); });
  if (known == plans_.end()) {
    Compile(context, threads);
  } else {
    plans_.splice(plans_.begin(), plans_, known);
  }
  const Compiled& compiled = plans_.front();
  executor.Reserve(compiled.plan, threads);
  for (size_t i = 0; i < outputs_.size(); ++i) SetShape(context, outputs_[i], compiled.output_shapes[i]);
}

const char* Partition::RunCallback(void* user, int64_t number, char* const* slots) {
  Compiled& compiled = *static_cast<Compiled*>(user);
  try {
    Json request = python::Request("callback");
    request.Key("handle").Number(compiled.handle.number()).Key("number").Number(number);
    python::Call(request.Key("slots").Address(slots));
    return nullptr;
  } catch (const std::exception& error) {
    return (compiled.callback_failure = error.what()).c_str();
  }
}

void Partition::Invoke(tflite::Context* context, Executor& executor, int threads) {
  if (outputs_.empty()) return;
  if (plans_.empty() || !Fits(plans_.front(), context)) {
    throw std::runtime_error("an input changed its shape after the tensors were allocated");
  }
  Compiled& compiled = plans_.front();
  // This does nothing unless the number of threads has changed.
  executor.Reserve(compiled.plan, threads);

  void** buffer = buffers_.data();
  for (const int index : inputs_) *buffer++ = context->tensors[index].data;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    // TFLite may free a dynamic tensor between one invoke and the next.
    if (!context->tensors[outputs_[i]].data) SetShape(context, outputs_[i], compiled.output_shapes[i]);
    *buffer++ = context->tensors[outputs_[i]].data;
  }
  if (const char* failure = executor.Run(compiled.plan, buffers_.data(), {RunCallback, &compiled})) {
    throw std::runtime_error(failure);
  }
}

}  // namespace tercel
