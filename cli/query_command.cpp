#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/stored_layers.h"

namespace convtune::cli {

int query_command(const Options& options) {
  const Database database = Database::open_for_reading(options.db);
  auto snapshot = database.snapshot();
  const Rows rows = options.all ? Rows::trials : Rows::winners;
  StoredResults stored = stored_results(database, chosen_workloads(database, options), options, rows);
  snapshot.reset();  // output can wait on a pager for hours, and a writer would wait with it
  mark_stale(stored.results, Catalog(options.kernels));
  fmt::print("{}", render(stored.results, from_name<Format>(options.format).value(), rows));
  return name_missing(database, stored, options);
}

}  // namespace convtune::cli
