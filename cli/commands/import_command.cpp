#include <fmt/core.h>

#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "formats/csv/workload_file.h"
#include "formats/sources.h"

namespace convtune::cli {

int import_command(const Options& options) {
  Imported merged;
  for (const Workload& workload : read_sources(options.sources, options.reading)) {
    for (const Layer& layer : workload.layers) merged.merge(layer);
  }
  const std::string text = to_workload_csv(merged.layers());
  options.output.empty() ? fmt::print("{}", text) : write_output(options.output, text);
  return 0;
}

}  // namespace convtune::cli
