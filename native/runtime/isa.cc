#include "runtime/isa.h"

namespace tercel {

// Defined by kernels/table.cc. The lists are plain data, so reading them runs no code of their ISA.
#define TERCEL_DECLARE_KERNELS(isa)              \
  namespace isa {                                \
  extern const KernelList* const kKernelLists[]; \
  extern const int kVectorLanes;                 \
  }
TERCEL_DECLARE_KERNELS(portable)
TERCEL_DECLARE_KERNELS(avx2)
TERCEL_DECLARE_KERNELS(avx512)

namespace {

InstructionSet Collect(const char* name, int lanes, const KernelList* const* lists, bool usable) {
  InstructionSet set{name, lanes, usable, {}};
  for (; *lists; ++lists) {
    for (int i = 0; i < (*lists)->count; ++i) set.kernels.push_back(&(*lists)->kernels[i]);
  }
  return set;
}

std::vector<InstructionSet> Detect() {
  std::vector<InstructionSet> sets;
#ifdef TERCEL_HAS_AVX512
  sets.push_back(Collect("avx512", avx512::kVectorLanes, avx512::kKernelLists,
                         __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")));
#endif
#ifdef TERCEL_HAS_AVX2
  sets.push_back(Collect("avx2", avx2::kVectorLanes, avx2::kKernelLists,
                         __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")));
#endif
  sets.push_back(Collect("portable", portable::kVectorLanes, portable::kKernelLists, true));
  return sets;
}

}  // namespace

const std::vector<InstructionSet>& InstructionSets() {
  // Never destroyed: other threads may still be running plans while the process exits.
  static const auto* sets = new std::vector<InstructionSet>(Detect());
  return *sets;
}

}  // namespace tercel
