// Shares the tasks of a step between the caller and some workers.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/plan.h"

namespace tercel {

class ThreadPool {
 public:
  // `threads` counts the caller. Workers that the system refuses to start are done without.
  ThreadPool(int threads, const Cores& cores);
  ~ThreadPool();

  int threads() const { return threads_; }
  const Cores& cores() const { return cores_; }

  // Between these two calls workers spin; soon after the second they sleep.
  void BeginInference();
  void EndInference();

  // Runs every task of `step`. Thread n's scratch and slots lie n strides after those of `first`.
  void Run(const Step& step, const Task& first, size_t scratch_stride, size_t slot_stride);

 private:
  // Each thread starts on its own range of tasks, so that it meets the rows it wrote in the step before.
  struct alignas(64) Lane {
    std::atomic<uint64_t> range{0};  // the next task, above the end
  };

  bool Claim(int lane, bool from_end, Int* task);
  void Drain(int thread);
  bool AwaitStep(uint64_t seen);
  void Work(int thread);

  const int threads_;
  const Cores cores_;
  std::unique_ptr<Lane[]> lanes_;
  // Read only by a thread that holds a claim, so the caller never waits for one that is not running.
  Step step_{};
  Task first_{};
  size_t scratch_stride_ = 0;
  size_t slot_stride_ = 0;

  alignas(64) std::atomic<Int> unfinished_{0};
  alignas(64) std::atomic<uint64_t> epoch_{0};
  std::atomic<bool> in_inference_{false};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace tercel
