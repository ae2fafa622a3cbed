// Runs plans. One executor serves one caller at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/pages.h"
#include "runtime/plan.h"
#include "runtime/pool_lease.h"

namespace tercel {

// Runs a step that is written in Python. Returns null, or a message that stays valid until the next call.
struct Callback {
  const char* (*function)(void* user, int64_t number, char* const* slots) = nullptr;
  void* user = nullptr;
};

class Executor {
 public:
  // Makes room for `plan`, so that Run allocates nothing. Throws std::runtime_error if memory is short.
  void Reserve(const Plan& plan, int threads);

  // `buffers` holds the plan's inputs and then its outputs. Returns null, or why a step failed.
  // `step_seconds`, if given, receives the time of each step.
  const char* Run(const Plan& plan, void* const* buffers, Callback callback = {},
                  double* step_seconds = nullptr);

 private:
  PoolUser pool_user_;
  int threads_ = 1;
  size_t scratch_stride_ = 0;
  size_t arena_bytes_ = 0;
  Pages memory_;  // each thread's scratch, then the arena
  size_t slot_stride_ = 0;
  std::vector<char*> slots_;  // a table for each thread
};

}  // namespace tercel
