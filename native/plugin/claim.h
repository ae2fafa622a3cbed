// The nodes that tercel takes in one subgraph, and everything compiled for them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "plugin/options.h"
#include "plugin/partition.h"
#include "plugin/reuse.h"
#include "python/call.h"
#include "tflite/abi.h"
#include "tflite/describe.h"

namespace tercel {

struct Inspection;

class Claim final : private Compiler {
 public:
  // Takes it from a saved or cached plan or asks Python, unless this subgraph was claimed with these options
  // before: on a resize, some versions of TFLite free all kernels and apply each delegate again. Throws
  // std::exception.
  static std::shared_ptr<Claim> Of(tflite::Context* context, const Options& options);

  Claim(const Options& options, Json request, TensorTable tensors)
      : options_(options), request_(std::move(request)), tensors_(std::move(tensors)) {}

  const std::vector<int>& nodes() const { return nodes_; }
  Partition& PartitionFor(const tflite::DelegateParams& params);
  // Sees to it that the script can read those of the option keep-tensors that TFLite computes.
  void KeepTensors(tflite::Context* context) const;
  // Once TFLite has made its nodes. When profiling, begins to time those that are left to TFLite.
  void FinishApplying(tflite::Context* context) const;

 private:
  // These return the address of a weak reference to the interpreter, or 0.
  int64_t Make(tflite::Context* context, const Description& description);
  int64_t AskCompiler(const tflite::Context& context);
  // These return whether they have adopted the file.
  bool TrySaved(const Description& description, const Inspection& seen);
  bool TryCached(const Description& description, const Inspection& seen);

  static std::shared_ptr<Claim> WithoutPython(tflite::Context* context, const Options& options,
                                              const Description& description);
  void FindSaved(tflite::Context* context, const Description& description);
  // Takes all that the saved plan claims, or nothing.
  void Decide(tflite::Context* context);
  void SayUnused(const Unusable& why) const;
  std::shared_ptr<const SavedFile> OpenSaved() const;
  void Adopt(Reused reused);
  void Announce() const;
  void SayPassedOver(const Unusable& why) const;  // with Python

  int64_t Handle() override;
  void NoteMiss(const NotSaved& why) override;
  bool IsAvailable() const override { return options_.has_python(); }
  bool MayUseSaved() override;
  bool IsCached() const override { return !cached_path_.empty(); }
  void NoteResult() override;
  Improving WhenToImprove() const override;

  const Options& options_;
  Json request_;  // "claim", which for a saved one waits until the compiler is needed
  const TensorTable tensors_;
  std::optional<python::Handle> inspection_;  // of the interpreter, if a file may serve it
  std::optional<python::Handle> handle_;
  std::optional<Reused> reused_;
  std::string cached_path_;            // if the file is of the plan cache
  std::optional<bool> may_use_saved_;  // none until the weights have been compared
  bool has_missed_ = false;
  bool is_final_ = false;  // without Python: other shapes would not change the claim
  std::vector<int> nodes_;
  std::vector<int> kept_nodes_;  // the declined nodes that make the kept tensors
  std::vector<int> kept_tensors_;
  Workspace workspace_;
  std::map<std::vector<int>, Partition> partitions_;  // by their nodes
};

}  // namespace tercel
