#include "tflite/describe.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <set>

#include "base/digest.h"
#include "tflite/int_array.h"
#include "tflite/model_file.h"

namespace tercel {
namespace {

void RequireLayout(bool holds, const char* what) {
  if (!holds) throw LayoutError(what);
}

bool IsConstant(const tflite::Tensor& tensor) { return tensor.allocation_type == tflite::kMmapRo; }

// Null unless the tensor is quantized in blocks.
const tflite::BlockQuantization* BlocksOf(const tflite::Tensor& tensor) {
  const int kind = tensor.quantization.type;
  if (kind != tflite::kBlockQuantization && kind != tflite::kShapedBlockQuantization) return nullptr;
  return static_cast<const tflite::BlockQuantization*>(tensor.quantization.params);
}

const tflite::IntArray* BlockShapeOf(const tflite::Tensor& tensor) {
  return tensor.quantization.type == tflite::kShapedBlockQuantization ? BlocksOf(tensor)->block_shape
                                                                      : nullptr;
}

// The numbers in every tensor are checked before any pointer in one is followed: with another layout they
// would be out of range.
void CheckTensors(const tflite::Context& context) {
  RequireLayout(context.tensors_size < (size_t{1} << 28), "the number of tensors");
  RequireLayout(context.tensors || context.tensors_size == 0, "the table of tensors");
  RequireLayout(context.recommended_num_threads >= -1, "the number of threads");
  for (size_t index = 0; index < context.tensors_size; ++index) {
    const tflite::Tensor& tensor = context.tensors[index];
    RequireLayout(static_cast<unsigned>(tensor.type) < 256, "a tensor's type");
    RequireLayout(static_cast<unsigned>(tensor.allocation_type) < 32, "a tensor's allocation type");
    RequireLayout(static_cast<unsigned>(tensor.quantization.type) < 32, "a tensor's kind of quantization");
    RequireLayout(tensor.is_variable <= 1 && tensor.data_is_stale <= 1 && tensor.buffer_handle >= -1,
                  "a tensor's flags");
  }
}

void CheckShape(const tflite::Tensor& tensor) {
  if (!tensor.dims) return;
  RequireLayout(tensor.dims->size >= 0, "a tensor's rank");
  if (!IsConstant(tensor) || tensor.sparsity || tensor.type != tflite::kFloat32Type) return;
  size_t size_bytes = sizeof(float);
  for (const int extent : *tensor.dims) size_bytes *= extent;
  RequireLayout(size_bytes <= tensor.size_bytes, "a constant's size");
}

void WriteSparsity(Json& json, const tflite::Sparsity& sparsity) {
  json.Open('{').Key("order").Numbers(sparsity.traversal_order).Key("block_map").Numbers(sparsity.block_map);
  json.Key("levels").Open('[');
  for (int i = 0; i < sparsity.level_count; ++i) {
    const tflite::SparseLevel& level = sparsity.levels[i];
    json.Open('{');
    if (level.is_compressed) {
      json.Key("segments").Span(level.segments).Key("indices").Span(level.indices);
    } else {
      json.Key("size").Number(level.dense_size);
    }
    json.Close('}');
  }
  json.Close(']').Close('}');
}

void WriteTensor(Json& json, int index, const tflite::Tensor& tensor) {
  json.Open('{').Key("index").Number(index).Key("name").Text(tensor.name).Key("type").Number(tensor.type);
  if (tensor.dims_signature && tensor.dims_signature->size)
    json.Key("signature").Numbers(tensor.dims_signature);
  if (tensor.is_variable) json.Key("is_variable").Number(1);
  if (IsConstant(tensor))
    json.Key("data").Open('[').Address(tensor.data).Number(tensor.size_bytes).Close(']');
  if (tensor.quantization.type == tflite::kAffineQuantization) {
    if (const auto* affine = static_cast<const tflite::AffineQuantization*>(tensor.quantization.params)) {
      json.Key("scales").Span(affine->scales).Key("zero_points").Span(affine->zero_points);
      json.Key("axis").Number(affine->axis);
    }
  } else if (const auto* blocks = BlocksOf(tensor)) {
    json.Key("blocks").Open('{').Key("scales").Number(blocks->scales);
    json.Key("has_zero_points").Number(blocks->zero_points >= 0).Key("size").Number(blocks->block_size);
    json.Key("shape").Numbers(BlockShapeOf(tensor)).Close('}');
  } else if (tensor.quantization.type != 0) {
    json.Key("quantization_kind").Number(tensor.quantization.type);
  }
  if (tensor.sparsity) WriteSparsity(json.Key("sparsity"), *tensor.sparsity);
  json.Close('}');
}

// Gathers contents, where the JSON has addresses.
class Digester {
 public:
  Digester& Add(int64_t number) {
    words_.push_back(number);
    return *this;
  }

  Digester& AddBytes(const void* data, size_t size_bytes) {
    const Digest digest = Digest::Of(data, data ? size_bytes : 0);
    return Add(digest.low).Add(digest.high);
  }

  Digester& AddText(const char* text) { return AddBytes(text, text ? std::strlen(text) : 0); }

  template <class T>
  Digester& Add(const tflite::Array<T>* array) {
    return array ? AddBytes(array->begin(), array->size * sizeof(T)) : AddBytes(nullptr, 0);
  }

  void AddTensor(const tflite::Tensor& tensor) {
    Add(tensor.type).Add(tensor.is_variable).Add(IsConstant(tensor)).Add(tensor.quantization.type);
    if (tensor.quantization.type == tflite::kAffineQuantization && tensor.quantization.params) {
      const auto& affine = *static_cast<const tflite::AffineQuantization*>(tensor.quantization.params);
      // Newer runtimes keep a single zero point where all are the same.
      std::vector<int> zero_points = ToVector(affine.zero_points);
      if (std::adjacent_find(zero_points.begin(), zero_points.end(), std::not_equal_to()) ==
          zero_points.end())
        zero_points.resize(1);
      Add(affine.scales).Add(MakeArray(zero_points).get()).Add(affine.axis);
    }
    // The scales are a constant of their own, whose contents are digested like any other's.
    if (const auto* blocks = BlocksOf(tensor))
      Add(blocks->scales).Add(blocks->zero_points >= 0).Add(blocks->block_size).Add(BlockShapeOf(tensor));
    if (!tensor.sparsity) return;
    Add(tensor.sparsity->traversal_order).Add(tensor.sparsity->block_map);
    for (int i = 0; i < tensor.sparsity->level_count; ++i) {
      const tflite::SparseLevel& level = tensor.sparsity->levels[i];
      level.is_compressed ? Add(level.segments).Add(level.indices) : Add(level.dense_size);
    }
  }

  Digest Finish() const { return Digest::Of(words_.data(), words_.size() * sizeof(int64_t)); }

 private:
  std::vector<int64_t> words_;
};

}  // namespace

int TensorTable::Add(const tflite::Context* context) {
  contexts_.push_back(context);
  return static_cast<int>(contexts_.size() - 1) << kIndexBits;
}

const tflite::Tensor* TensorTable::Find(int index) const {
  const size_t graph = contexts_.size() > 1 ? static_cast<unsigned>(index) >> kIndexBits : 0;
  const size_t own = static_cast<unsigned>(index) - (graph << kIndexBits);
  return graph < contexts_.size() && own < contexts_[graph]->tensors_size ? &contexts_[graph]->tensors[own]
                                                                          : nullptr;
}

Description::Description(tflite::Context* context, bool needs_file) : context_(context) {
  CheckTensors(*context);
  Add(context, OperationsOf(context));
  const auto calls = [](const Operation& each) { return !each.Callees().empty(); };
  if (std::none_of(operations().begin(), operations().end(), calls) ||
      !OtherSubgraph::CanBeSeenFrom(*context))
    return;
  try {
    AddCallees(needs_file);
  } catch (const std::out_of_range&) {  // the compiler then leaves the calls to TFLite
    graphs_.resize(1);
    (table_ = {}).Add(context);
  }
}

Description::Graph& Description::Add(const tflite::Context* context, std::vector<Operation> operations) {
  Graph& graph = graphs_.emplace_back(Graph{context, std::move(operations), table_.Add(context)});
  std::set<int> used;
  for (const auto& [index, node, registration] : graph.operations) {
    for (const tflite::IntArray* side :
         std::initializer_list<const tflite::IntArray*>{node->inputs, node->outputs, node->intermediates}) {
      if (!side) continue;
      for (const int tensor : *side) {
        RequireLayout(tensor >= -1 && tensor < static_cast<int>(context->tensors_size), "a node's tensors");
        if (tensor >= 0) used.insert(tensor);
      }
    }
  }
  // A subgraph that is called may return a constant that none of its nodes reads.
  for (size_t index = 0; graphs_.size() > 1 && index < context->tensors_size; ++index) {
    if (IsConstant(context->tensors[index])) used.insert(index);
  }
  for (const int index : std::set(used)) {
    const auto* blocks = BlocksOf(context->tensors[index]);
    if (blocks && static_cast<size_t>(blocks->scales) < context->tensors_size) used.insert(blocks->scales);
  }
  graph.tensors.assign(used.begin(), used.end());
  for (const int index : graph.tensors) CheckShape(context->tensors[index]);
  return graph;
}

void Description::AddCallees(bool needs_file) {
  constexpr size_t kMostGraphs = size_t{1} << (31 - TensorTable::kIndexBits);
  // A subgraph may have no constant of its own.
  std::optional<ModelFile> file = ModelFile::Behind(*context_);
  for (int number = file ? 0 : OtherSubgraph::Count(context_); !file && number-- > 0;) {
    tflite::Context* other = nullptr;
    if (context_->AcquireSubgraphContext(context_, number, &other) != tflite::kOk) continue;
    file = ModelFile::Behind(*other);
    context_->ReleaseSubgraphContext(context_, number);
  }
  if (!file && needs_file) return;
  const int count = file ? file->SubgraphCount() : OtherSubgraph::Count(context_);
  std::set<int> unseen;
  for (int number = 0; number < count; ++number) unseen.insert(number);
  for (size_t next = 0; next < graphs_.size(); ++next) {
    if (graphs_[next].context->tensors_size >> TensorTable::kIndexBits || graphs_.size() >= kMostGraphs)
      throw std::out_of_range("too many tensors to number");
    for (const Operation& operation : std::vector(graphs_[next].operations)) {
      for (const int number : operation.Callees()) {
        if (!unseen.erase(number)) continue;
        OtherSubgraph callee(context_, number);
        CheckTensors(*callee.context);
        Graph& graph = Add(callee.context, std::move(callee.operations));
        graph.number = number;
        if (file) graph.inputs = file->InputsOf(number), graph.outputs = file->OutputsOf(number);
      }
    }
  }
  const auto is_variable = [](const Operation& each) { return !each.VariableName().empty(); };
  if (std::none_of(operations().begin(), operations().end(), is_variable)) return;
  for (const int number : unseen) {
    const OtherSubgraph other(context_, number);
    for (const Operation& operation : other.operations) {
      if (other.context != context_ && is_variable(operation))
        shared_variables_.push_back(operation.VariableName());
    }
  }
}

void Description::WriteGraph(Json& json, const Graph& graph) const {
  json.Key("nodes").Open('[');
  for (const Operation& operation : graph.operations) {
    const auto& [index, node, registration] = operation;
    json.Open('{').Key("index").Number(index).Key("code").Number(registration->builtin_code);
    json.Key("inputs").Numbers(node->inputs).Key("outputs").Numbers(node->outputs);
    if (node->intermediates && node->intermediates->size)
      json.Key("intermediates").Numbers(node->intermediates);
    // Another delegate makes its nodes anew each time that it is applied.
    if (registration->builtin_code != tflite::kDelegateOperator) {
      json.Key("version").Number(registration->version).Key("params").Address(node->builtin_data);
    }
    if (registration->builtin_code == tflite::kCustomOperator) {
      json.Key("custom_name").Text(registration->custom_name).Key("custom_options");
      json.Open('[').Address(node->custom_options).Number(node->custom_options_size).Close(']');
    }
    if (const auto callees = operation.Callees(); !callees.empty()) json.Key("callees").Numbers(callees);
    if (const char* name = operation.CompositeName()) json.Key("name").Text(name);
    if (const auto name = operation.VariableName(); !name.empty()) json.Key("variable").Text(name.c_str());
    json.Close('}');
  }
  json.Close(']').Key("tensors").Open('[');
  for (const int index : graph.tensors) WriteTensor(json, index, graph.context->tensors[index]);
  json.Close(']');
}

void Description::WriteStructure(Json& json) const {
  WriteGraph(json, graphs_[0]);
  json.Key("shared_variables").Texts(shared_variables_).Key("callees").Open('[');
  for (auto graph = graphs_.begin() + 1; graph != graphs_.end(); ++graph) {
    json.Open('{').Key("number").Number(graph->number).Key("context").Address(graph->context);
    json.Key("first_tensor").Number(graph->first_tensor);
    WriteGraph(json.Key("inputs").Numbers(graph->inputs).Key("outputs").Numbers(graph->outputs), *graph);
    json.Close('}');
  }
  json.Close(']');
}

void Description::WriteContents(Json& json) const {
  json.Key("shapes").Open('[');
  for (const Graph& graph : graphs_) {
    json.Open('[');
    for (const int index : graph.tensors) json.Numbers(graph.context->tensors[index].dims);
    json.Close(']');
  }
  json.Close(']').Key("outputs").Numbers(Outputs());
}

Fingerprint Description::Identify() const {
  Digester structure, stored;
  for (const Graph& graph : graphs_) {
    for (const Operation& operation : graph.operations) {
      const auto& [index, node, registration] = operation;
      structure.Add(index).Add(registration->builtin_code).Add(registration->version);
      structure.Add(node->builtin_data != nullptr)
          .Add(node->inputs)
          .Add(node->outputs)
          .Add(node->intermediates);
      structure.AddText(operation.VariableName().c_str());
      for (const int number : operation.Callees()) structure.Add(number);
      if (const char* name = operation.CompositeName()) structure.AddText(name);
      if (registration->builtin_code == tflite::kCustomOperator)
        structure.AddText(registration->custom_name)
            .AddBytes(node->custom_options, node->custom_options_size);
    }
    for (const int index : graph.tensors) {
      const tflite::Tensor& tensor = graph.context->tensors[index];
      structure.AddTensor(tensor);
      stored.AddText(tensor.name);
      (IsConstant(tensor) ? structure : stored).Add(tensor.dims);
    }
    stored.Add(MakeArray(graph.inputs).get()).Add(MakeArray(graph.outputs).get());
  }
  for (const std::string& name : shared_variables_) structure.AddText(name.c_str());
  std::vector<int> outputs = Outputs();
  std::sort(outputs.begin(), outputs.end());
  structure.Add(MakeArray(outputs).get());
  return {structure.Finish(), stored.Finish()};
}

Digest Description::SampleConstants() const {
  constexpr uint64_t kMostReadWhole = 32 << 20, kSampleBytes = 256, kMostOfOne = 1 << 20;
  std::vector<const tflite::Tensor*> constants;
  uint64_t total_bytes = 0;
  for (const Graph& graph : graphs_) {
    for (const int index : graph.tensors) {
      const tflite::Tensor& tensor = graph.context->tensors[index];
      if (IsConstant(tensor) && tensor.data) constants.push_back(&tensor), total_bytes += tensor.size_bytes;
    }
  }
  const uint64_t most_bytes = total_bytes > kMostReadWhole ? kSampleBytes : kMostOfOne;
  std::vector<Digest> digests;
  for (const tflite::Tensor* each : constants)
    digests.push_back(Digest::Of(each->data, std::min<uint64_t>(each->size_bytes, most_bytes)));
  return Digest::Of(digests.data(), digests.size() * sizeof(Digest));
}

std::vector<Operation> Description::InnerOperations() const {
  std::vector<Operation> all;
  for (auto graph = graphs_.begin() + 1; graph != graphs_.end(); ++graph)
    all.insert(all.end(), graph->operations.begin(), graph->operations.end());
  return all;
}

std::vector<int> Description::Inputs() const {
  std::set<int> inputs;
  for (const Operation& each : operations())
    inputs.insert(each.node->inputs->begin(), each.node->inputs->end());
  for (const Operation& each : operations()) {
    for (const int index : *each.node->outputs) inputs.erase(index);
  }
  std::vector<int> variable;
  for (const int index : inputs) {
    if (index >= 0 && !IsConstant(tensor(index))) variable.push_back(index);
  }
  return variable;
}

// The context does not list the subgraph's outputs, but they are what would leave a partition of all nodes.
std::vector<int> Description::Outputs() const {
  std::vector<int> nodes;
  for (const Operation& operation : operations()) nodes.push_back(operation.index);
  tflite::DelegateParams* parts = nullptr;
  int count = 0;
  RequireLayout(
      context_->PreviewDelegatePartitioning(context_, MakeArray(nodes).get(), &parts, &count) == tflite::kOk,
      "the preview of partitions");
  std::vector<int> outputs;
  for (int part = 0; part < count; ++part)
    outputs.insert(outputs.end(), parts[part].outputs->begin(), parts[part].outputs->end());
  return outputs;
}

}  // namespace tercel
