// The cores that a plan's threads are kept to. Only Linux has a way to ask for that.
#pragma once

#include <bitset>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace tercel {

constexpr int kMaxCores = 1024;
using Cores = std::bitset<kMaxCores>;  // none leaves it to the system

// How many taskset and cpusets leave to the calling thread.
int AllowedCoreCount();

// Whether taskset and cpusets leave all of them to the calling thread.
bool MayUse(const Cores& cores);

// Cores that the process may not use are left out.
void KeepThreadTo(std::thread& thread, const Cores& cores);

// Moves the script's own thread for a while, if it is elsewhere, and then gives it back its old affinity.
class CallerOnCores {
 public:
  explicit CallerOnCores(const Cores& cores);
  CallerOnCores(const CallerOnCores&) = delete;
  CallerOnCores& operator=(const CallerOnCores&) = delete;
  ~CallerOnCores();

#ifdef __linux__
 private:
  bool moved_ = false;
  cpu_set_t saved_;
#endif
};

}  // namespace tercel
