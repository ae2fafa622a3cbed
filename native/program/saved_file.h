// The file of a saved plan. docs/contributing.md gives its layout, and delegate/tercel/plan/file.py
// writes it. The members of each struct are stored in this order.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "base/digest.h"
#include "base/mapped_file.h"
#include "program/records.h"

namespace tercel {

// The tensors of a partition, by their indices.
struct PartitionTensors {
  static PartitionTensors Read(WordReader& words);
  auto All() const { return std::tie(inputs, value_inputs, unread, outputs, early_outputs, spent, inner); }

  // Those that the plans read. Constants are not among them.
  std::vector<int> inputs;
  // Those of earlier partitions whose values the plans are compiled for.
  std::vector<int> value_inputs;
  // Outputs of claimed nodes that the plans have as constants.
  std::vector<int> unread;
  std::vector<int> outputs;
  // The outputs that TFLite's kernels may read while they are prepared.
  std::vector<int> early_outputs;
  // Outputs of earlier partitions whose readers have all run once this one has.
  std::vector<int> spent;
  // What the nodes make, but for the subgraph's outputs and what a later partition hides.
  std::vector<int> inner;
};

struct SavedPartition {
  std::vector<int> nodes;
  std::vector<int> leaving;  // the tensors that TFLite takes for its outputs
  PartitionTensors tensors;
  std::vector<PlanRecord> plans;
  Schedule schedule;
};

// Digests that tell subgraphs apart in any process and on any runtime.
struct Fingerprint {
  // All but the operators' parameters, whose sizes only Python knows.
  Digest graph;
  // What a C program cannot compare. Tensors' names and all but constants' shapes change as TFLite prepares
  // its kernels, and the lists of a called subgraph's inputs and outputs are hidden.
  Digest stored;
};

// One that the compiler has read. A table whose rows are chosen at run time is none.
struct SavedConstant {
  int tensor;
  bool decides_claim;
  Digest digest;
};

struct SavedMessage {
  enum Kind { kDetail, kWarning, kSummary };  // a summary is a warning in place of the details

  int kind;
  std::string once;  // unless empty, the message is given once in a process for each such key
  std::string text;
};

struct SavedSubgraph {
  int position;  // among the model's subgraphs, in the order in which the delegate meets them
  Fingerprint fingerprint;
  std::vector<std::string> parameters;  // the bytes of each node's builtin_data that the compiler reads
  std::string dynamic;                  // why TFLite may size a tensor at run time, if it may
  std::vector<int> nodes, kept_nodes, kept_tensors;
  std::vector<SavedMessage> messages;
  std::vector<SavedPartition> partitions;
  std::vector<int> inputs;
  std::vector<SavedConstant> constants;
  std::vector<std::string> inner_parameters;  // like `parameters`, for the subgraphs that its nodes call
  std::vector<Variable> variables;            // as they begin, in the order of the claimed VAR_HANDLE nodes
  bool is_taken;                              // the partition that calls it runs it too
};

// One that bears on the plans, and was not at its default.
struct SavedOption {
  enum Kind { kMayBeLeftOut, kRequired };
  struct Spelling {
    std::string text;
    std::string note;  // for whoever gives it
  };

  std::string name;
  int kind;
  std::vector<Spelling> spellings;  // the canonical values that mean what the plans were compiled with
};

struct SavedIndex {
  struct Block {
    uint64_t offset, size_bytes;  // within the weights
  };

  std::string release;          // of the Python package
  std::string instruction_set;  // the name of the one that the plans use
  int kernel_count;             // of that set, which an extension of the CPU may add to
  bool is_automatic;            // it was the best of that CPU's, and not the choice of an option or a target
  std::vector<SavedOption> options;
  std::vector<Block> blocks;
  std::vector<SavedSubgraph> subgraphs;
};

// The methods throw Unusable.
class SavedFile {
 public:
  // A whole file with a sound index, for this build and this CPU. While it is in use, all callers share it.
  static std::shared_ptr<const SavedFile> Open(const std::string& path, bool must_be_private = false);

  explicit SavedFile(std::unique_ptr<MappedFile> file);

  const SavedIndex& index() const { return index_; }
  int descriptor() const { return file_->descriptor(); }
  // The first call reads them all, to check them.
  const char* CheckedWeights() const;

 private:
  std::unique_ptr<MappedFile> file_;
  size_t weights_offset_;
  Digest weights_checksum_;
  mutable std::atomic<bool> has_checked_weights_{false};
  SavedIndex index_;
};

// Tells builds apart: kernel numbers and arguments hold for only one. It follows from the source and the
// architecture, so that a plan can be made for another machine's library.
Digest BuildDigest(const std::string& architecture);

extern const char kSourceDigest[];  // cmake/source_digest.cmake writes it

}  // namespace tercel
