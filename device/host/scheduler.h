#pragma once

#include <cstddef>
#include <span>

#include "device/common/device.h"
#include "device/host/thread_context.h"

namespace convtune::host {

// Returns false, and does nothing, unless the kernel takes so many arguments.
using Entry = bool (*)(const void* const* arguments, unsigned count);

struct GridLaunch {
  Entry kernel;
  const ThreadContext** running_thread;  // the module's own pointer, through which the shim works
  std::span<const void* const> arguments;
  LaunchShape shape;
  // Which end the threads of the first block start from. Blocks alternate, since a missing barrier can pass
  // in one order and fail in the other.
  bool backwards;
  std::span<const std::span<const std::byte>> guard_bands;
};

// Runs every block, one thread at a time, each as a fiber. The blocks of a cluster run together, so they can
// have only dynamic shared memory. Not reentrant. Throws DeviceError on a fault.
void run_grid(const GridLaunch& launch);

}  // namespace convtune::host
