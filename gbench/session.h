#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/timer.h"
#include "db/database.h"
#include "ops/workload.h"
#include "tuner/candidates/candidate.h"
#include "variants/user/catalog.h"

namespace benchmark {
class State;
}

namespace convtune::gbench {

// What all benchmarks of one run share.
struct Session {
  std::string device_name;
  std::shared_ptr<Device> device;
  Cache cache = Cache::cold;
  std::optional<Database> database;
  Catalog catalog;
  bool failed = false;

  Gpu gpu() const { return gpu_of(device->info()); }
};

// Runs a benchmark's body. An Error fails that benchmark and the program's exit status, but not the others.
void report_errors(Session& session, benchmark::State& state, const std::function<void()>& body);

// Registering builds nothing: a benchmark compiles and allocates only if the filter selects it.
void register_layer_benchmarks(Session& session, const std::vector<Workload>& workloads);
void register_dispatcher_benchmarks(Session& session);

}  // namespace convtune::gbench
