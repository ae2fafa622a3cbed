// The functions that TFLite calls. No exception leaves them.
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "plugin/claim.h"
#include "plugin/describe.h"
#include "plugin/int_array.h"
#include "plugin/python.h"
#include "plugin/tflite_abi.h"

namespace tercel {
namespace {

// TFLite keeps 1,024 bytes of a message and glues its own to the end.
constexpr char kErrorFormat[] = "tercel: %.1000s\n";

template <class Work>
tflite::Status Guard(tflite::Context* context, Work work) {
  try {
    work();
    return tflite::kOk;
  } catch (const std::exception& error) {
    context->ReportError(context, kErrorFormat, error.what());
    return tflite::kError;
  }
}

// There is one for each distinct set of options, and it is never freed. An interpreter may therefore outlive
// the script's delegate object.
struct Delegate {
  tflite::Delegate base;
  int64_t options;  // Python's number for them
  int threads;      // 0 for as many as the interpreter has
};

// TFLite's user data for the node that stands for a partition.
struct Kernel {
  const Delegate* delegate;
  std::shared_ptr<Claim> claim;
  Partition* partition;
};

// The claim that the calling thread is applying, for InitKernel.
thread_local const std::shared_ptr<Claim>* applying = nullptr;

void* InitKernel(tflite::Context* context, const char* buffer, size_t) {
  const auto& params = *reinterpret_cast<const tflite::DelegateParams*>(buffer);
  Kernel* kernel = nullptr;
  Guard(context, [&] {
    if (!applying) throw std::runtime_error("TFLite made a kernel that the delegate did not ask for");
    const std::shared_ptr<Claim>& claim = *applying;
    kernel =
        new Kernel{static_cast<const Delegate*>(params.delegate->data), claim, &claim->PartitionFor(params)};
    kernel->partition->inner_tensors().Take(context);
  });
  return kernel;
}

void FreeKernel(tflite::Context* context, void* user_data) {
  const std::unique_ptr<Kernel> kernel(static_cast<Kernel*>(user_data));
  if (kernel) kernel->partition->inner_tensors().GiveBack(context);
}

template <void (Partition::*kMethod)(tflite::Context*, tflite::Node*, int)>
tflite::Status RunKernel(tflite::Context* context, tflite::Node* node) {
  return Guard(context, [&] {
    const auto* kernel = static_cast<const Kernel*>(node->user_data);
    if (!kernel) throw std::runtime_error("the partition could not be set up");
    const int asked = kernel->delegate->threads;
    const int threads = asked ? asked : std::max(context->recommended_num_threads, 1);
    (kernel->partition->*kMethod)(context, node, threads);
  });
}

void Apply(tflite::Context* context, Delegate& delegate) {
  std::shared_ptr<Claim> claim;
  try {
    claim = Claim::Of(context, delegate.options);
  } catch (const LayoutError& error) {
    python::Call(
        python::Request("unreadable").Key("options").Number(delegate.options).Key("what").Text(error.what()));
    return;
  }
  claim->KeepTensors(context);
  if (claim->nodes().empty()) return claim->TimeOtherNodes(context);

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
  claim->TimeOtherNodes(context);
}

tflite::Status PrepareDelegate(tflite::Context* context, tflite::Delegate* base) {
  return Guard(context, [&] { Apply(context, *static_cast<Delegate*>(base->data)); });
}

tflite::Delegate* DelegateFor(int64_t options, int threads) {
  static std::mutex mutex;
  static auto* delegates = new std::map<int64_t, Delegate>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = delegates->try_emplace(options);
  Delegate& delegate = entry->second;
  if (is_new)
    delegate = {{&delegate, PrepareDelegate, {}, tflite::kAllowDynamicTensors, {}}, options, threads};
  return &delegate.base;
}

tflite::Delegate* CreateDelegate(const char* const* keys, const char* const* values, size_t count) {
  if (!python::IsRunning()) {
    std::fputs(
        "tercel: it compiles models in Python, and none is running in this process, so TFLite runs "
        "every operator\n",
        stderr);
    static tflite::Delegate idle{nullptr,
                                 [](tflite::Context*, tflite::Delegate*) { return tflite::kOk; },
                                 {},
                                 tflite::kAllowDynamicTensors,
                                 {}};
    return &idle;
  }
  Json request = python::Request("create");
  request.Key("settings").Open('[');
  for (size_t i = 0; i < count; ++i) request.Open('[').Text(keys[i]).Text(values[i]).Close(']');
  python::Reply reply = python::Call(request.Close(']'));
  const int64_t options = reply.Number();
  return DelegateFor(options, reply.Number());
}

}  // namespace
}  // namespace tercel

extern "C" __attribute__((visibility("default"))) tercel::tflite::Delegate* tflite_plugin_create_delegate(
    const char* const* keys, const char* const* values, size_t count, void (*report_error)(const char*)) {
  try {
    return tercel::CreateDelegate(keys, values, count);
  } catch (const std::exception& error) {
    char message[1024];
    std::snprintf(message, sizeof message, "tercel: %s", error.what());
    if (report_error) {
      report_error(message);
    } else {
      std::fprintf(stderr, "%s\n", message);
    }
    return nullptr;
  }
}

extern "C" __attribute__((visibility("default"))) void tflite_plugin_destroy_delegate(
    tercel::tflite::Delegate*) {
  // A delegate holds nothing but its options, and an interpreter may still need those.
}
