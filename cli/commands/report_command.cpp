
#include "base/print_stderr.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/stored_layers.h"
#include "reports/html_report.h"
#include "tuner/candidates/staleness.h"

namespace convtune::cli {

int report_command(const Options& options) {
  const Database database = Database::open_for_reading(options.db);
  const auto snapshot = database.snapshot();
  const StoredResults stored =
      stored_results(database, chosen_workloads(database, options), options, Rows::winners);
  std::vector<LayerResult> layers = stored.results;
  const Catalog catalog(options.kernels);
  for (LayerResult& layer : layers) layer.stale = is_stale(layer.trial, catalog);
  layers.insert(layers.end(), stored.missing.begin(), stored.missing.end());
  write_output(options.output, html_report(database, layers));
  print_stderr("Wrote {}: {} layers.\n", options.output, layers.size());
  return name_missing(database, stored, options);
}

}  // namespace convtune::cli
