#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "cli/commands.h"
#include "cli/restrictions.h"
#include "cli/sources.h"
#include "cli/tuner_options.h"
#include "device/cuda/driver.h"
#include "plan/library_call.h"
#include "reports/results.h"
#include "reports/table.h"
#include "tuner/shard.h"
#include "tuner/sweep.h"

namespace convtune::cli {
namespace {

std::vector<std::unique_ptr<Rig>> open_rigs(const Options& options) {
  const int count = options.device == "all" ? cuda_device_count() : 1;
  std::vector<std::unique_ptr<Rig>> rigs;
  for (int i = 0; i < count; ++i) {
    Options own = options;
    if (options.device == "all") own.device = fmt::format("cuda:{}", i);
    own.jobs = std::max(1, (options.jobs > 0 ? options.jobs : usable_cores()) / count);
    rigs.push_back(open_rig(own, true));
  }
  return rigs;
}

// Without this, a sweep that lacks its baselines would look like any other.
void warn_of_missing_libraries(const std::vector<Layer>& layers, const Rig& rig) {
  if (rig.device().is_host() ||
      std::ranges::none_of(layers, [](const Layer& layer) { return layer.problem.has_weights(); }))
    return;
  for (const char* library : {"cudnn", "cublaslt"}) {
    try {
      library_version(library);
    } catch (const InputError& error) {
      fmt::print(stderr, "warning: the candidates that need {} are left out: {}\n", library, error.what());
    }
  }
}

// Returns whether every layer has one.
bool print_winners(const std::vector<Workload>& workloads, const std::vector<Rig*>& rigs,
                   const Database& database, const Options& options) {
  std::vector<LayerResult> results;
  std::set<std::string> models;
  bool complete = true;
  for (const Rig* rig : rigs) {
    if (!models.insert(rig->device().name).second) continue;
    for (const Workload& workload : workloads) {
      for (const Layer& layer : workload.layers) {
        const auto result = stored_result(database, layer.name, layer.count, rig->setting_of(layer.problem),
                                          restrictions_of(options));
        if (result) results.emplace_back(*result).workload = is_bare_spec(workload) ? "" : workload.name;
        if (!result) fmt::print(stderr, "{} has no winner.\n", printable(layer.name));
        complete = complete && result;
      }
    }
  }
  fmt::print("{}", render(results, from_name<Format>(options.format).value(), Rows::winners));
  return complete;
}

}  // namespace

int tune_command(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Workload> workloads = read_sources(options);
  const std::vector<Layer> layers =
      layers_in(options.shard.empty() ? Shard{} : parse_shard(options.shard), layers_of(workloads));
  const TuneOptions tuning{selection_of(options), restrictions_of(options), options.budget_seconds,
                           options.exhaustive,    options.retune,           options.seed};

  // The device comes before the database, so that a machine without a GPU is left with no empty file.
  const auto owned_rigs = open_rigs(options);
  std::vector<Rig*> rigs;
  rigs.reserve(owned_rigs.size());
  for (const auto& rig : owned_rigs) rigs.push_back(rig.get());
  warn_of_missing_libraries(layers, *rigs[0]);
  Database database = Database::open_for_writing(options.db);
  for (const Workload& workload : workloads) database.add_workload(workload);

  const SweepSummary summary = sweep(layers, rigs, options.db, tuning);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print(stderr,
             "Layers: {} measured ({} trials, {} rejected), {} already tuned, {} skipped, in {:.1f} s.{}\n",
             summary.measured, summary.trials, summary.rejected, summary.already_tuned, summary.skipped,
             elapsed.count(), summary.already_tuned > 0 ? " --retune measures them again." : "");

  std::set<std::string> in_shard;
  for (const Layer& layer : layers) in_shard.insert(rigs[0]->setting_of(layer.problem).spec);
  for (Workload& workload : workloads) {
    std::erase_if(workload.layers, [&](const Layer& layer) {
      return !in_shard.contains(rigs[0]->setting_of(layer.problem).spec);
    });
  }
  return print_winners(workloads, rigs, database, options) && summary.skipped == 0 ? 0 : 1;
}

}  // namespace convtune::cli
