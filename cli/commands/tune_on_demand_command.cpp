// Serves convtune.enable(), which meets its layers one by one. A `tune` for each would take longer to open
// the device and start the compilers than to search.
//
// Each line of standard input holds the specs to tune, a tab, and those that may come next. Semicolons part
// them. An empty line is the last. The answer to each, and the sign that the first can be sent, is "ready".
#include <fmt/core.h>

#include <cstdio>
#include <iostream>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/tuner_options.h"
#include "ops/spec.h"
#include "tuner/first_round.h"
#include "tuner/sweep.h"

namespace convtune::cli {
namespace {

std::vector<Layer> layers_in(std::string_view specs) {
  std::vector<Layer> layers;
  for (const std::string_view spec : split(specs, ';')) {
    if (!spec.empty()) layers.push_back({std::string(spec), 1, parse_spec(spec)});
  }
  return layers;
}

}  // namespace

int tune_on_demand_command(const Options& options) {
  const TuneOptions tuning{.selection = selection_of(options), .restrictions = restrictions_of(options)};
  const auto device = open_tuning_device(options, tuning.selection.catalog, true);
  // Only a check. Between requests the database is left to the writers of other machines.
  Database::open_for_writing(options.db);
  Anticipation anticipation(tuning, *device);
  for (std::string request;;) {
    fmt::print("ready\n");
    std::fflush(stdout);
    if (!std::getline(std::cin, request) || request.empty()) return 0;
    const std::vector<std::string_view> parts = split(request, '\t');
    const std::vector<Layer> layers = layers_in(parts.at(0));
    anticipation.expect(layers, layers_in(parts.at(1)));
    sweep(layers, {device.get()}, options.db, anticipation.options());
  }
}

}  // namespace convtune::cli
