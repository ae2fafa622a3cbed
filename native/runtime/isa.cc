#include "runtime/isa.h"

#include "runtime/chain.h"

#if defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tercel {

// Defined by kernels/table.cc and in kernels/extensions/. The tables are plain data, so reading them runs no
// code of their ISA.
#define TERCEL_DECLARE_KERNELS(isa)              \
  namespace isa {                                \
  extern const KernelList* const kKernelLists[]; \
  extern const int kVectorLanes;                 \
  void MultiplyMatrices(const MatrixProduct&);   \
  }
#define TERCEL_DECLARE_EXTENSION(name) \
  namespace name {                     \
  extern const KernelList kExtension;  \
  }
TERCEL_DECLARE_KERNELS(portable)
TERCEL_DECLARE_KERNELS(sse4)
TERCEL_DECLARE_KERNELS(avx2)
TERCEL_DECLARE_KERNELS(avx512)
TERCEL_DECLARE_KERNELS(neon)
TERCEL_DECLARE_EXTENSION(vnni)
TERCEL_DECLARE_EXTENSION(avx_vnni)
TERCEL_DECLARE_EXTENSION(vnni_stand_in)
TERCEL_DECLARE_EXTENSION(dotprod)
TERCEL_DECLARE_EXTENSION(i8mm)
TERCEL_DECLARE_EXTENSION(fp16)

namespace {

void Append(InstructionSet& set, const KernelList& list) {
  for (int i = 0; i < list.count; ++i) set.kernels.push_back(&list.kernels[i]);
}

InstructionSet Collect(const char* name, int lanes, const KernelList* const* lists, MultiplyFunction multiply,
                       bool usable) {
  InstructionSet set{name, lanes, usable, true, {}, multiply};
  for (; *lists; ++lists) Append(set, **lists);
  Append(set, kChainKernels);
  return set;
}

[[maybe_unused]] InstructionSet Extend(InstructionSet set, const char* name, const KernelList& more,
                                       bool usable) {
  set.name = name;
  set.usable &= usable;
  Append(set, more);
  return set;
}

#define TERCEL_COLLECT(isa, usable) \
  Collect(#isa, isa::kVectorLanes, isa::kKernelLists, isa::MultiplyMatrices, usable)

#if defined(__x86_64__)
struct X86Features {
  bool sse4, avx2, avx512, vnni, avx_vnni;
};

// __builtin_cpu_supports finds nothing in a library that zig links.
X86Features ReadFeatures() {
  unsigned a = 0, b, c, d, basic = 0, newest = 0, extended = 0, more = 0, saved = 0;
  __get_cpuid(1, &c, &b, &basic, &d);
  __get_cpuid_count(7, 0, &a, &extended, &more, &d);
  if (a >= 1) __get_cpuid_count(7, 1, &newest, &b, &c, &d);
  // The system must also save the wider registers.
  if (basic & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  // Each list has what the build's flags imply, and what its assembly uses.
  const bool sse4 = has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1);
  const bool avx2 = sse4 && has(saved, 0x06) && has(extended, bit_AVX2) &&
                    has(basic, bit_SSE4_2 | bit_POPCNT | bit_AVX | bit_FMA | bit_F16C);
  const bool avx512 =
      avx2 && has(saved, 0xE0) && has(extended, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  const bool vnni = has(more, bit_AVX512VNNI);
#ifdef TERCEL_EVEX_VNNI
  return {sse4, avx2, avx512, vnni, avx512 && vnni};
#else
  constexpr unsigned kAvxVnni = 1 << 4;  // old headers lack its name
  return {sse4, avx2, avx512, vnni, has(newest, kAvxVnni)};
#endif
}

std::vector<InstructionSet> Detect() {
  const X86Features features = ReadFeatures();
  const InstructionSet plain = TERCEL_COLLECT(portable, true);
  const InstructionSet usual = TERCEL_COLLECT(avx2, features.avx2);
  InstructionSet stand_in = Extend(plain, "vnni-stand-in", vnni_stand_in::kExtension, true);
  stand_in.automatic = false;
#ifdef TERCEL_SANITIZE
  return {usual, plain, stand_in};
#else
  const InstructionSet widest = TERCEL_COLLECT(avx512, features.avx512);
  const InstructionSet with_vnni = Extend(widest, "avx512vnni", vnni::kExtension, features.vnni);
  const InstructionSet narrow_vnni = Extend(usual, "avxvnni", avx_vnni::kExtension, features.avx_vnni);
  return {with_vnni, widest, narrow_vnni, usual, TERCEL_COLLECT(sse4, features.sse4), plain, stand_in};
#endif
}
#elif defined(__aarch64__)
struct ArmFeatures {
  bool half, dot, matrix;
};

ArmFeatures ReadFeatures() {
#ifdef __linux__
  // Old headers lack these names. Every extension is built for Armv8.2, so the compiler may use its
  // CRC32, ATOMICS and ASIMDRDM.
  constexpr unsigned long kArmv82 = 1 << 7 | 1 << 8 | 1 << 12;
  constexpr unsigned long kScalarHalf = 1 << 9, kVectorHalf = 1 << 10, kDot = 1 << 20, kMatrix = 1 << 13;
  const auto has = [](unsigned long wanted) { return (getauxval(AT_HWCAP) & wanted) == wanted; };
  return {has(kArmv82 | kScalarHalf | kVectorHalf), has(kArmv82 | kDot),
          (getauxval(AT_HWCAP2) & kMatrix) != 0};
#else
  return {true, true, false};  // every Apple processor has the first two
#endif
}

std::vector<InstructionSet> Detect() {
  const ArmFeatures features = ReadFeatures();
  const InstructionSet base = TERCEL_COLLECT(neon, true);
  std::vector<InstructionSet> sets{Extend(base, "i8mm", i8mm::kExtension, features.dot && features.matrix),
                                   Extend(base, "dotprod", dotprod::kExtension, features.dot), base};
  for (InstructionSet& set : sets) {
    if (features.half) Append(set, fp16::kExtension);
  }
  return sets;
}
#elif defined(__arm__)
std::vector<InstructionSet> Detect() {
  constexpr unsigned long kNeon = 1 << 12;
  return {TERCEL_COLLECT(neon, getauxval(AT_HWCAP) & kNeon), TERCEL_COLLECT(portable, true)};
}
#else
std::vector<InstructionSet> Detect() { return {TERCEL_COLLECT(portable, true)}; }
#endif

}  // namespace

const std::vector<InstructionSet>& InstructionSets() {
  // Never destroyed: other threads may still be running plans while the process exits.
  static const auto* sets = new std::vector<InstructionSet>(Detect());
  return *sets;
}

}  // namespace tercel
