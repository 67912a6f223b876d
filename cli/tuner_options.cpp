#include "cli/tuner_options.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/process.h"

namespace convtune::cli {

Selection selection_of(const Options& options) {
  return {variants_matching(options.variant), parse_config(options.config), options.max_candidates};
}

RigOptions rig_options_of(const Options& options, const std::string& device, bool timing) {
  return {.program = own_executable(),
          .setup = {.device = device,
                    .cache = from_name<Cache>(options.cache).value(),
                    .timing = timing,
                    .idle_processes = options.idle_processes},
          .jobs = options.jobs,
          .timeout_seconds = options.timeout_seconds};
}

std::unique_ptr<Rig> open_rig(const Options& options, bool timing) {
  if (options.device == "all")
    throw InputError("only `tune` runs on all GPUs at once. Use --device cuda:N to pick one.");
  auto rig = std::make_unique<Rig>(rig_options_of(options, options.device, timing));
  for (const std::string& warning : rig->worker().greeting().warnings)
    fmt::print(stderr, "warning: {}\n", warning);
  return rig;
}

std::vector<Layer> layers_of(const std::vector<Workload>& workloads) {
  std::vector<Layer> layers;
  for (const Workload& workload : workloads)
    layers.insert(layers.end(), workload.layers.begin(), workload.layers.end());
  return layers;
}

}  // namespace convtune::cli
