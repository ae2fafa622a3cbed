#include "plugin/claim.h"

#include <mutex>
#include <tuple>

#include "plugin/describe.h"
#include "plugin/digest.h"
#include "plugin/int_array.h"

namespace tercel {
namespace {

// Keeps claims for as long as their interpreters live. TFLite does not say when that ends, but Python does.
class ClaimCache {
 public:
  using Key = std::tuple<const tflite::Context*, int64_t, uint64_t>;  // with the options and the structure

  static ClaimCache& Shared() {
    static auto* cache = new ClaimCache;  // never destroyed: interpreters may be alive at exit
    return *cache;
  }

  std::shared_ptr<Claim> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.claim;
  }

  void Keep(const Key& key, const void* owner, std::shared_ptr<Claim> claim) {
    const std::lock_guard lock(mutex_);
    entries_.try_emplace(key, Entry{owner, claim});
  }

  // The callback of `owner`, a weak reference to the interpreter. It runs before the GIL can pass to a thread
  // that might build another interpreter at the same addresses.
  static void Forget(const void* owner) {
    ClaimCache& cache = Shared();
    std::map<Key, Entry> dead;  // outlives the lock, since freeing a claim calls Python
    const std::lock_guard lock(cache.mutex_);
    for (auto next = cache.entries_.begin(); next != cache.entries_.end();) {
      const auto entry = next++;
      if (entry->second.owner == owner) dead.insert(cache.entries_.extract(entry));
    }
  }

 private:
  struct Entry {
    const void* owner;
    std::shared_ptr<Claim> claim;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace

std::shared_ptr<Claim> Claim::Of(tflite::Context* context, int64_t options) {
  const Description description(context);
  Json request = python::Request("claim");
  description.WriteStructure(request);
  const ClaimCache::Key key{context, options, Digest(request.text().data(), request.text().size())};
  if (auto known = ClaimCache::Shared().Find(key)) return known;

  description.WriteContents(request);
  request.Key("context").Address(context);
  request.Key("options").Number(options).Key("forget").Address(reinterpret_cast<void*>(&ClaimCache::Forget));
  python::Reply reply = python::Call(request);
  auto claim = std::make_shared<Claim>(reply, *context);
  if (const int64_t owner = reply.Number())
    ClaimCache::Shared().Keep(key, reinterpret_cast<void*>(owner), claim);
  return claim;
}

Partition& Claim::PartitionFor(const tflite::DelegateParams& params) {
  const std::vector<int> nodes = ToVector(params.nodes);
  if (const auto known = partitions_.find(nodes); known != partitions_.end()) return known->second;
  Json request = python::Request("partition");
  request.Key("handle").Number(handle_.number());
  request.Key("nodes").Numbers(params.nodes).Key("outputs").Numbers(params.outputs);
  return partitions_.try_emplace(nodes, python::Call(request), workspace_).first->second;
}

void Claim::KeepTensors(tflite::Context* context) const {
  for (const int index : kept_tensors_) KeepOnHeap(context->tensors[index]);
  for (const int index : kept_nodes_) {
    tflite::Node* node = nullptr;
    tflite::Registration* registration = nullptr;
    if (context->GetNodeAndRegistration(context, index, &node, &registration) != tflite::kOk) continue;
    // XNNPACK would take the node and never write its output. The node's own kernel does not look at its
    // label.
    registration->builtin_code = tflite::kCustomOperator;
    registration->custom_name = "kept by tercel";
  }
}

}  // namespace tercel
