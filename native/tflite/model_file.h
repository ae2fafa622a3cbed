// What TFLite's context does not show of a model, read from the model's own bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tflite/abi.h"

namespace tercel {

class ModelFile {
 public:
  // By way of one of the context's constants. None if it has none, or that does not lead to a model.
  static std::optional<ModelFile> Behind(const tflite::Context& context);

  // These throw std::out_of_range.
  int SubgraphCount() const;
  // Tensor indices, in the order in which its caller passes them.
  std::vector<int> InputsOf(int subgraph) const { return IndicesOf(subgraph, 1); }
  std::vector<int> OutputsOf(int subgraph) const { return IndicesOf(subgraph, 2); }

 private:
  ModelFile(const char* data, uint64_t size_bytes) : data_(data), size_bytes_(size_bytes) {}

  template <class T>
  T At(uint64_t offset) const;
  uint64_t Follow(uint64_t offset) const;
  uint64_t Member(uint64_t table, int field) const;  // where its table or vector is, or 0
  std::vector<int> IndicesOf(int subgraph, int field) const;

  const char* data_;
  uint64_t size_bytes_;
};

}  // namespace tercel
