#include "runtime/isa.h"

#if defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#include <sys/auxv.h>
#endif

namespace tercel {

// Defined by kernels/table.cc and in extensions/. They are plain data, so reading them runs no code of their
// ISA.
#define TERCEL_DECLARE_KERNELS(isa)              \
  namespace isa {                                \
  extern const KernelList* const kKernelLists[]; \
  extern const int kVectorLanes;                 \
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
TERCEL_DECLARE_EXTENSION(vnni_stand_in)
TERCEL_DECLARE_EXTENSION(dotprod)
TERCEL_DECLARE_EXTENSION(i8mm)
TERCEL_DECLARE_EXTENSION(fp16)

namespace {

void Append(InstructionSet& set, const KernelList& list) {
  for (int i = 0; i < list.count; ++i) set.kernels.push_back(&list.kernels[i]);
}

InstructionSet Collect(const char* name, int lanes, const KernelList* const* lists, bool usable) {
  InstructionSet set{name, lanes, usable, true, {}};
  for (; *lists; ++lists) Append(set, **lists);
  return set;
}

[[maybe_unused]] InstructionSet Extend(InstructionSet set, const char* name, const KernelList& more,
                                       bool usable) {
  set.name = name;
  set.usable &= usable;
  Append(set, more);
  return set;
}

#define TERCEL_COLLECT(isa, usable) Collect(#isa, isa::kVectorLanes, isa::kKernelLists, usable)

#if defined(__x86_64__)
std::vector<InstructionSet> Detect() {
  const InstructionSet plain = TERCEL_COLLECT(portable, true);
  const InstructionSet usual =
      TERCEL_COLLECT(avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
  InstructionSet stand_in = Extend(plain, "vnni-stand-in", vnni_stand_in::kExtension, true);
  stand_in.automatic = false;
#ifdef TERCEL_SANITIZE
  return {usual, plain, stand_in};
#else
  const InstructionSet widest =
      TERCEL_COLLECT(avx512, __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
  // These kernels have run only with a stand-in for their one new instruction.
  InstructionSet with_vnni =
      Extend(widest, "avx512vnni", vnni::kExtension, __builtin_cpu_supports("avx512vnni"));
  with_vnni.automatic = false;
  return {with_vnni, widest, usual, TERCEL_COLLECT(sse4, __builtin_cpu_supports("sse4.1")), plain, stand_in};
#endif
}
#elif defined(__aarch64__)
struct ArmFeatures {
  bool half, dot, matrix;
};

ArmFeatures ReadFeatures() {
#ifdef __linux__
  // ASIMDHP, ASIMDDP and I8MM. Old headers lack their names.
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {(first >> 10 & 1) != 0, (first >> 20 & 1) != 0, (second >> 13 & 1) != 0};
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
