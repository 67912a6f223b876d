#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cli/commands/commands.h"
#include "cli/options/tuner_options.h"
#include "device/common/known_cards.h"
#include "ops/spec.h"
#include "reports/fields.h"
#include "tuner/prediction/cost_model.h"
#include "tuner/prediction/features.h"

namespace convtune::cli {
namespace {

struct ListedLayer {
  Target target;
  std::vector<SearchSpace> spaces;
};

ListedLayer on_present_device(const Problem& problem, const Selection& selection, const Options& options) {
  std::unique_ptr<TuningDevice> device;
  try {
    device = open_tuning_device(options, selection.catalog, false);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} --gpu NAME predicts for a card that is absent.", error.what()));
  }
  const Target target{problem, device->info()};
  return {target, device->completed(search_spaces(selection, target), selection, problem)};
}

ListedLayer on_absent_card(const Target& target, const Selection& selection) {
  ListedLayer layer{target, search_spaces(selection, target)};
  for (SearchSpace& space : layer.spaces) {
    if (space.needs_device) space.reason = "lists its configs only on a GPU that is present";
  }
  return layer;
}

// Null if no variant that has configs has a prediction, or only the reference among others.
const SearchSpace* predicted_choice(const std::vector<SearchSpace>& spaces) {
  const auto time_us = [](const SearchSpace& space) {
    return space.list.configs.empty() ? INFINITY : space.prediction.best_us.value_or(INFINITY);
  };
  const SearchSpace& least = *std::ranges::min_element(spaces, {}, time_us);
  const auto is_unknown = [](const SearchSpace& space) {
    return !space.list.configs.empty() && !space.prediction.best_us;
  };
  if (least.variant->name() == "naive" && std::ranges::any_of(spaces, is_unknown)) return nullptr;
  return std::isfinite(time_us(least)) ? &least : nullptr;
}

// Further digits would promise too much.
Field in_hundredths(std::optional<double> time_us) {
  return time_us ? Field(std::round(*time_us * 100) / 100) : Field();
}

Field estimate_of(const SearchSpace& space, std::size_t config) {
  return space.list.estimates_us.empty() ? Field() : Field(space.list.estimates_us[config]);
}

void print_variants(const ListedLayer& layer, const std::string& format) {
  Listing listing({"variant", "configs", "predicted_us", "reason", "first_config", "estimate_us", "chosen",
                   "features", "summary"},
                  {"first_config", "estimate_us", "chosen", "features", "summary"});
  const Config features = features_of(layer.target);
  const SearchSpace* choice = predicted_choice(layer.spaces);
  for (const SearchSpace& space : layer.spaces) {
    const auto& configs = space.list.configs;
    listing.add_row({space.variant->name(), std::ssize(configs), in_hundredths(space.prediction.best_us),
                     configs.empty() ? Field(space.reason) : Field(),
                     configs.empty() ? Field() : Field(configs[0]), estimate_of(space, 0), &space == choice,
                     features, space.variant->summary()});
  }
  listing.print(format);
  const DeviceInfo& device = layer.target.device;
  if (format != "table" || choice == nullptr || device.is_host()) return;
  fmt::print("\nPredicted for the {}: {} {}, and {:.1f} us once tuned.{}\n", device.name,
             choice->variant->name(), to_text(choice->list.configs[0]), *choice->prediction.best_us,
             CostModel::shipped().knows(device) ? "" : " The cost model has seen no card of its kind.");
}

void print_configs(const ListedLayer& layer, const std::string& format) {
  Listing listing({"variant", "config", "estimate_us", "predicted_us"});
  for (const SearchSpace& space : layer.spaces) {
    const auto& [best_us, ratios, is_calibrated] = space.prediction;
    for (std::size_t i = 0; i < space.list.configs.size(); ++i) {
      listing.add_row({space.variant->name(), space.list.configs[i], estimate_of(space, i),
                       best_us && !ratios.empty() ? in_hundredths(*best_us * ratios[i]) : Field()});
    }
  }
  listing.print(format);
}

}  // namespace

int variants_command(const Options& options) {
  const Selection selection = selection_of(options);
  if (options.sources.empty()) {
    if (options.all || !options.gpu.empty()) throw InputError("--all and --gpu need a SPEC.");
    Listing listing({"variant", "summary"});
    for (const Variant* variant : selection.variants) listing.add_row({variant->name(), variant->summary()});
    listing.print(options.format);
    return 0;
  }

  const Problem problem = parse_spec(options.sources[0]);
  const ListedLayer layer = options.gpu.empty()
                                ? on_present_device(problem, selection, options)
                                : on_absent_card({problem, known_card(options.gpu)}, selection);
  options.all ? print_configs(layer, options.format) : print_variants(layer, options.format);
  return 0;
}

}  // namespace convtune::cli
