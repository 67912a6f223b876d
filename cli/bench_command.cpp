#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/restrictions.h"
#include "cli/sources.h"
#include "cli/tuner_options.h"
#include "db/ranking.h"
#include "device/nvtx.h"
#include "reports/results.h"
#include "tuner/progress.h"
#include "tuner/rebench.h"
#include "tuner/rejections.h"
#include "tuner/staleness.h"

namespace convtune::cli {
namespace {

// The winner, or with `all` the best of each variant. A user's kernel has two: as it is, and as it was.
std::vector<Trial> trials_to_show(const std::vector<Trial>& ranking, const Catalog& catalog,
                                  const DeviceInfo& device, bool all) {
  std::vector<Trial> shown;
  std::set<std::pair<std::string, bool>> seen;
  for (const Trial& trial : ranking) {
    if ((all || shown.empty()) &&
        seen.emplace(trial.variant, is_earlier_version(trial, catalog, device)).second)
      shown.push_back(trial);
  }
  return shown;
}

// The user's kernels that could run the layer, and have no finalist in their present form.
std::vector<std::string> untuned_kernels(const Layer& layer, const Options& options, const Catalog& catalog,
                                         const Rig& rig, const Database& database) {
  std::vector<std::string> names;
  for (const Variant* variant : catalog.variants()) {
    const std::string name = variant->name();
    const bool chosen = options.variant.empty() || matches_glob(options.variant, name);
    if (!is_user_variant(name) || !chosen || !variant->supports({layer.problem, rig.device()})) continue;
    const auto is_old = [&](const Trial& trial) { return is_earlier_version(trial, catalog, rig.device()); };
    if (std::ranges::all_of(database.ranking(rig.setting_of(layer.problem), {.variant_glob = name}), is_old))
      names.push_back(name);
  }
  return names;
}

std::vector<LayerResult> bench_layer(const Layer& layer, const Options& options, const Catalog& catalog,
                                     Rig& rig, const Database& database) {
  const Setting setting = rig.setting_of(layer.problem);
  std::vector<Trial> finalists =
      trials_to_show(database.ranking(setting, restrictions_of(options)), catalog, rig.device(), options.all);
  const std::size_t shown = finalists.size();
  if (shown == 0) return {};
  // All of cuDNN's, since its fastest whole layer and its fastest bare convolution may differ.
  for (const Trial& trial : database.ranking(setting, {.variant_glob = std::string(cudnn_variant)})) {
    if (std::ranges::count(finalists, trial.hash, &Trial::hash) == 0) finalists.push_back(trial);
  }

  const Rebenched fresh = rebench(layer, finalists, rig, database, options.line_info);
  const CudnnTimes cudnn = cudnn_times(fresh.trials, rig.timer());
  const LayerResult common{.name = layer.name,
                           .count = layer.count,
                           .cudnn_us = cudnn.layer_us,
                           .cudnn_conv_us = cudnn.conv_us,
                           .floor_us = fresh.floor_us};
  std::vector<LayerResult> results(shown, common);
  for (std::size_t i = 0; i < shown; ++i) {
    results[i].trial = fresh.trials[i];
    results[i].stale = is_earlier_version(finalists[i], catalog, rig.device());
  }
  return results;
}

}  // namespace

int bench_command(const Options& options) {
  const std::vector<Workload> workloads = read_sources(options);
  const Catalog catalog = checked_catalog_of(options);
  const auto rig = open_rig(options, catalog, true);
  const Database database = Database::open_for_reading(options.db);

  std::vector<LayerResult> results;
  bool failed = false;
  {
    const auto layer_count = static_cast<int>(layers_of(workloads).size());
    const NvtxRange range(fmt::format("sweep of {} layers", layer_count));
    Progress progress(layer_count);
    Rejections rejections(catalog);
    const auto fail = [&](const Layer& layer, const std::string& why) {
      progress.warn(layer.name, why);
      failed = true;
    };
    for (const Workload& workload : workloads) {
      for (const Layer& layer : workload.layers) {
        try {
          const auto rows = bench_layer(layer, options, catalog, *rig, database);
          if (rows.empty())
            fail(layer,
                 fmt::format("no stored winner for {} with --cache {}. Run `convtune tune` on it first.",
                             rig->device().name, options.cache));
          for (const std::string& name : untuned_kernels(layer, options, catalog, *rig, database))
            progress.warn(layer.name,
                          name + " is not tuned as its file is now. Run `convtune tune` with it first.");
          for (const LayerResult& row : rows) {
            if (row.trial.status != Status::ok) {
              if (const auto text = rejections.describe(row.trial, options.device)) fail(layer, *text);
            }
            results.emplace_back(row).workload = is_bare_spec(workload) ? "" : workload.name;
            progress.count_trial(layer.name);
          }
        } catch (const OutOfMemory& error) {
          fail(layer, fmt::format("skipped: {}", error.what()));
        }
        progress.finish_layer(layer.name, "done", true);
      }
    }
  }
  fmt::print("{}", render(results, from_name<Format>(options.format).value(),
                          options.all ? Rows::trials : Rows::winners));
  return failed ? 1 : 0;
}

}  // namespace convtune::cli
