#include "cli/commands/commands.h"
#include "cli/options/tuner_options.h"
#include "ops/spec.h"
#include "reports/fields.h"

namespace convtune::cli {

int variants_command(const Options& options) {
  const Selection selection = selection_of(options);
  if (options.sources.empty()) {
    Listing listing({"variant", "summary"});
    for (const Variant* variant : selection.variants) listing.add_row({variant->name(), variant->summary()});
    listing.print(options.format);
    return 0;
  }

  const Problem problem = parse_spec(options.sources[0]);
  const auto device = open_tuning_device(options, selection.catalog, false);
  const auto spaces =
      device->completed(search_spaces(selection, {problem, device->info()}), selection, problem);

  Listing listing({"variant", "configs", "reason", "first_config", "estimate_us", "summary"},
                  {"first_config", "estimate_us", "summary"});
  for (const SearchSpace& space : spaces) {
    const auto& configs = space.list.configs;
    const auto& estimates = space.list.estimates_us;
    listing.add_row({space.variant->name(), std::ssize(configs),
                     configs.empty() ? Field(space.reason) : Field(),
                     configs.empty() ? Field() : Field(configs[0]),
                     estimates.empty() ? Field() : Field(estimates[0]), space.variant->summary()});
  }
  listing.print(options.format);
  return 0;
}

}  // namespace convtune::cli
