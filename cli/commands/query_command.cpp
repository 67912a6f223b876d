#include <fmt/core.h>

#include "cli/commands/commands.h"
#include "cli/options/stored_layers.h"
#include "tuner/candidates/staleness.h"

namespace convtune::cli {

int query_command(const Options& options) {
  const Database database = Database::open_for_reading(options.db);
  auto snapshot = database.snapshot();
  const Rows rows = options.all ? Rows::trials : Rows::winners;
  StoredResults stored = stored_results(database, chosen_workloads(database, options), options, rows);
  snapshot.reset();  // output can wait on a pager for hours, and a writer would wait with it
  const Catalog catalog(options.kernels);
  const Format format = from_name<Format>(options.format).value();
  if (options.all) {
    const Restrictions restrictions = restrictions_of(options);
    const TrialStream trials{
        .layers = stored.results,
        .for_each =
            [&](const LayerResult& layer, const VisitResult& visit) {
              for_each_stored_trial(database, layer, restrictions, visit);
            },
        .complete = [&](LayerResult& result) { result.stale = is_stale(result.trial, catalog); }};
    write_trials(trials, format, [](std::string_view text) { fmt::print("{}", text); });
  } else {
    for (LayerResult& result : stored.results) result.stale = is_stale(result.trial, catalog);
    fmt::print("{}", render(stored.results, format, rows));
  }
  return name_missing(database, stored, options);
}

}  // namespace convtune::cli
