// The instruction sets that the library was built for, and their kernels.
#pragma once

#include <vector>

#include "base/kernel.h"
#include "kernels/products/matrix_product.h"

namespace tercel {

constexpr const char* kArchitectures[] = {"x86_64", "aarch64", "armv7l", "another architecture"};
#if defined(__x86_64__)
constexpr const char* kArchitecture = kArchitectures[0];
#elif defined(__aarch64__)
constexpr const char* kArchitecture = kArchitectures[1];
#elif defined(__arm__)
constexpr const char* kArchitecture = kArchitectures[2];
#else
constexpr const char* kArchitecture = kArchitectures[3];
#endif

struct InstructionSet {
  const char* name;
  int lanes;  // 32-bit values in a vector
  bool usable;
  bool automatic;  // false for one that only the isa option chooses
  std::vector<const Kernel*> kernels;
  MultiplyFunction multiply;
};

// The best comes first. A plan names an instruction set and a kernel by their positions here.
const std::vector<InstructionSet>& InstructionSets();

}  // namespace tercel
