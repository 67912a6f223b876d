#pragma once

#include <string>
#include <vector>

#include "base/file_set.h"
#include "bench/final_timing.h"
#include "bench/timer.h"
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
  Sustain sustain = Sustain::heavy_layers;
};

struct WorkerGreeting {
  DeviceInfo device;
  std::string timer;
  std::vector<std::string> warnings;
  bool disturbed = false;  // before any work of ours
};

// A candidate as the worker gets it.
struct BuiltCandidate {
  Trial trial;          // says which candidate it is; the worker ignores its result
  std::string plan;     // serialized; an empty one counts as damaged
  std::string refusal;  // why it did not compile, if so
};

// A first sample beyond both ends a candidate's trial.
struct PruneLimits {
  double time_us = 1e300;
  double bare_us = 1e300;
};

struct Measurement {
  Trial trial;            // a new one; the database dates it, after all that it has of the layer
  std::string plan;       // from compare(): as it should be stored
  bool unusable = false;  // see UnusablePlan
  bool out_of_memory = false;
};

}  // namespace convtune
