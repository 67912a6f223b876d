#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/tuner_options.h"
#include "db/database.h"
#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "device/nvtx.h"
#include "formats/sources.h"
#include "reports/result_output.h"
#include "tuner/candidates/staleness.h"
#include "tuner/progress.h"
#include "tuner/rejections.h"

namespace convtune::cli {
namespace {

// The winner, or with --all the best of each variant. A user's kernel has two: as it is, and as it was.
std::vector<Trial> trials_to_show(const Layer& layer, const Options& options, const Catalog& catalog,
                                  const TuningDevice& device, const Database& database) {
  const TuningKey key = device.key_of(layer.problem);
  const Restrictions restrictions = restrictions_of(options);
  std::vector<Trial> ranking = database.ranking(key, restrictions);
  std::ranges::copy_if(database.finalists(key), std::back_inserter(ranking), [&](const Trial& trial) {
    return options.all && !trial.flaw.empty() && allows(restrictions, trial);
  });
  std::vector<Trial> shown;
  std::set<std::pair<std::string, bool>> seen;
  for (const Trial& trial : ranking) {
    if ((options.all || shown.empty()) &&
        seen.emplace(trial.variant, is_earlier_version(trial, catalog, device.info())).second)
      shown.push_back(trial);
  }
  return shown;
}

// Today's forms of those that are stale.
std::vector<Candidate> rebuilt(const std::vector<Trial>& trials, const Catalog& catalog,
                               const DeviceInfo& device) {
  std::vector<Candidate> forms;
  for (const Trial& trial : trials) {
    const std::optional<Candidate> form = present_form(trial, catalog, device);
    if (form && form->hash != trial.hash) forms.push_back(*form);
  }
  return forms;
}

// The user's kernels that could run the layer, and have no finalist in their present form.
std::vector<std::string> untuned_kernels(const Layer& layer, const Options& options, const Catalog& catalog,
                                         const TuningDevice& device, const Database& database) {
  std::vector<std::string> names;
  for (const Variant* variant : catalog.variants()) {
    const std::string name = variant->name();
    const bool chosen = options.variant.empty() || matches_glob(options.variant, name);
    if (!is_user_variant(name) || !chosen || !variant->supports({layer.problem, device.info()})) continue;
    const auto is_current = [&](const Trial& trial) {
      return trial.variant == name && !is_retired(trial) &&
             !is_earlier_version(trial, catalog, device.info());
    };
    if (std::ranges::none_of(database.finalists(device.key_of(layer.problem)), is_current))
      names.push_back(name);
  }
  return names;
}

// The first candidate that --variant and --config name.
std::optional<Candidate> named_candidate(const Layer& layer, const Options& options, const Catalog& catalog,
                                         TuningDevice& device) {
  const Selection selection{variants_matching(catalog, options.variant), parse_config(options.config)};
  const Target target{layer.problem, device.info()};
  const auto first =
      in_turns(device.completed(search_spaces(selection, target), selection, layer.problem), 1);
  if (first.empty()) return std::nullopt;
  return make_candidate(*first[0].first, target, first[0].second, device.files());
}

// A kernel whose source has changed keeps its stored code: the new text would be another kernel.
std::string with_line_info(const std::string& stored, const FileSet& files) {
  Plan plan = deserialize(stored);
  for (KernelModule& module : plan.modules) {
    const std::string& path = module.source.path;
    if (plan.architecture == "host" || !files.contains(path) ||
        source_hash(path, files) != module.source_hash)
      continue;
    CompileJob job = make_job(module.source, files, plan.architecture);
    job.line_info = true;
    module.binary = compile(job);
  }
  return serialize(plan);
}

std::vector<LayerResult> bench_layer(const Layer& layer, const Options& options, const Catalog& catalog,
                                     TuningDevice& device, const Database& database) {
  const NvtxRange range("layer " + layer.name);
  std::vector<Trial> stored = trials_to_show(layer, options, catalog, device, database);
  std::vector<Candidate> unstored =
      options.rebuild ? rebuilt(stored, catalog, device.info()) : std::vector<Candidate>();
  const bool is_named = stored.empty();
  if (is_named) {
    const auto named =
        options.config.empty() ? std::nullopt : named_candidate(layer, options, catalog, device);
    if (!named) return {};
    unstored.push_back(*named);
  }
  const std::size_t shown = unstored.size() + stored.size();
  // All of cuDNN's, since its fastest whole layer and its fastest bare convolution may differ.
  for (const Trial& trial : database.finalists(device.key_of(layer.problem))) {
    if (trial.variant == cudnn_variant && std::ranges::count(stored, trial.hash, &Trial::hash) == 0)
      stored.push_back(trial);
  }

  device.worker().begin_layer(layer.name, layer.problem);
  std::vector<BuiltCandidate> candidates = device.build(unstored);
  for (const Trial& trial : stored)
    candidates.push_back({trial, database.plan(trial.plan_hash).value_or("")});
  for (BuiltCandidate& built : candidates) {
    if (options.line_info && !built.plan.empty()) built.plan = with_line_info(built.plan, device.files());
  }
  std::vector<Trial> fresh;
  for (const Measurement& result : device.worker().compare(candidates)) fresh.push_back(result.trial);
  for (std::size_t i = 0; i < fresh.size(); ++i) fresh[i].plan_hash = candidates[i].trial.plan_hash;
  // Only a run shows what a named candidate needs.
  if (is_named && fresh[0].status == Status::ok && !allows(restrictions_of(options), fresh[0])) return {};

  const CudnnTimes cudnn = cudnn_times(fresh, device.timer());
  const std::optional<double> floor_us = device.worker().floor_us();
  std::vector<LayerResult> results;
  results.reserve(shown);
  for (std::size_t i = 0; i < shown; ++i) {
    results.push_back({.name = layer.name,
                       .count = layer.count,
                       .trial = fresh[i],
                       .cudnn_us = cudnn.layer_us,
                       .cudnn_conv_us = cudnn.conv_us,
                       .floor_us = floor_us});
    results.back().stale = is_stale_on(fresh[i], catalog, device.info());
  }
  return results;
}

std::string why_nothing_runs(const Options& options, const DeviceInfo& device) {
  if (!options.config.empty()) {
    return fmt::format(
        "no candidate has {} within the other flags. `convtune variants SPEC` shows what applies.",
        options.config);
  }
  return fmt::format("no stored winner for {} with --cache {}. Run `convtune tune` on it first.", device.name,
                     options.cache);
}

}  // namespace

int bench_command(const Options& options) {
  const std::vector<Workload> workloads = read_sources(options.sources, options.reading);
  const Catalog catalog = checked_catalog_of(options);
  const auto device = open_tuning_device(options, catalog, true);
  const Database database = Database::open_for_reading(options.db);

  for (const Layer& layer : options.rebuild ? layers_of(workloads) : std::vector<Layer>()) {
    for (const Candidate& form :
         rebuilt(trials_to_show(layer, options, catalog, *device, database), catalog, device->info()))
      start_compiling(form, device->files(), device->pool(), CompilePool::Urgency::ahead);
  }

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
          const auto rows = bench_layer(layer, options, catalog, *device, database);
          if (rows.empty()) fail(layer, why_nothing_runs(options, device->info()));
          for (const std::string& name : untuned_kernels(layer, options, catalog, *device, database)) {
            if (!rows.empty() && !rows[0].trial.is_finalist()) break;  // its present form ran
            progress.warn(layer.name,
                          name + " is not tuned as its file is now. Run `convtune tune` with it first.");
          }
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
                          options.all || options.rebuild ? Rows::trials : Rows::winners));
  return failed ? 1 : 0;
}

}  // namespace convtune::cli
