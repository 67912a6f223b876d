#include <fmt/core.h>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/stored_layers.h"
#include "db/export.h"
#include "db/upkeep.h"
#include "ops/spec.h"
#include "tuner/candidates/staleness.h"

namespace convtune::cli {
namespace {

// Upkeep of a mistyped path must not create a file.
Database open_existing(const std::string& path) {
  Database::open_for_reading(path);
  return Database::open_for_writing(path);
}

// The one layer of the source, on the one model that has trials of it.
TuningKey key_to_pin(const Database& database, const Options& options) {
  const std::vector<Workload> workloads = chosen_workloads(database, options);
  if (workloads.size() != 1 || workloads.front().layers.size() != 1) {
    throw InputError(
        "a pin is for one layer. Give its quoted spec, as `convtune query --format csv` prints it.");
  }
  const std::string spec = to_spec(workloads.front().layers.front().problem);
  std::vector<Gpu> gpus = chosen_gpus(database, options);
  std::erase_if(gpus, [&](const Gpu& gpu) { return !database.any_trial({spec, gpu, options.cache}); });
  if (gpus.empty()) {
    throw InputError(fmt::format("'{}' is not tuned with a {} cache in {}. Run `convtune tune` on it first.",
                                 spec, options.cache, options.db));
  }
  if (gpus.size() > 1) {
    throw InputError(fmt::format("'{}' is tuned on {}. Name one with --gpu.", spec, names_of(gpus)));
  }
  return {spec, gpus.front(), options.cache};
}

}  // namespace

int db_merge_command(const Options& options) {
  const std::vector<std::filesystem::path> sources(options.sources.begin(), options.sources.end());
  for (const auto& source : sources) Database::open_for_reading(source);  // refused before the target is made
  Database target = Database::open_for_writing(options.db);
  const int64_t added = merge(target, sources);
  finish_writing(target, options);
  fmt::print("Added {} trials to {}.\n", added, options.db);
  return 0;
}

int db_check_command(const Options& options) {
  const std::vector<std::string> damage = find_damage(options.db);
  for (const std::string& finding : damage) fmt::print("{}\n", printable(finding));
  if (damage.empty()) {
    fmt::print("{} is ok.\n", options.db);
    return 0;
  }
  print_stderr(
      "{} is damaged. `convtune db prune` removes damaged Plans and corrects the views; for anything "
      "else, restore a copy or tune into a new file.\n",
      options.db);
  return 1;
}

int db_prune_command(const Options& options) {
  const Catalog catalog(options.kernels);
  Database database = open_existing(options.db);
  const Pruned pruned =
      prune(database, [&](const Trial& trial) { return is_stale(trial, catalog).value_or(false); });
  finish_writing(database, options);
  fmt::print("Removed {} stale trials, {} replaced finalists, {} damaged finalists and {} unused Plans.\n",
             pruned.stale_trials, pruned.replaced_finalists, pruned.damaged_finalists, pruned.plans);
  return 0;
}

int db_export_command(const Options& options) {
  const Database database = Database::open_for_reading(options.db);
  const auto snapshot = database.snapshot();
  const std::vector<Workload> workloads = chosen_workloads(database, options);
  const StoredResults stored = stored_results(database, workloads, options, Rows::winners);
  if (name_excluded(database, stored, options) || name_missing(database, stored, options) != 0 ||
      stored.results.empty()) {
    print_stderr("{} is not written.\n", options.output);
    return 1;
  }
  std::vector<TuningKey> keys;
  keys.reserve(stored.results.size());
  for (const LayerResult& result : stored.results) keys.push_back(result.trial.key);
  export_winners(database, keys, workloads, restrictions_of(options), options.output,
                 options.losers.value_or(0));
  fmt::print("Exported {} winners to {}.\n", keys.size(), options.output);
  return 0;
}

int db_pin_command(const Options& options) {
  Database database = open_existing(options.db);
  const TuningKey key = key_to_pin(database, options);
  const std::vector<Trial> ranking = database.ranking(key, restrictions_of(options));
  if (ranking.empty()) {
    throw InputError(fmt::format(
        "no finalist of '{}' that may win matches, and only a finalist has a stored Plan. See them with "
        "`convtune query --all`, or make one with `convtune tune --retune` and the same "
        "--variant and --config.",
        key.spec));
  }
  database.set_pin(key, Pin{ranking.front().variant, ranking.front().config});
  finish_writing(database, options);
  fmt::print("Pinned {} for '{}'.\n", printable(trim(ranking[0].variant + " " + to_text(ranking[0].config))),
             key.spec);
  return 0;
}

int db_unpin_command(const Options& options) {
  Database database = open_existing(options.db);
  const TuningKey key = key_to_pin(database, options);
  const bool was_pinned = database.pin(key).has_value();
  if (was_pinned) database.set_pin(key, std::nullopt);
  finish_writing(database, options);
  fmt::print("'{}' {} pinned.\n", key.spec, was_pinned ? "is no longer" : "was not");
  return 0;
}

}  // namespace convtune::cli
