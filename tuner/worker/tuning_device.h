#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <variant>

#include "device/compile_pool.h"
#include "tuner/candidates/selection.h"
#include "tuner/worker/pipeline.h"
#include "tuner/worker/worker.h"

namespace convtune {

// The arguments with which the program serves as a worker and as a compiler.
constexpr const char* worker_argument = "--serve-worker";
constexpr const char* compiler_argument = "--serve-compiler";

struct TuningDeviceOptions {
  std::string program;  // the convtune program
  WorkerSetup setup;
  int jobs = 0;  // compiling processes; 0 for one per core that this process may use
  double timeout_seconds = 60;
};

// What running candidates on one device takes: a worker, and processes that compile for it.
class TuningDevice {
 public:
  explicit TuningDevice(const TuningDeviceOptions& options);
  // The same worker process and compilers, for another thread to tune another layer with.
  TuningDevice(TuningDevice& other, int slot);

  const DeviceInfo& info() const { return info_; }
  const std::string& name() const { return name_; }  // as --device takes it
  const std::string& timer() const { return worker_.greeting().timer; }
  const FileSet& files() const { return files_; }
  Worker& worker() { return worker_; }
  CompilePool& pool() { return *pool_; }
  // Whether other layers are searched on it at the same time.
  bool is_shared() const { return pool_.use_count() > 1; }
  Pipeline pipeline() { return {*pool_, worker_, files_, timeout_seconds_}; }
  // Compiles them side by side. The worker must have their layer.
  std::vector<BuiltCandidate> build(const std::vector<Candidate>& candidates);
  TuningKey key_of(const Problem& problem) const { return worker_.key_of(problem); }
  // Whether another process or throttling was seen before any work of ours.
  bool was_found_disturbed() const { return worker_.greeting().disturbed; }
  // Has the worker list the configs that need a device.
  std::vector<SearchSpace> completed(std::vector<SearchSpace> spaces, const Selection& selection,
                                     const Problem& problem);

  // Waits until the layer has room beside those of the devices that share this worker.
  using MemoryClaim = std::variant<std::unique_lock<std::shared_mutex>, std::shared_lock<std::shared_mutex>>;
  MemoryClaim claim_memory(const Problem& problem);

 private:
  FileSet files_;
  std::string name_;
  double timeout_seconds_;
  Worker worker_;
  DeviceInfo info_;
  std::shared_ptr<CompilePool> pool_;
  std::shared_ptr<std::shared_mutex> memory_ = std::make_shared<std::shared_mutex>();
};

// Honours the affinity mask that Slurm and containers set.
int usable_cores();

}  // namespace convtune
