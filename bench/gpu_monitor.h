#pragma once

#include <string>

#include "device/shared_library.h"

namespace convtune {

const SharedLibrary& nvml_library();

// Asks NVML what else affects the GPU of the current context.
class GpuMonitor {
 public:
  GpuMonitor();

  // Why it cannot watch; empty if it can.
  const std::string& problem() const { return problem_; }
  // What would spoil a time taken now, such as throttling or another process; empty if nothing.
  std::string disturbance() const;

 private:
  void* device_ = nullptr;
  std::string problem_;
};

}  // namespace convtune
