#include "runtime/cores.h"

#include <pthread.h>

#include <algorithm>

namespace tercel {

#ifdef __linux__
namespace {

cpu_set_t SetOf(const Cores& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int core = 0; core < kMaxCores; ++core) {
    if (cores[core]) CPU_SET(core, &set);
  }
  return set;
}

}  // namespace

int AllowedCoreCount() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                             : kMaxCores;  // it fails beyond that
}

bool MayUse(const Cores& cores) {
  cpu_set_t allowed;
  if (cores.none() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return true;
  const cpu_set_t wanted = SetOf(cores);
  CPU_AND(&allowed, &allowed, &wanted);
  return CPU_EQUAL(&allowed, &wanted);
}

void KeepThreadTo(std::thread& thread, const Cores& cores) {
  if (cores.none()) return;
  const cpu_set_t set = SetOf(cores);
  pthread_setaffinity_np(thread.native_handle(), sizeof set,
                         &set);  // if it fails the thread merely stays where it is
}

CallerOnCores::CallerOnCores(const Cores& cores) {
  if (cores.none()) return;
  const int current = sched_getcpu();
  if (current < 0 || current >= kMaxCores || cores[current]) return;
  if (sched_getaffinity(0, sizeof saved_, &saved_) != 0) return;
  // A script that has pinned this thread elsewhere keeps its way.
  cpu_set_t set = SetOf(cores);
  CPU_AND(&set, &set, &saved_);
  moved_ = CPU_COUNT(&set) > 0 && sched_setaffinity(0, sizeof set, &set) == 0;
}

CallerOnCores::~CallerOnCores() {
  if (moved_) sched_setaffinity(0, sizeof saved_, &saved_);
}
#else
int AllowedCoreCount() { return std::max(std::thread::hardware_concurrency(), 1u); }
bool MayUse(const Cores&) { return true; }
void KeepThreadTo(std::thread&, const Cores&) {}
CallerOnCores::CallerOnCores(const Cores&) {}
CallerOnCores::~CallerOnCores() = default;
#endif

}  // namespace tercel
