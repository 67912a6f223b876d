#pragma once

#include <optional>
#include <string>

#include "base/file_set.h"
#include "bench/stop_rule.h"
#include "db/results/records.h"
#include "variants/variant.h"

// What passes between the tuner and its worker processes.
namespace convtune {

struct WorkerSetup {
  std::string device;
  Cache cache = Cache::cold;
  bool timing = true;      // without it, CUPTI is never loaded
  FileSet extra_files;     // kernel sources beyond the built-in ones
  int idle_processes = 0;  // see GpuMonitor
};

struct WorkerGreeting {
  DeviceInfo device;
  std::string timer;
  std::vector<std::string> warnings;
  bool disturbed = false;  // before any work of ours
};

// A candidate as the worker gets it.
struct Entry {
  std::string label;  // variant and config, for a profiler's timeline
  std::string plan;   // serialized
};

// A first sample beyond both ends a candidate's trial.
struct PruneLimits {
  double time_us = 1e300;
  double bare_us = 1e300;
};

struct Outcome {
  Status status = Status::ok;
  std::string detail;
  Timing timing;       // no samples if it was not timed
  double bare_us = 0;  // 0 if the Plan has no bare convolution
  bool disturbed = false;
  bool unusable = false;  // see UnusablePlan
  bool out_of_memory = false;
  int64_t workspace_bytes = 0;
  bool deterministic = true;
  bool spreads_nan = false;
  std::string flaw;  // why it is only a baseline and may not win; empty if it may
  KernelUsage usage;
  std::string plan;
};

}  // namespace convtune
