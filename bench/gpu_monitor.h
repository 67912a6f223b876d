#pragma once

#include <chrono>
#include <string>

#include "bench/final_timing.h"
#include "device/common/shared_library.h"

namespace convtune {

const SharedLibrary& nvml_library();

// Asks NVML what else affects the GPU of the current context.
class GpuMonitor final : public GpuState {
 public:
  // `idle_processes` others may hold the GPU, on the word of the user that they run nothing meanwhile.
  explicit GpuMonitor(int idle_processes = 0);

  // Why it cannot watch everything; empty if it can.
  const std::string& problem() const { return problem_; }
  std::string disturbance() const override;
  bool is_power_capped() const override;
  void rest() const override;
  // Only the disturbance by other processes. It asks NVML at most twice a second.
  const std::string& recent_sharing();

 private:
  std::string sharing() const;
  unsigned long long clock_reasons() const;

  unsigned expected_processes_;
  void* device_ = nullptr;  // null if it sees nothing
  void* card_ = nullptr;    // which has the clocks: the device itself, or a MIG instance's parent
  std::string problem_;
  std::string recent_sharing_;
  std::chrono::steady_clock::time_point asked_at_;
};

}  // namespace convtune
