#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/gpu_monitor.h"
#include "bench/timer.h"
#include "tuner/verify/verifier.h"
#include "tuner/worker/messages.h"

namespace convtune {

// The NVTX range in which each finalist runs once, untimed, for a profiler that replays kernels.
constexpr const char* first_runs_range = "first runs";

// What a worker process does: it owns one device, and loads, verifies and times the Plans of the layer in the
// selected slot. A DeviceError passes through, because the process must then end.
class WorkerServer {
 public:
  explicit WorkerServer(const WorkerSetup& setup);
  ~WorkerServer();

  WorkerGreeting greeting() const;
  void select(int slot) { slot_ = slot; }
  // Throws OutOfMemory if the layer does not fit.
  void begin_layer(const std::string& name, const Problem& problem);
  void end_layer();
  ConfigList configs(const std::string& variant, const Problem& problem);

  // Loads a Plan on another thread, since a library may take seconds to build one.
  void preload(const BuiltCandidate& built);
  std::vector<std::string> still_loading() const;

  // These fill in only the results of their trials.
  // Of a flawed candidate, the detail says which output shows the flaw.
  Measurement verify(const BuiltCandidate& built);
  // Verifies, then times; after a first look it gives up on a candidate slower than `limits` allow.
  Measurement measure(const BuiltCandidate& built, const PruneLimits& limits);
  // Verifies, then times them all, interleaved.
  std::vector<Measurement> compare(const std::vector<BuiltCandidate>& candidates);
  std::optional<double> floor_us();

 private:
  struct Loaded {
    std::shared_future<std::shared_ptr<const Executable>> executable;
    Findings findings;
    bool verified = false;  // by every stage
  };
  struct Layer;
  struct Runner;

  Layer& layer() const { return *layers_.at(slot_); }
  Loaded& load(const BuiltCandidate& built, std::launch policy);
  bool passes_on_ordinary_data(const BuiltCandidate& built, Measurement& result,
                               std::optional<double> hopeless_us = {});
  bool passes_the_rest(const BuiltCandidate& built, Measurement& result);
  std::unique_ptr<Runner> make_runner(const BuiltCandidate& built, Measurement& result);
  std::optional<double> packing_us(const Runner& runner);
  void time_unless_behind(const BuiltCandidate& built, const PruneLimits& limits, Measurement& result);

  FileSet files_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Timer> timer_;
  std::optional<GpuMonitor> monitor_;
  Sustain sustain_;
  std::map<int, std::unique_ptr<Layer>> layers_;  // by slot
  int slot_ = 0;
};

}  // namespace convtune
