// What the Python package calls through ctypes.
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <string>

#include "base/errors.h"
#include "base/export.h"
#include "base/json.h"
#include "opencl/commands.h"
#include "options/reading.h"
#include "program/tape.h"
#include "runtime/executor.h"
#include "runtime/isa.h"
#include "tflite/types.h"

namespace tercel {
namespace {

void WriteInstructionSet(Json& json, const InstructionSet& set) {
  json.Open('{').Key("name").Text(set.name).Key("lanes").Number(set.lanes);
  json.Key("usable").Number(set.usable).Key("automatic").Number(set.automatic).Key("kernels").Open('[');
  for (const Kernel* kernel : set.kernels) {
    json.Open('[').Text(kernel->name).Text(kernel->layout);
    json.Number(kernel->tile_rows).Number(kernel->tile_columns).Number(kernel->tile_depth).Close(']');
  }
  json.Close(']').Close('}');
}

void WriteMachine(Json& json) {
  long l2_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  json.Open('{').Key("architecture").Text(kArchitecture).Key("l2_bytes").Number(l2_bytes);
  json.Key("instruction_sets").Open('[');
  for (const InstructionSet& set : InstructionSets()) WriteInstructionSet(json, set);
  json.Close(']').Close('}');
}

void WriteTypes(Json& json) {
  json.Open('[');
  for (const tflite::Type& type : tflite::kTypes) json.Open('[').Text(type.name).Number(type.bits).Close(']');
  json.Close(']');
}

void WriteTapeCodes(Json& json) {
#define TERCEL_WRITE_CODE(name) .Text(#name)
  json.Open('[') TERCEL_TAPE_CODES(TERCEL_WRITE_CODE).Close(']');
}

// The text is made once, and lasts as long as the process.
template <void (*kWrite)(Json&)>
const char* Published() {
  static const Json* json = [] {
    auto* made = new Json;
    kWrite(*made);
    return made;
  }();
  return json->text().c_str();
}

}  // namespace

// The CPU and the kernel table.
TERCEL_EXPORT const char* tercel_describe_machine() noexcept { return Published<WriteMachine>(); }
TERCEL_EXPORT const char* tercel_describe_types() noexcept { return Published<WriteTypes>(); }
TERCEL_EXPORT const char* tercel_describe_tape() noexcept { return Published<WriteTapeCodes>(); }
TERCEL_EXPORT const char* tercel_describe_options() noexcept { return Published<WriteOptionTable>(); }

// `texts` has names and values in turn: those of `given` options, then those of `variables`.
// Returns what Reading::Write does, until this thread's next call, or null for lack of memory.
TERCEL_EXPORT const char* tercel_read_options(const char* const* texts, size_t given,
                                              size_t variables) noexcept {
  thread_local Json json;
  try {
    Pairs options, environment;
    for (size_t i = 0; i < given + variables; ++i)
      (i < given ? options : environment).emplace_back(texts[2 * i], texts[2 * i + 1]);
    json = {};
    Reading(options, environment).Write(json);
    return json.text().c_str();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// With the best instruction set, whichever the options name: packed weights are shared between them.
TERCEL_EXPORT void tercel_multiply(const MatrixProduct* product) noexcept {
  for (const InstructionSet& set : InstructionSets()) {
    if (set.usable) return set.multiply(*product);
  }
}

// Runs a plan `runs` times outside TFLite and fills `step_seconds`, which is [runs][steps].
// Returns false, with the reason in `error`, if it could not.
TERCEL_EXPORT bool tercel_run_plan(const int64_t* words, size_t word_count, void* const* buffers, int threads,
                                   int runs, double* step_seconds, char* error, size_t error_bytes) noexcept {
  try {
    const Plan plan(words, word_count, &opencl::kDevice);
    Executor executor;
    executor.Reserve(plan, threads);
    for (int run = 0; run < runs; ++run) {
      const char* failure = executor.Run(plan, buffers, {}, step_seconds + run * plan.steps().size());
      if (failure) throw std::runtime_error(failure);
    }
    return true;
  } catch (const std::exception& exception) {
    std::snprintf(error, error_bytes, "%s", Explain(exception));
    return false;
  }
}

}  // namespace tercel
