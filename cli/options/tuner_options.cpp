#include "cli/options/tuner_options.h"

#include <algorithm>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/process.h"
#include "base/terminal_text.h"

namespace convtune::cli {

Selection selection_of(const Options& options) {
  const Catalog catalog(options.kernels);
  return {variants_matching(catalog, options.variant), parse_config(options.config), options.max_candidates,
          catalog};
}

Catalog checked_catalog_of(const Options& options) {
  Options checked = options;
  if (is_user_variant(options.variant)) checked.variant.clear();
  return selection_of(checked).catalog;
}

std::unique_ptr<TuningDevice> open_tuning_device(const Options& options, const Catalog& catalog,
                                                 bool timing) {
  if (options.device == "all")
    throw InputError("only `tune` runs on all GPUs at once. Use --device cuda:N to pick one.");
  const WorkerSetup setup{.device = options.device,
                          .cache = from_name<Cache>(options.cache).value(),
                          .timing = timing,
                          .extra_files = catalog.user_files(),
                          .idle_processes = options.idle_processes,
                          .sustain = options.sustained ? Sustain::every_layer : Sustain::heavy_layers};
  auto device = std::make_unique<TuningDevice>(
      TuningDeviceOptions{own_executable(), setup, options.jobs, options.timeout_seconds});
  for (const std::string& warning : device->worker().greeting().warnings)
    print_stderr("warning: {}\n", warning);
  return device;
}

void warn_of_unused_kernels(const Selection& selection, const std::vector<Layer>& layers,
                            const DeviceInfo& device) {
  if (selection.variants.size() == 1 || layers.empty())
    return;  // an error follows, or there is nothing to do
  for (const Variant* variant : selection.variants) {
    const auto takes = [&](const Layer& layer) { return bool(variant->supports({layer.problem, device})); };
    if (!is_user_variant(variant->name()) || std::ranges::any_of(layers, takes)) continue;
    print_stderr("warning: {} takes none of the layers. For {}, {}.\n", variant->name(),
                 printable(layers[0].name), variant->supports({layers[0].problem, device}).reason());
  }
}

std::vector<Layer> layers_of(const std::vector<Workload>& workloads) {
  std::vector<Layer> layers;
  for (const Workload& workload : workloads)
    layers.insert(layers.end(), workload.layers.begin(), workload.layers.end());
  return layers;
}

}  // namespace convtune::cli
