#include "python/call.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#ifdef __linux__
#include <sys/syscall.h>
#else
#include <pthread.h>
#endif

#include "python/api.h"
#include "python/signals.h"

namespace tercel::python {
namespace {

// A script may give the library's path without importing tercel, which need not be on sys.path either.
// Raise the version here and in entry.py whenever a request or a reply changes.
constexpr char kBootstrap[] = R"(
import os, sys

INTERFACE_VERSION = 6

def import_package_beside(path):
    source = os.path.join(os.path.dirname(os.path.realpath(path)), "__init__.py")
    if "tercel" in sys.modules or not os.path.isfile(os.path.join(os.path.dirname(source), "host", "entry.py")):
        return
    import importlib.util
    spec = importlib.util.spec_from_file_location("tercel", source)
    package = sys.modules["tercel"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules["tercel"]
        raise

def is_same_library(path, other):
    if os.path.samefile(path, other):
        return True
    import filecmp
    return filecmp.cmp(path, other, shallow=False)

def connect(request):
    global dispatch
    path = os.fsdecode(library)
    try:
        import_package_beside(path)
        from tercel import library_path
        from tercel.host import entry
        if entry.INTERFACE_VERSION != INTERFACE_VERSION:
            raise ImportError(f"{entry.__file__} is of another version")
        # Plans name kernels by their numbers in the package's own library.
        if not is_same_library(path, library_path()):
            raise ImportError(f"it was built with another library, {library_path()}")
    except BaseException as error:
        message = f"{path} cannot load the tercel package: {type(error).__name__}: {error}"
        return (1).to_bytes(8, sys.byteorder) + message.encode("ascii", "backslashreplace")
    dispatch = entry.dispatch
    return dispatch(request)

dispatch = connect
)";

enum ReplyFlags : int64_t { kFailed = 1, kHasWorkLeft = 2 };
constexpr int kFileInput = 257;  // Py_file_input

thread_local bool has_work_left = false;

// The bootstrap's variables, or null if it could not run. Needs the GIL.
Object* Bootstrap(const Api& api) {
  // Not a static with an initializer: its guard would be a lock that is held while Python drops the GIL.
  static std::atomic<Object*> shared{nullptr};
  if (Object* ready = shared.load()) return ready;

  Dl_info self{};
  dladdr(kBootstrap, &self);
  Object* variables = api.PyDict_New();
  Object* path = api.PyBytes_FromString(self.dli_fname ? self.dli_fname : "");
  Object* result = nullptr;
  if (variables && path && api.PyDict_SetItemString(variables, "library", path) == 0) {
    result = api.PyRun_StringFlags(kBootstrap, kFileInput, variables, variables, nullptr);
  }
  if (result) shared.store(variables);
  api.Py_DecRef(result ? result : variables);
  api.Py_DecRef(path);
  return shared.load();
}

// The reply's bytes, padded with zeros; empty if Python gave none. Needs the GIL.
std::vector<int64_t> Dispatch(const Api& api, const std::string& request) {
  Object* variables = Bootstrap(api);
  if (!variables) return {};
  Object* function = api.PyDict_GetItemString(variables, "dispatch");
  Object* reply = api.PyObject_CallFunction(function, "y", request.c_str());

  std::vector<int64_t> words;
  char* bytes = nullptr;
  ptrdiff_t size_bytes = 0;
  if (reply && api.PyBytes_AsStringAndSize(reply, &bytes, &size_bytes) == 0) {
    try {
      words.resize(size_bytes / sizeof(int64_t) + 1);
      std::memcpy(words.data(), bytes, size_bytes);
    } catch (const std::bad_alloc&) {
      // The caller must get to release the GIL, and treats an empty reply as a failure.
    }
  }
  api.Py_DecRef(reply);
  return words;
}

// Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which aborts the
// process at the first destructor on the way. Such a thread sleeps here instead, until the process is gone.
struct SleepIfUnwound {
  bool has_returned = false;

  ~SleepIfUnwound() {
    while (!has_returned) pause();
  }
};

std::vector<int64_t> ShieldedDispatch(const Api& api, const std::string& request) {
  const SignalShield shield;
  SleepIfUnwound guard;  // ahead of the shield's destructor
  std::vector<int64_t> words = Dispatch(api, request);
  guard.has_returned = true;
  api.PyErr_Clear();
  return words;
}

bool IsMainThread() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#else
  return pthread_main_np();
#endif
}

void FinishWork() {
  try {
    if (std::exchange(has_work_left, false)) Call(Request("finish"));
  } catch (const std::exception&) {
    // The script can do without a warning or a file, and Python has said what it could.
  }
}

bool is_call_pending = false;  // guarded by the GIL

// Python calls this on the main thread before its next instruction. That is the script's, once TFLite has
// returned, or else the compiler's for the next request, which then asks for this call again.
int AfterTfLiteReturns(void*) {
  is_call_pending = false;
  if (SignalShield::IsUp()) return 0;
  FinishWork();
  return SignalShield::Raise() ? -1 : 0;
}

}  // namespace

bool IsRunning() {
  const Api& api = Api::Get();
  return api.is_complete && api.Py_IsInitialized() && !api.Py_IsFinalizing();
}

Json Request(const char* name) {
  Json request;
  request.Open('{').Key("request").Text(name);
  return request;
}

Reply Call(Json request) {
  if (!IsRunning()) throw std::runtime_error("Python is shutting down");
  request.Close('}');
  const Api& api = Api::Get();
  SleepIfUnwound guard;
  const int gil = api.PyGILState_Ensure();
  // An interpreter may be destroyed while an exception of the script's is on its way up.
  const Exception on_its_way = Exception::Take();
  std::vector<int64_t> words = ShieldedDispatch(api, request.text());
  on_its_way.Set();
  if (!words.empty()) has_work_left = words[0] & kHasWorkLeft;
  if (!is_call_pending && (SignalShield::HasException() || (has_work_left && IsMainThread())))
    is_call_pending = api.Py_AddPendingCall(AfterTfLiteReturns, nullptr) == 0;
  api.PyGILState_Release(gil);
  guard.has_returned = true;

  if (words.empty()) throw std::runtime_error("the call to Python failed");
  if (words[0] & kFailed) throw std::runtime_error(reinterpret_cast<const char*>(words.data() + 1));
  words.erase(words.begin());
  return Reply(std::move(words));
}

void FinishOnOtherThreads() {
  if (has_work_left && !IsMainThread()) FinishWork();
}

Handle::~Handle() {
  try {
    Call(Request("release").Key("handle").Number(number_));
  } catch (const std::exception&) {
    // Python is shutting down, or out of memory. Either way the object can stay.
  }
}

}  // namespace tercel::python
