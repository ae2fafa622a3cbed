#include "plugin/inner_tensors.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace tercel {
namespace {
// As in TFLite's arena. XNNPACK also reads a little past the end of its inputs.
constexpr size_t kAlignment = 64;
}  // namespace

InnerTensors::InnerTensors(const std::vector<int>& indices) {
  for (const int index : indices) buffers_.try_emplace(index);
}

void InnerTensors::Take(tflite::Context* context) {
  for (const auto& entry : buffers_) Take(context, entry.first);
}

void InnerTensors::Take(tflite::Context* context, int index) {
  tflite::Tensor& tensor = context->tensors[index];
  // TFLite's kernels may have been prepared before the delegate came.
  const bool is_on_heap =
      tensor.allocation_type == tflite::kDynamic || tensor.allocation_type == tflite::kPersistentRo;
  if (is_on_heap && tensor.data != buffers_.at(index).data.get()) std::free(tensor.data);
  tensor.allocation_type = tflite::kCustom;
  tensor.data = nullptr;
  // A tensor of no bytes would pass for empty. TFLite counts again when it is resized.
  tensor.size_bytes = std::max<size_t>(tensor.size_bytes, 1);
}

void InnerTensors::Provide(tflite::Context* context, int index) {
  tflite::Tensor& tensor = context->tensors[index];
  Buffer& buffer = buffers_.at(index);
  const size_t size_bytes = (tensor.size_bytes / kAlignment + 2) * kAlignment;
  if (size_bytes > buffer.size_bytes) {
    buffer.data.reset(std::aligned_alloc(kAlignment, size_bytes));
    buffer.size_bytes = buffer.data ? size_bytes : 0;
    if (!buffer.data) throw std::runtime_error("not enough memory for tensor " + std::to_string(index));
  }
  tensor.data = buffer.data.get();
}

void InnerTensors::GiveBack(tflite::Context* context) {
  Take(context);
  for (const auto& entry : buffers_) context->tensors[entry.first].allocation_type = tflite::kArenaRw;
}

void SpentTensors::Reserve(const tflite::Context* context) {
  addresses_.resize(std::max(addresses_.size(), context->tensors_size));
}

void SpentTensors::Hide(tflite::Context* context, int index) {
  tflite::Tensor& tensor = context->tensors[index];
  if (tensor.allocation_type == tflite::kArenaRw) addresses_[index] = std::exchange(tensor.data, nullptr);
}

void SpentTensors::Restore(tflite::Context* context, int index) {
  tflite::Tensor& tensor = context->tensors[index];
  void* const address = std::exchange(addresses_[index], nullptr);
  // If the arena has moved in the meantime, TFLite has written the new address.
  if (!tensor.data && tensor.allocation_type == tflite::kArenaRw) tensor.data = address;
}

bool KeepOnHeap(tflite::Tensor& tensor) {
  if (tensor.allocation_type != tflite::kArenaRw) return false;
  tensor.allocation_type = tflite::kDynamic;
  tensor.data = nullptr;
  return true;
}

}  // namespace tercel
