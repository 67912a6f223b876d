#pragma once

#include <string>

#include "device/shared_library.h"

namespace convtune {

const SharedLibrary& nvml_library();

// Asks NVML what else affects the GPU of the current context.
class GpuMonitor {
 public:
  // `idle_processes` others may hold the GPU, on the word of the user that they run nothing meanwhile.
  explicit GpuMonitor(int idle_processes = 0);

  // Why it cannot watch; empty if it can.
  const std::string& problem() const { return problem_; }
  // What would spoil a time taken now, such as throttling or another process; empty if nothing.
  std::string disturbance() const;

 private:
  unsigned expected_processes_;
  void* device_ = nullptr;
  std::string problem_;
};

}  // namespace convtune
