// The functions that TFLite calls. No exception leaves them.
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "base/errors.h"
#include "include/tercel.h"
#include "plugin/claim.h"
#include "plugin/options.h"
#include "python/call.h"
#include "tflite/abi.h"
#include "tflite/describe.h"
#include "tflite/int_array.h"

namespace tercel {
namespace {

// TFLite keeps 1,024 bytes of a message and glues its own to the end.
constexpr char kErrorFormat[] = "tercel: %.1000s\n";

template <class Work>
tflite::Status Guard(tflite::Context* context, Work work) {
  PrepareToThrow();
  try {
    work();
    return tflite::kOk;
  } catch (const std::exception& error) {
    context->ReportError(context, kErrorFormat, Explain(error));
    return tflite::kError;
  }
}

// There is one for each distinct set of options, and it is never freed. An interpreter may therefore outlive
// the script's delegate object.
struct Delegate {
  Delegate(Settings settings, Mode mode) : options(std::move(settings), mode) {}

  tflite::Delegate base{};
  Options options;
};

// TFLite's user data for the node that stands for a partition.
struct NodeData {
  const Delegate* delegate;
  std::shared_ptr<Claim> claim;
  Partition* partition;
};

// The claim that the calling thread is applying, for InitKernel.
thread_local const std::shared_ptr<Claim>* applying = nullptr;

void* InitKernel(tflite::Context* context, const char* buffer, size_t) {
  const auto& params = *reinterpret_cast<const tflite::DelegateParams*>(buffer);
  NodeData* kernel = nullptr;
  Guard(context, [&] {
    if (!applying) throw std::runtime_error("TFLite made a kernel that the delegate did not ask for");
    const std::shared_ptr<Claim>& claim = *applying;
    kernel = new NodeData{static_cast<const Delegate*>(params.delegate->data), claim,
                          &claim->PartitionFor(params)};
  });
  return kernel;
}

void FreeKernel(tflite::Context* context, void* user_data) {
  const std::unique_ptr<NodeData> kernel(static_cast<NodeData*>(user_data));
  if (kernel) kernel->partition->GiveBack(context);
}

template <void (Partition::*kMethod)(tflite::Context*, int)>
tflite::Status RunKernel(tflite::Context* context, tflite::Node* node) {
  return Guard(context, [&] {
    const auto* kernel = static_cast<const NodeData*>(node->user_data);
    if (!kernel) throw std::runtime_error("the partition could not be set up");
    (kernel->partition->*kMethod)(context, kernel->delegate->options.ThreadsFor(*context));
  });
}

void TakeOverNewNodes(tflite::Context* context, const Claim& claim) {
  tflite::IntArray* plan = nullptr;
  if (context->GetExecutionPlan(context, &plan) != tflite::kOk) return;
  for (const int index : *plan) {
    tflite::Node* node = nullptr;
    tflite::Registration* registration = nullptr;
    if (context->GetNodeAndRegistration(context, index, &node, &registration) != tflite::kOk) continue;
    const auto* kernel = registration->init == InitKernel ? static_cast<NodeData*>(node->user_data) : nullptr;
    if (kernel && kernel->claim.get() == &claim) kernel->partition->TakeOver(context, node);
  }
}

void Apply(tflite::Context* context, Delegate& delegate) {
  std::shared_ptr<Claim> claim;
  try {
    claim = Claim::Of(context, delegate.options);
  } catch (const LayoutError& error) {
    const Options& options = delegate.options;
    if (!options.has_python())
      return options.SayUnused(Unusable("this version of TFLite lays out its structs in an unknown way"));
    python::Call(
        python::Request("unreadable").Key("options").Number(options.Number()).Key("what").Text(error.what()));
    return;
  }
  claim->KeepTensors(context);
  if (claim->nodes().empty()) return claim->FinishApplying(context);

  tflite::Registration registration{};
  registration.init = InitKernel;
  registration.free = FreeKernel;
  registration.prepare = RunKernel<&Partition::Prepare>;
  registration.invoke = RunKernel<&Partition::Invoke>;
  registration.builtin_code = tflite::kDelegateOperator;
  registration.custom_name = kDelegateName;
  registration.version = 1;
  const OwnedArray nodes = MakeArray(claim->nodes());
  const auto* outer = std::exchange(applying, &claim);
  const auto status =
      context->ReplaceNodeSubsetsWithDelegateKernels(context, registration, nodes.get(), &delegate.base);
  applying = outer;
  if (status != tflite::kOk) throw std::runtime_error("TFLite did not hand over the claimed operators");
  TakeOverNewNodes(context, *claim);
  claim->FinishApplying(context);
}

tflite::Status PrepareDelegate(tflite::Context* context, tflite::Delegate* base) {
  return Guard(context, [&] { Apply(context, *static_cast<Delegate*>(base->data)); });
}

// `number` is Python's, or 0 if the settings are known to be valid without asking it.
Delegate& DelegateFor(const Settings& settings, Mode mode, int64_t number) {
  Json key;
  key.Number(static_cast<int>(mode)).Number(number);
  if (!settings.path().empty() || settings.caches()) settings.Write(key);
  static std::mutex mutex;
  static auto* delegates = new std::map<std::string, Delegate>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = delegates->try_emplace(key.text(), settings, mode);
  Delegate& delegate = entry->second;
  if (is_new) {
    const int64_t flags = mode == Mode::kStatic ? 0 : tflite::kAllowDynamicTensors;
    delegate.base = {&delegate, PrepareDelegate, {}, nullptr, flags, {}};
    delegate.options.SetNumber(number);
  }
  return delegate;
}

tflite::Delegate* DelegateWithoutCompiler(const Settings& settings, Mode mode, const Names& notes) {
  Delegate& delegate = DelegateFor(settings, mode, 0);
  for (const std::string& note : notes) delegate.options.Say(kWarning, note, note);
  return &delegate.base;
}

tflite::Delegate* CreateWithoutPython(const Settings& settings) {
  // With flags 0, TFLite would refuse a model that has dynamic tensors.
  static tflite::Delegate idle{nullptr,
                               [](tflite::Context*, tflite::Delegate*) { return tflite::kOk; },
                               {},
                               nullptr,
                               tflite::kAllowDynamicTensors,
                               {}};
  const Options messenger(settings, Mode::kDynamic);
  if (settings.path().empty()) {
    messenger.Say(
        kWarning,
        "it compiles models in Python, and none is running in this process, so TFLite runs every operator; "
        "give the option cached-network-filepath a file from `tercel compile`");
    return &idle;
  }
  if (const auto fault = settings.Fault()) throw std::runtime_error(*fault);
  try {
    const auto file = SavedFile::Open(settings.path());
    if (const auto key = settings.UnknownKey(file->index()))
      throw std::runtime_error("unknown option '" + *key + "'");
    const auto& subgraphs = file->index().subgraphs;
    const bool is_static = std::all_of(subgraphs.begin(), subgraphs.end(),
                                       [](const auto& each) { return each.dynamic.empty(); });
    return DelegateWithoutCompiler(settings, is_static ? Mode::kStatic : Mode::kDynamic,
                                   settings.Compare(file->index()));
  } catch (const Unusable& why) {
    messenger.SayUnused(why);
    return &idle;
  }
}

tflite::Delegate* CreateDelegate(const char* const* keys, const char* const* values, size_t count) {
  const Settings settings(keys, values, count);
  if (!python::IsRunning()) return CreateWithoutPython(settings);
  if (settings.AreSurelyValid()) {
    python::Call(python::Request("greet"));  // a package that does not fit the library shows now
    return DelegateWithoutCompiler(settings, Mode::kPython, settings.notes());
  }
  try {
    if (!settings.path().empty())
      return DelegateWithoutCompiler(settings, Mode::kPython,
                                     settings.Compare(SavedFile::Open(settings.path())->index()));
  } catch (const Unusable&) {
    // The claim says why, if the options turn out to be valid.
  }
  return &DelegateFor(settings, Mode::kPython, SendToPython(settings)).base;
}

}  // namespace
}  // namespace tercel

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                              size_t count, void (*report_error)(const char*)) {
  try {
    return reinterpret_cast<TfLiteDelegate*>(tercel::CreateDelegate(keys, values, count));
  } catch (const std::exception& error) {
    char message[1024];
    std::snprintf(message, sizeof message, "tercel: %s", tercel::Explain(error));
    if (report_error) {
      report_error(message);
    } else {
      std::fprintf(stderr, "%s\n", message);
    }
    return nullptr;
  }
}

void tflite_plugin_destroy_delegate(TfLiteDelegate*) {
  // A delegate holds nothing but its options, and an interpreter may still need those.
}
