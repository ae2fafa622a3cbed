#include "plugin/claim.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "base/digest.h"
#include "runtime/isa.h"
#include "tflite/int_array.h"

namespace tercel {
namespace {

// Keeps claims for as long as their interpreters live. Python says when that ends, or else a tensor does.
class ClaimCache {
 public:
  using Key = std::tuple<const tflite::Context*, const Options*, Digest>;  // the last is of the structure

  static ClaimCache& Shared() {
    static auto* cache = new ClaimCache;  // never destroyed: interpreters may be alive at exit
    return *cache;
  }

  std::shared_ptr<Claim> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.claim;
  }

  bool HasOwner(const void* owner) {
    const std::lock_guard lock(mutex_);
    return std::any_of(entries_.begin(), entries_.end(),
                       [&](const auto& each) { return each.second.owner == owner; });
  }

  void Keep(const Key& key, const void* owner, std::shared_ptr<Claim> claim) {
    const std::lock_guard lock(mutex_);
    entries_.try_emplace(key, Entry{owner, claim});
  }

  // For a subgraph whose end nobody else reports. Its owner is its context.
  void KeepUntilEnd(const Key& key, tflite::Context* context, std::shared_ptr<Claim> claim) {
    static tflite::Delegate watcher{
        nullptr, nullptr, {}, [](tflite::Context* ending, tflite::Delegate*, int*) { Forget(ending); },
        0,       {}};
    WatchForEnd(context, &watcher);
    Keep(key, context, std::move(claim));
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

// Adds what Python needs to find the interpreter, and to say when that is gone. Where it finds none, it goes
// by the first subgraph. A dead one may have had the same address, so that is named only if it is known to
// live.
Json& Locate(Json& request, tflite::Context* context) {
  const tflite::Context* first = OtherSubgraph::First(context);
  request.Key("first").Address(first == context || ClaimCache::Shared().HasOwner(first) ? first : nullptr);
  return request.Key("context").Address(context).Key("forget").Address(
      reinterpret_cast<void*>(&ClaimCache::Forget));
}

}  // namespace

// The reply to the request "inspect", which does not load the compiler.
struct Inspection {
  explicit Inspection(python::Reply reply)
      : handle(reply.Number()),
        owner(reply.Number()),
        position(reply.Int()),
        is_observed(reply.Number()),
        splits_nodes(reply.Number()),
        release(TextOf(reply.List())),
        cached_path(TextOf(reply.List())) {}

  static std::string TextOf(const std::vector<int>& bytes) { return {bytes.begin(), bytes.end()}; }

  int64_t handle, owner;
  int position;
  bool is_observed;   // a tool wants to see what the compiler does
  bool splits_nodes;  // the interpreter keeps all tensors, or has a partition for each node
  std::string release;
  std::string cached_path;  // empty unless the plan cache has a file to try
};

std::shared_ptr<Claim> Claim::Of(tflite::Context* context, const Options& options) {
  const Description description(context);
  if (!options.has_python()) return WithoutPython(context, options, description);
  Json request = python::Request("claim");
  description.WriteStructure(request);
  const ClaimCache::Key key{context, &options, Digest::Of(request.text().data(), request.text().size())};
  if (auto known = ClaimCache::Shared().Find(key)) return known;

  auto claim = std::make_shared<Claim>(options, std::move(request), description.tensors());
  if (const int64_t owner = claim->Make(context, description)) {
    ClaimCache::Shared().Keep(key, reinterpret_cast<void*>(owner), claim);
  } else {
    ClaimCache::Shared().KeepUntilEnd(key, context, claim);
  }
  return claim;
}

std::shared_ptr<const SavedFile> Claim::OpenSaved() const {
  auto file = SavedFile::Open(options_.settings().path());
  options_.settings().Compare(file->index());
  return file;
}

// The claim outlives a resize, so its variables do too, and the weights are compared only once.
std::shared_ptr<Claim> Claim::WithoutPython(tflite::Context* context, const Options& options,
                                            const Description& description) {
  std::vector<int> nodes;
  for (const Operation& operation : description.operations()) nodes.push_back(operation.index);
  const ClaimCache::Key key{context, &options, Digest::Of(nodes.data(), nodes.size() * sizeof(int))};
  auto claim = ClaimCache::Shared().Find(key);
  if (!claim) {
    claim = std::make_shared<Claim>(options, Json(), description.tensors());
    claim->FindSaved(context, description);
    ClaimCache::Shared().KeepUntilEnd(key, context, claim);
  }
  if (claim->reused_ && !claim->is_final_) claim->Decide(context);
  return claim;
}

void Claim::FindSaved(tflite::Context* context, const Description& description) {
  try {
    const auto file = OpenSaved();
    // The runtime that saved the file may have been unable to show the subgraphs that are called.
    const auto& saved = file->index().subgraphs;
    const bool has_callees = std::any_of(saved.begin(), saved.end(), [](const SavedSubgraph& each) {
      return !each.inner_parameters.empty() || each.is_taken;
    });
    Reused reused = Reuse(file, Description(context, !has_callees), kAnyPosition, false);
    // Its caller has the plans for it, and where those do not fit, TFLite's WHILE or IF runs it.
    if (reused.subgraph.is_taken) return;
    RequireSameCuts(reused.subgraph, context);
    Adopt(std::move(reused));
  } catch (const Unusable& why) {
    return SayUnused(why);
  }
  may_use_saved_ = true;
  workspace_.may_be_dynamic = options_.mode() == Mode::kDynamic;
  for (const Operation& operation : description.operations()) {
    if (Contains(nodes_, operation.index)) workspace_.originals.emplace_back(operation);
  }
  nodes_.clear();
}

void Claim::Decide(tflite::Context* context) {
  const SavedSubgraph& subgraph = reused_->subgraph;
  // Variables cannot be handed to TFLite and back.
  is_final_ = options_.mode() == Mode::kDynamic || !subgraph.variables.empty();
  try {
    const int threads = options_.ThreadsFor(*context);
    is_final_ ? RequireSomePlan(subgraph, threads) : RequirePlans(subgraph, *context, threads);
    if (std::exchange(nodes_, subgraph.nodes).empty()) Announce();
  } catch (const Unusable& why) {
    nodes_.clear();
    SayUnused(why);
  }
}

void Claim::SayUnused(const Unusable& why) const {
  const bool is_one_of_many = reused_ && reused_->file->index().subgraphs.size() > 1;
  options_.SayUnused(why, 0,
                     is_one_of_many ? " of subgraph " + std::to_string(reused_->subgraph.position) : "");
}

int64_t Claim::Make(tflite::Context* context, const Description& description) {
  description.WriteContents(request_);
  workspace_.inputs = description.Inputs();
  Locate(request_, context).Key("inputs").Numbers(workspace_.inputs);
  const Settings& settings = options_.settings();
  if (settings.path().empty() && !settings.caches()) return AskCompiler(*context);

  const Fingerprint fingerprint = description.Identify();
  const auto identify = [&](Json& json) -> Json& {
    settings.Write(json);
    return json.Key("fingerprint")
        .Open('[')
        .Numbers(fingerprint.graph)
        .Numbers(fingerprint.stored)
        .Close(']');
  };
  Json inspect = python::Request("inspect");
  if (settings.caches()) {
    identify(inspect)
        .Key("constants")
        .Numbers(description.SampleConstants())
        .Key("delegate")
        .Address(&options_);
    inspect.Key("threads").Number(options_.ThreadsFor(*context)).Key("severity").Number(settings.severity());
    inspect.Key("kernels").Open('[');
    for (const InstructionSet& set : InstructionSets()) inspect.Number(set.usable ? set.kernels.size() : 0);
    inspect.Close(']');
  }
  const Inspection seen(python::Call(Locate(inspect, context)));
  inspection_.emplace(seen.handle);
  identify(request_).Key("inspection").Number(seen.handle);
  if (seen.is_observed || !(settings.caches() ? TryCached(description, seen) : TrySaved(description, seen)))
    return AskCompiler(*context);
  Announce();
  return seen.owner;
}

bool Claim::TrySaved(const Description& description, const Inspection& seen) {
  try {
    auto file = OpenSaved();
    if (file->index().release != seen.release)
      throw Unusable("it was made by another release of tercel, " + file->index().release);
    if (seen.splits_nodes) throw Unusable("the interpreter keeps its operators apart");
    Adopt(Reuse(std::move(file), description, seen.position, true));
  } catch (const Unusable& why) {
    SayPassedOver(why);
    return false;
  }
  if (options_.settings().saves()) {
    // If the file is saved again for some other shape, it keeps what it has for this subgraph.
    Json reuse = python::Request("reuse");
    reuse.Key("inspection").Number(seen.handle).Key("path").Text(options_.settings().path().c_str());
    python::Call(reuse.Key("descriptor").Number(reused_->file->descriptor()));
  }
  return true;
}

// The file's name stands for the options and the release.
bool Claim::TryCached(const Description& description, const Inspection& seen) {
  cached_path_ = seen.cached_path;
  try {
    if (IsCached()) Adopt(Reuse(SavedFile::Open(cached_path_, true), description, seen.position, true));
  } catch (const Unusable& why) {
    SayPassedOver(why);
  }
  return reused_.has_value();
}

void Claim::SayPassedOver(const Unusable& why) const {
  if (!IsCached()) return options_.SayUnused(why, inspection_->number());
  options_.Say(kDebug, "the cached plan " + cached_path_ + " is not used, because " + why.what());
}

void Claim::Adopt(Reused reused) {
  const SavedSubgraph& subgraph = reused_.emplace(std::move(reused)).subgraph;
  nodes_ = subgraph.nodes;
  kept_nodes_ = subgraph.kept_nodes;
  kept_tensors_ = subgraph.kept_tensors;
  workspace_.variables = subgraph.variables;
  workspace_.is_taken = subgraph.is_taken;
  workspace_.is_dynamic_in_stock = subgraph.position != 0 && !subgraph.dynamic.empty();
}

void Claim::Announce() const {
  const SavedSubgraph& subgraph = reused_->subgraph;
  if (subgraph.position == 0) {
    IsCached() ? options_.Say(kDebug, "using the cached plan " + cached_path_)
               : options_.Say(kInfo, "using the saved plan " + options_.settings().path());
  }
  for (const auto& [kind, once, text] : subgraph.messages) {
    if (kind != SavedMessage::kSummary || options_.settings().severity() == kWarning)
      options_.Say(kind == SavedMessage::kDetail ? kInfo : kWarning, text, once);
  }
}

int64_t Claim::AskCompiler(const tflite::Context& context) {
  python::Reply reply = python::Call(std::exchange(request_, {}).Key("options").Number(options_.Number()));
  handle_.emplace(reply.Number());
  nodes_ = reply.List();
  kept_nodes_ = reply.List();
  kept_tensors_ = reply.List();
  workspace_.variables = reply.Many([&] { return Variable::Read(reply); });
  workspace_.is_taken = reply.Number();
  workspace_.is_dynamic_in_stock = reply.Number();
  workspace_.awaits_result = reply.Number();
  if (reply.Number()) workspace_.node_timers.emplace(context, handle_->number());
  return reply.Number();
}

int64_t Claim::Handle() {
  if (handle_) return handle_->number();
  if (!IsAvailable())
    throw std::runtime_error("the saved plan lacks a partition, and there is no Python to compile it");
  // What is compiled from now on must come from the same weights as the saved plans that may have run.
  Json request = Json(request_).Key("options").Number(options_.Number()).Key("is_late").Number(1);
  request.Key("isa").Text(reused_->file->index().instruction_set.c_str());
  if (may_use_saved_.value_or(false)) {
    request.Key("digests").Open('[');
    for (const SavedConstant& each : reused_->subgraph.constants)
      request.Open('[').Number(each.tensor).Numbers(each.digest).Close(']');
    request.Close(']');
  }
  python::Reply reply = python::Call(request);
  handle_.emplace(reply.Number());
  if (reply.List() == nodes_) return handle_->number();
  handle_.reset();
  throw std::runtime_error(kDisagreement);
}

void Claim::NoteMiss(const NotSaved& why) {
  if (std::exchange(has_missed_, true)) return;
  if (IsAvailable()) return SayPassedOver(why);
  options_.SayUnused(why, 0, " that has no plan for its shapes");
}

bool Claim::MayUseSaved() {
  if (!may_use_saved_) {
    may_use_saved_ = HasConstants(tensors_, reused_->subgraph, false);
    if (!*may_use_saved_) SayPassedOver(Unusable(kOtherWeights));
  }
  return *may_use_saved_;
}

void Claim::NoteResult() {
  try {
    python::Call(python::Request("result").Key("inspection").Number(inspection_->number()));
  } catch (const std::exception&) {
    // The script can do without the cache.
  }
}

// A program that only reads a saved plan does not load the compiler for the sake of speed.
Improving Claim::WhenToImprove() const {
  if (IsAvailable() && options_.settings().saves()) return Improving::kWhereStretched;
  return handle_ || IsCached() ? Improving::kWhereItPays : Improving::kNever;
}

void Claim::FinishApplying(tflite::Context* context) const {
  if (workspace_.node_timers) workspace_.node_timers->Attach(context);
  if (!workspace_.last) python::FinishOnOtherThreads();  // nothing will be prepared
}

Partition& Claim::PartitionFor(const tflite::DelegateParams& params) {
  const std::vector<int> nodes = ToVector(params.nodes);
  if (const auto known = partitions_.find(nodes); known != partitions_.end()) return known->second;
  const SavedPartition* saved = nullptr;
  for (size_t i = 0; reused_ && i < reused_->subgraph.partitions.size(); ++i) {
    const SavedPartition& each = reused_->subgraph.partitions[i];
    if (each.nodes == nodes && Equal(params.outputs, each.leaving)) saved = &each;
  }
  if (reused_ && !saved) {
    NoteMiss(NotSaved("this interpreter cuts the model into other partitions"));
    may_use_saved_ = false;
  }
  return partitions_.try_emplace(nodes, params, saved, static_cast<Compiler&>(*this), workspace_)
      .first->second;
}

void Claim::KeepTensors(tflite::Context* context) const {
  for (const int index : kept_tensors_) KeepOnHeap(context->tensors[index]);
  for (const int index : kept_nodes_) {
    tflite::Node* node = nullptr;
    tflite::Registration* registration = nullptr;
    if (context->GetNodeAndRegistration(context, index, &node, &registration) == tflite::kOk)
      HideFromOtherDelegates(*registration);
  }
}

}  // namespace tercel
