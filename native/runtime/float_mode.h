// Kernels round to nearest and flush denormals, as XNNPACK does: a denormal can cost a hundred cycles.
#pragma once

#include <cstdint>

namespace tercel {

class FloatMode {
 public:
  FloatMode() : saved_(Get()) { Enter(); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { Leave(); }

  void Enter() const { Set(kKernelMode); }
  void Leave() const { Set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kKernelMode = 0x9FC0;  // MXCSR: exceptions masked, FTZ, DAZ
  static uint64_t Get() { return __builtin_ia32_stmxcsr(); }
  static void Set(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kKernelMode = 1 << 24;  // FPCR: FZ
  static uint64_t Get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#elif defined(__arm__) && defined(__ARM_FP)
  static constexpr uint64_t kKernelMode = 1 << 24;  // FPSCR: FZ, so that scalars agree with NEON
  static uint64_t Get() {
    uint32_t mode;
    asm volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("vmsr fpscr, %0" : : "r"(static_cast<uint32_t>(mode))); }
#else
  static constexpr uint64_t kKernelMode = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t) {}
#endif

  uint64_t saved_;
};

}  // namespace tercel
