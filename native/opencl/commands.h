// The steps of GpuAcc. Python opens the OpenCL library, makes the queue, buffers and kernels, and owns them:
// delegate/tercel/backends/gpu_acc/commands.py has the same layouts. This side only enqueues.
#pragma once

#include "kernels/kernel.h"

namespace tercel::opencl {

TERCEL_ARGS(CommandArgs, {
  Int command;  // its address
  Ref host;     // what an upload reads, or a download writes
});

// After a failure nothing is left in the queue, so the caller may free its tensors.
void RunCommand(const void* args, const Task& task);

// `seconds` points at the time of a step that has just run. If that step waited for timed commands, each of
// them gets its time on the device, and the wait gets what is left of their sum.
void UseDeviceTimes(const void* args, double* seconds);

}  // namespace tercel::opencl
