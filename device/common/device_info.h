#pragma once

#include <string>

#include "base/integers.h"

namespace convtune {

struct DeviceInfo {
  std::string name;            // the model, such as "NVIDIA H200"; "host" for the host device
  int compute_capability = 0;  // 90 for sm_90; 0 for the host device
  int sm_count = 0;
  int max_threads_per_sm = 0;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
  int64_t l2_bytes = 0;
  int64_t memory_bytes = 0;
  int clock_mhz = 0;

  bool is_host() const { return compute_capability == 0; }
  // What kernels are compiled for: "sm_80", "sm_90a" or "host".
  std::string architecture() const;
};

// It has an H200's shared memory, so that it can run every config, and two SMs, so that persistent kernels
// loop.
DeviceInfo host_device_info();

// A typical card of the architecture, for compiling without one. Throws InputError for an unknown one.
DeviceInfo typical_device_info(int compute_capability);

}  // namespace convtune
