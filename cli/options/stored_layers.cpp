#include "cli/options/stored_layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "db/results/retirement.h"
#include "formats/sources.h"
#include "ops/spec.h"

namespace convtune::cli {
namespace {

std::vector<Workload> stored_workloads(const Database& database) {
  std::vector<Workload> workloads = database.workloads();
  std::erase_if(workloads, is_bare_spec);
  std::set<std::string> listed;
  for (const Workload& workload : workloads) {
    for (const Layer& layer : workload.layers) listed.insert(to_spec(layer.problem));
  }
  Workload& rest = workloads.emplace_back();
  for (const TuningKey& key : database.keys()) {
    if (!listed.insert(key.spec).second) continue;
    rest.layers.push_back({database.layer_name(key.spec), 1, parse_spec(key.spec)});
  }
  return workloads;
}

template <class Given, class Value, class Parse>
bool is_among(const Value& value, const std::vector<Given>& given, Parse parse) {
  return given.empty() || std::ranges::count(given, value, parse) > 0;
}

bool is_named(const std::string& name, const std::string& glob) {
  return glob.empty() || name == glob || matches_glob(glob, name);
}

// With sources, these flags have already shaped the layers.
bool passes_stored_filters(const Layer& layer, const Options& options) {
  return is_among(layer.problem.arithmetic, options.reading.dtypes, parse_dtype) &&
         is_among(layer.problem.input().layout, options.reading.layouts, parse_layout) &&
         is_among(layer.problem.n, options.reading.batches, std::identity{});
}

void name_retired(const Database& database, const StoredResults& stored, const Options& options) {
  std::map<std::string, int> counts;
  for (const LayerResult& result : stored.results) {
    if (result.passed_over && is_retired(*result.passed_over)) ++counts[why_passed_over(result)];
  }
  for (const LayerResult& layer : stored.missing) {
    for (const Gpu& gpu : options.sources.empty() ? chosen_gpus(database, options) : std::vector<Gpu>()) {
      const auto barred =
          database.passed_over({layer.trial.key.spec, gpu, options.cache}, restrictions_of(options));
      if (!barred.empty() && is_retired(barred.front()))
        ++counts[barred.front().variant + " " + why_unsound(barred.front())];
    }
  }
  for (const auto& [why, count] : counts) print_stderr("For {} of the layers, {}.\n", count, printable(why));
  if (!counts.empty()) print_stderr("`convtune tune` replaces retired Plans.\n");
}

std::string why_missing(const Database& database, const std::string& spec, const std::vector<Gpu>& gpus,
                        const Options& options) {
  const std::string other_cache = options.cache == "cold" ? "hot" : "cold";
  for (const Gpu& gpu : gpus) {
    const TuningKey key{spec, gpu, options.cache};
    if (const auto barred = database.passed_over(key, restrictions_of(options)); !barred.empty()) {
      return printable(fmt::format(
          "has no Plan that may run: {} {}. {}", barred[0].variant, why_unsound(barred[0]),
          is_retired(barred[0]) ? "`convtune tune` replaces it." : "`convtune query --all` shows its time."));
    }
    if (!database.ranking(key).empty())
      return "has no result within these restrictions. Loosen them, or pass them to `convtune tune`.";
    if (database.any_trial(key))
      return "has trials but no winner. See them with `convtune query --all`, and finish with `convtune "
             "tune`.";
    if (!database.ranking({spec, gpu, other_cache}).empty()) {
      return fmt::format("is not tuned with a {} cache. Pass --cache {}, or run `convtune tune` on it.",
                         options.cache, other_cache);
    }
  }
  return "is not tuned. Run `convtune tune` on it.";
}

std::optional<LayerResult> result_of(const Database& database, const Layer& layer, const TuningKey& key,
                                     const Restrictions& restrictions, Rows rows) {
  if (rows == Rows::winners) return stored_result(database, layer.name, layer.count, key, restrictions);
  const std::optional<Trial> any = database.any_trial(key, restrictions);
  if (!any) return std::nullopt;
  return stored_result(database, layer.name, layer.count, key, {})
      .value_or(LayerResult{.name = layer.name, .count = layer.count, .trial = *any});
}

}  // namespace

std::vector<Gpu> gpus_named(const std::vector<Gpu>& gpus, const std::string& name) {
  std::vector<Gpu> exact;
  std::vector<Gpu> partial;
  for (const Gpu& gpu : gpus) {
    if (lowercase(gpu.name) == lowercase(name)) exact.push_back(gpu);
    if (lowercase(gpu.name).find(lowercase(name)) != std::string::npos) partial.push_back(gpu);
  }
  return exact.empty() ? partial : exact;
}

std::string names_of(const std::vector<Gpu>& gpus) {
  std::vector<std::string> names;
  names.reserve(gpus.size());
  for (const Gpu& gpu : gpus) names.push_back("'" + printable(gpu.name) + "'");
  return names.empty() ? "none" : join(names, ", ");
}

std::vector<Gpu> chosen_gpus(const Database& database, const Options& options) {
  if (options.gpu.empty()) return database.gpus();
  std::vector<Gpu> gpus = gpus_named(database.gpus(), options.gpu);
  if (gpus.empty() || gpus.front().name != gpus.back().name) {
    throw InputError(fmt::format("--gpu '{}' matches {} of the models in {}. Name one of them: {}.",
                                 options.gpu, gpus.empty() ? "none" : "several", options.db,
                                 names_of(database.gpus())));
  }
  return gpus;
}

std::vector<Workload> chosen_workloads(const Database& database, const Options& options) {
  const std::optional<Op> op = options.reading.chosen_op();
  const bool stored = options.sources.empty();
  std::vector<Workload> workloads =
      stored ? stored_workloads(database) : read_sources(options.sources, options.reading);
  std::erase_if(workloads,
                [&](const Workload& workload) { return !is_named(workload.name, options.workload); });
  for (Workload& workload : workloads) {
    if (is_bare_spec(workload)) workload.name.clear();
    std::erase_if(workload.layers, [&](const Layer& layer) {
      return (op && written_op(layer.problem) != op) || !is_named(layer.name, options.name) ||
             (stored && !passes_stored_filters(layer, options));
    });
  }
  return workloads;
}

StoredResults stored_results(const Database& database, const std::vector<Workload>& workloads,
                             const Options& options, Rows rows) {
  const Restrictions restrictions = restrictions_of(options);
  const std::vector<Gpu> gpus = chosen_gpus(database, options);
  StoredResults stored;
  std::set<std::string> listed;
  for (const Workload& workload : workloads) {
    for (const Layer& layer : workload.layers) {
      const std::string spec = to_spec(layer.problem);
      if (rows == Rows::trials && !listed.insert(spec).second) continue;
      const std::size_t count_before = stored.results.size();
      for (const Gpu& gpu : gpus) {
        if (auto result = result_of(database, layer, {spec, gpu, options.cache}, restrictions, rows))
          stored.results.emplace_back(std::move(*result)).workload = workload.name;
      }
      if (stored.results.size() > count_before) continue;
      const TuningKey key{spec, gpus.empty() ? Gpu{} : gpus.front(), options.cache};
      stored.missing.push_back(
          {.name = layer.name, .count = layer.count, .trial = {.key = key}, .workload = workload.name});
    }
  }
  return stored;
}

int name_missing(const Database& database, const StoredResults& stored, const Options& options) {
  name_retired(database, stored, options);
  if (options.sources.empty() || stored.missing.empty()) {
    if (stored.results.empty()) {
      print_stderr("{} has no {}-cache result that matches. Check the filters, or run `convtune tune`.\n",
                   options.db, options.cache);
    } else if (!stored.missing.empty()) {
      print_stderr(
          "Stored layers with no matching result, and so in no total: {}. Give their source to see why.\n",
          stored.missing.size());
    }
    return 0;
  }
  const std::vector<Gpu> gpus = chosen_gpus(database, options);
  for (const LayerResult& layer : stored.missing) {
    const std::string& spec = layer.trial.key.spec;
    print_stderr("{} ({}) {}\n", printable(layer.name), spec, why_missing(database, spec, gpus, options));
  }
  return 1;
}

bool name_excluded(const Database& database, const StoredResults& stored, const Options& options) {
  if (!options.sources.empty()) return false;
  const std::vector<Gpu> gpus = chosen_gpus(database, options);
  bool any = false;
  for (const LayerResult& layer : stored.missing) {
    const std::string& spec = layer.trial.key.spec;
    const auto is_tuned = [&](const Gpu& gpu) {
      return !database.finalists({spec, gpu, options.cache}).empty();
    };
    if (std::ranges::none_of(gpus, is_tuned)) continue;
    print_stderr("{} ({}) {}\n", printable(layer.name), spec, why_missing(database, spec, gpus, options));
    any = true;
  }
  return any;
}

}  // namespace convtune::cli
