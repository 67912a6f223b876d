#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/options/stored_layers.h"
#include "reports/comparison.h"

namespace convtune::cli {
namespace {

// --gpu need not name the only model of a file: that is how two cards are compared.
std::vector<Gpu> candidates(const Database& database, const std::string& name) {
  const std::vector<Gpu> gpus = database.gpus();
  return gpus.size() == 1 ? gpus : gpus_named(gpus, name);
}

// Each model that both files hold, with itself; or else the one model of each.
std::vector<std::pair<Gpu, Gpu>> pairs_of_models(const Database& before, const Database& after,
                                                 const Options& options) {
  const std::vector<Gpu> old_gpus = candidates(before, options.gpu);
  const std::vector<Gpu> new_gpus = candidates(after, options.gpu);
  std::vector<std::pair<Gpu, Gpu>> pairs;
  for (const Gpu& gpu : old_gpus) {
    if (std::ranges::count(new_gpus, gpu) > 0) pairs.emplace_back(gpu, gpu);
  }
  if (pairs.empty() && old_gpus.size() == 1 && new_gpus.size() == 1)
    pairs.emplace_back(old_gpus[0], new_gpus[0]);
  if (pairs.empty() ||
      (gpus_named(old_gpus, options.gpu).empty() && gpus_named(new_gpus, options.gpu).empty())) {
    throw InputError(fmt::format(
        "cannot tell which models to compare: {} holds {}, and {} holds {}. Name one with --gpu, or "
        "make a file of one model with `convtune db export --gpu`.",
        options.sources[0], names_of(before.gpus()), options.sources[1], names_of(after.gpus())));
  }
  return pairs;
}

}  // namespace

int compare_command(const Options& options) {
  const Database before = Database::open_for_reading(options.sources.at(0));
  const Database after = Database::open_for_reading(options.sources.at(1));
  auto snapshots = std::pair(before.snapshot(), after.snapshot());
  const Format format = from_name<Format>(options.format).value();
  std::vector<LayerChange> changes;
  std::string tables;
  for (const auto& [old_gpu, new_gpu] : pairs_of_models(before, after, options)) {
    const std::vector<LayerChange> found = compare({before, old_gpu}, {after, new_gpu}, options.cache,
                                                   restrictions_of(options), options.threshold_percent / 100);
    tables += fmt::format("Old: {}. New: {}.\n{}", names_of({old_gpu}), names_of({new_gpu}),
                          render(found, Format::table, options.all));
    changes.insert(changes.end(), found.begin(), found.end());
  }
  const bool regressed = std::ranges::any_of(changes, &LayerChange::is_regression);
  if (!regressed &&
      std::ranges::none_of(changes, [](const LayerChange& layer) { return layer.ratio.has_value(); })) {
    throw InputError(fmt::format(
        "there is nothing to compare: no layer has a {}-cache winner by the same timer in both {} and {}. "
        "Tune the same layers into both, each on a GPU or each on the host device.",
        options.cache, options.sources[0], options.sources[1]));
  }
  snapshots = {};  // a writer must not wait on a pager
  fmt::print("{}", format == Format::table ? tables : render(changes, format, options.all));
  return regressed ? 1 : 0;
}

}  // namespace convtune::cli
