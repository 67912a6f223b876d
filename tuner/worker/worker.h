#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "tuner/worker/messages.h"

namespace convtune {

// A replacement worker cannot open the device, so nothing more will run on it.
class DeviceGone : public Error {
 public:
  using Error::Error;
};

// The tuner's end of a worker process; see WorkerServer for the calls. An illegal access ends a CUDA context
// for good, so candidates run there. If a candidate hangs the process, or ends it and then a fresh one too,
// its trial says so and the next call starts another.
class Worker {
 public:
  // `server` is a command that calls serve_worker(). Throws InputError if the device cannot be opened.
  Worker(std::vector<std::string> server, WorkerSetup setup, double timeout_seconds);
  // Another end of the same process, for another thread and another layer. Their calls take turns.
  Worker(Worker& other, int slot);
  ~Worker();

  const WorkerGreeting& greeting() const { return greeting_; }
  TuningKey key_of(const Problem& problem) const;
  void begin_layer(const std::string& name, const Problem& problem);
  void end_layer();  // frees its memory
  ConfigList configs(const std::string& variant, const Problem& problem);
  void preload(const BuiltCandidate& built);
  std::vector<std::string> still_loading();
  Measurement verify(const BuiltCandidate& built);
  Measurement measure(const BuiltCandidate& built, const PruneLimits& limits);
  std::vector<Measurement> compare(const std::vector<BuiltCandidate>& candidates);
  std::optional<double> floor_us();

 private:
  struct Process;

  void start();
  // Sees to it that a process runs and has this end's layer.
  void catch_up();
  // Waits for the other ends' calls, and catches up.
  std::unique_lock<std::mutex> take_turn();
  std::string exchange(const std::string& request, double timeout_seconds);
  // An exchange that is repeated in a fresh process if this one dies.
  std::string insist(const std::string& request, double timeout_seconds);
  Measurement measurement_of(const BuiltCandidate& built, const std::string& request);
  // Makes its trial one of this candidate, on the present layer.
  Measurement identified(Measurement result, const BuiltCandidate& built) const;

  std::shared_ptr<Process> process_;
  int slot_ = 0;
  double timeout_seconds_;
  int known_start_ = 0;  // which of the successive processes this end last called
  WorkerGreeting greeting_;
  TuningKey key_;              // of the layer
  std::string layer_request_;  // sent again to a replacement
};

// The main function of a worker process.
int serve_worker();

}  // namespace convtune
