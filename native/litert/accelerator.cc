// Lets LiteRT's CompiledModel load the delegate, as an accelerator for the CPU. This is version 1 of the
// interface in LiteRT's litert/c/internal/. delegate/tercel/litert/accelerator.py fills in `create_delegate`.
// The other functions are here because LiteRT may call them after Python has ended.
#include <cstdint>

#include "base/export.h"

namespace {

constexpr int kOk = 0, kCpu = 1;

struct Version {
  int major, minor, patch;
};

int GetName(const void*, const char** name) { return *name = "tercel", kOk; }
int GetVersion(const void*, Version* version) { return *version = {1, 0, 0}, kOk; }
int GetHardware(const void*, int* hardware) { return *hardware = kCpu, kOk; }
int Compiles(const void*, bool* answer) { return *answer = true, kOk; }

}  // namespace

struct Accelerator {
  uint16_t size_bytes = sizeof(Accelerator), major = 1, minor = 0, reserved = 0;
  decltype(&GetName) get_name = GetName;
  decltype(&GetVersion) get_version = GetVersion;
  decltype(&GetHardware) get_hardware = GetHardware;
  decltype(&Compiles) compiles = Compiles;
  void* create_delegate = nullptr;
  void* metrics_and_buffers[19] = {};
};

TERCEL_EXPORT Accelerator LiteRtAcceleratorImpl;
Accelerator LiteRtAcceleratorImpl;

TERCEL_EXPORT void tercel_connect_accelerator(void* create_delegate) noexcept {
  LiteRtAcceleratorImpl.create_delegate = create_delegate;
}
