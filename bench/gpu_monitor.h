#pragma once

#include <chrono>
#include <string>

#include "device/shared_library.h"

namespace convtune {

const SharedLibrary& nvml_library();

// Asks NVML what else affects the GPU of the current context.
class GpuMonitor {
 public:
  // `idle_processes` others may hold the GPU, on the word of the user that they run nothing meanwhile.
  explicit GpuMonitor(int idle_processes = 0);

  // Why it cannot watch everything; empty if it can.
  const std::string& problem() const { return problem_; }
  // What would spoil a time taken now, such as throttling or another process; empty if nothing.
  std::string disturbance() const;
  // Only the part about other processes. It asks NVML at most twice a second.
  const std::string& recent_sharing();

 private:
  std::string sharing() const;

  unsigned expected_processes_;
  void* device_ = nullptr;  // null if it sees nothing
  std::string problem_;
  std::string recent_sharing_;
  std::chrono::steady_clock::time_point asked_at_;
};

}  // namespace convtune
