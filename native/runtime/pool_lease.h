// Executors borrow a thread pool for each inference. The partitions of a model therefore share their
// workers, while interpreters that run at the same time each get their own.
#pragma once

#include <memory>

#include "runtime/thread_pool.h"

namespace tercel {

// Idle pools are kept for as long as any of these exists.
class PoolUser {
 public:
  PoolUser();
  PoolUser(const PoolUser&) = delete;
  PoolUser& operator=(const PoolUser&) = delete;
  ~PoolUser();
};

class PoolLease {
 public:
  // Starts a pool if no idle one has these threads and cores. One thread needs no pool.
  PoolLease(int threads, const Cores& cores);
  ~PoolLease();

  ThreadPool* pool() const { return pool_.get(); }

 private:
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace tercel
