#include "opencl/commands.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "base/export.h"

namespace tercel::opencl {
namespace {

TERCEL_ARGS(CommandArgs, {
  Int command;  // its address
  Ref host;     // what an upload reads, or a download writes
});

using Handle = void*;
using Status = int32_t;
using Transfer = Status (*)(Handle queue, Handle memory, uint32_t blocks, size_t offset, size_t size_bytes,
                            void* host, uint32_t wait_count, const Handle* wait_for, Handle* event);

constexpr uint32_t kProfilingStart = 0x1282, kProfilingEnd = 0x1283;
// A Mali starts nothing until its queue is flushed, and would stand idle while the rest is enqueued.
constexpr size_t kCommandsPerFlush = 16;

// Every member has the size of a pointer.
struct Queue {
  Transfer write, read;
  Status (*launch)(Handle queue, Handle kernel, uint32_t rank, const size_t* offset, const size_t* global,
                   const size_t* local, uint32_t wait_count, const Handle* wait_for, Handle* event);
  Status (*finish)(Handle queue);
  Status (*flush)(Handle queue);
  Status (*profiling_info)(Handle event, uint32_t name, size_t size_bytes, void* value, size_t* written);
  Status (*release_event)(Handle event);
  Handle handle;
  size_t process;  // a forked child has none of the driver's threads
  size_t is_timed;
};

enum Kind : size_t { kUpload, kDownload, kLaunch, kWait };

// The commands up to a wait lie next to each other, and are consecutive steps.
struct Command {
  Kind kind;
  size_t position;  // how many commands have come since the last wait
  const Queue* queue;
  const char* name;
  Handle object;  // a buffer or a kernel
  size_t size_bytes;
  size_t global[3], local[3];
  Handle event;
};
static_assert(sizeof(Queue) == 10 * sizeof(size_t) && sizeof(Command) == 13 * sizeof(size_t));

Command& CommandOf(const void* args) {
  return *reinterpret_cast<Command*>(static_cast<const CommandArgs*>(args)->command);
}

Status Enqueue(Command& command, void* host) {
  const Queue& queue = *command.queue;
  Handle* event = queue.is_timed ? &command.event : nullptr;
  if (command.kind == kWait) return queue.finish(queue.handle);
  if (command.kind == kLaunch) {
    return queue.launch(queue.handle, command.object, 3, nullptr, command.global, command.local, 0, nullptr,
                        event);
  }
  const Transfer transfer = command.kind == kUpload ? queue.write : queue.read;
  return transfer(queue.handle, command.object, false, 0, command.size_bytes, host, 0, nullptr, event);
}

void ReleaseEvent(Command& command) {
  if (command.event) command.queue->release_event(command.event);
  command.event = nullptr;
}

double DeviceSeconds(const Command& command) {
  uint64_t start = 0, end = 0;
  const auto read = [&](uint32_t name, uint64_t& value) {
    return command.queue->profiling_info(command.event, name, sizeof value, &value, nullptr) == 0;
  };
  return read(kProfilingStart, start) && read(kProfilingEnd, end) && end > start ? (end - start) * 1e-9 : 0;
}

}  // namespace

TERCEL_EXPORT const char* tercel_opencl_error(int32_t status) noexcept {
  switch (status) {
    case -1:
      return "no device was found";
    case -2:
      return "the device is not available";
    case -3:
      return "the driver has no compiler";
    case -4:
      return "the device is out of memory";
    case -5:
      return "the device is out of resources";
    case -6:
      return "the host is out of memory";
    case -11:
      return "the program does not build";
    case -46:
      return "the program has no such kernel";
    case -52:
      return "the kernel lacks an argument";
    case -54:
    case -55:
      return "the work-group size is not allowed";
    case -61:
      return "the buffer's size is not allowed";
    default:
      return "the driver refuses the call";
  }
}

namespace {

// After a failure nothing is left in the queue, so the caller may free its tensors.
void RunCommand(const void* args, const Task& task) {
  Command& command = CommandOf(args);
  const Queue& queue = *command.queue;
  if (command.position == 0 && queue.process != static_cast<size_t>(getpid()))
    return task.Fail("GpuAcc cannot run in a forked process: load the delegate after the fork");
  ReleaseEvent(command);  // of a run that nobody timed
  Status status = Enqueue(command, task.At<void>(static_cast<const CommandArgs*>(args)->host));
  if (status == 0 && command.kind != kWait && (command.position + 1) % kCommandsPerFlush == 0)
    status = queue.flush(queue.handle);
  if (status == 0) return;
  queue.finish(queue.handle);
  std::for_each(&command - command.position, &command, ReleaseEvent);
  thread_local char message[200];
  std::snprintf(message, sizeof message, "GpuAcc's step %s failed: %s (OpenCL error %d)", command.name,
                tercel_opencl_error(status), static_cast<int>(status));
  task.Fail(message);
}

// If the step waited for timed commands, each of them gets its time on the device, and the wait gets what is
// left of their sum.
void UseDeviceTimes(const void* args, double* seconds) {
  Command& wait = CommandOf(args);
  if (wait.kind != kWait || !wait.queue->is_timed) return;
  double elapsed = *seconds, on_device = 0;
  for (size_t back = wait.position; back > 0; --back) {
    Command& command = *(&wait - back);
    double& step = *(seconds - back);
    elapsed += step;
    on_device += step = DeviceSeconds(command);
    ReleaseEvent(command);
  }
  // A device may overlap its commands, and has a clock of its own.
  for (size_t back = wait.position; back > 0 && on_device > elapsed; --back)
    *(seconds - back) *= elapsed / on_device;
  *seconds = std::max(elapsed - on_device, 0.0);
}

}  // namespace

const Device kDevice{{"opencl", RunCommand, kCommandArgsLayout}, UseDeviceTimes};

}  // namespace tercel::opencl
