// TFLite's arena hands a tensor's memory on as soon as it has been read. These see to it that a script which
// asks for the tensor afterwards gets its value or an error, and never another tensor's bytes.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

#include "plugin/tflite_abi.h"

namespace tercel {

// Tensors that are taken out of the arena.
class InnerTensors {
 public:
  explicit InnerTensors(const std::vector<int>& indices);

  bool Has(int index) const { return buffers_.count(index) != 0; }

  // Leaves each tensor without memory, so that reading it is an error.
  void Take(tflite::Context* context);
  void Take(tflite::Context* context, int index);
  // Gives a tensor that was taken and then resized memory of its own. Throws std::runtime_error.
  void Provide(tflite::Context* context, int index);
  // TFLite may go on to run the nodes itself.
  void GiveBack(tflite::Context* context);

 private:
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };
  struct Buffer {
    std::unique_ptr<void, Free> data;
    size_t size_bytes = 0;
  };

  std::map<int, Buffer> buffers_;
};

// Tensors that stay in the arena, where memory is warm, but have no address between their last reader and the
// next invoke of their partition.
class SpentTensors {
 public:
  void Reserve(const tflite::Context* context);
  void Hide(tflite::Context* context, int index);
  void Restore(tflite::Context* context, int index);

 private:
  std::vector<void*> addresses_;  // by tensor index
};

// Makes TFLite keep a tensor that it computes itself on the heap, where nothing overwrites it.
// Returns false if it is not in the arena.
bool KeepOnHeap(tflite::Tensor& tensor);

}  // namespace tercel
