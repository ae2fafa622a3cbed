// The nodes that tercel takes in one subgraph, and everything compiled for them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "plugin/partition.h"
#include "plugin/python.h"
#include "plugin/tflite_abi.h"

namespace tercel {

class Claim {
 public:
  // Asks Python, unless this subgraph was claimed with these options before: on a resize, some versions of
  // TFLite free all kernels and apply each delegate again. Throws std::exception.
  static std::shared_ptr<Claim> Of(tflite::Context* context, int64_t options);

  // `reply` answers the request "claim".
  Claim(python::Reply& reply, const tflite::Context& context)
      : handle_(reply.Number()),
        nodes_(reply.List()),
        kept_nodes_(reply.List()),
        kept_tensors_(reply.List()) {
    if (reply.Number()) workspace_.node_timers.emplace(context, handle_.number());
  }

  const std::vector<int>& nodes() const { return nodes_; }
  Partition& PartitionFor(const tflite::DelegateParams& params);
  // Sees to it that the script can read those of the option keep-tensors that TFLite computes.
  void KeepTensors(tflite::Context* context) const;
  // When profiling, begins to time the nodes that are left to TFLite.
  void TimeOtherNodes(tflite::Context* context) const {
    if (workspace_.node_timers) workspace_.node_timers->Attach(context);
  }

 private:
  python::Handle handle_;
  std::vector<int> nodes_;
  std::vector<int> kept_nodes_;  // the declined nodes that make the kept tensors
  std::vector<int> kept_tensors_;
  Workspace workspace_;
  std::map<std::vector<int>, Partition> partitions_;  // by their nodes
};

}  // namespace tercel
