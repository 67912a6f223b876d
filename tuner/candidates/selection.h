#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "tuner/prediction/prediction.h"
#include "variants/user/catalog.h"

namespace convtune {

class KeptLists;

// The candidates that the user has narrowed a command to.
struct Selection {
  std::vector<const Variant*> variants;
  Config config;  // only configs that have these values
  std::optional<int64_t> max_candidates;
  Catalog catalog;  // that the variants are from
  KeptLists* kept_lists = nullptr;
};

// All if the glob is empty. Throws InputError if none matches.
std::vector<const Variant*> variants_matching(const Catalog& catalog, const std::string& glob);

// What one variant offers for a layer.
struct SearchSpace {
  const Variant* variant = nullptr;
  ConfigList list;
  std::string reason;         // why the list is empty
  bool failed = false;        // its library gave an error when asked for configs
  bool needs_device = false;  // it is supported, but only an open device can list its configs
  Prediction prediction;      // none for a size-generic target
};

// Each list is in the cost model's order.
std::vector<SearchSpace> search_spaces(const Selection& selection, Target target);

// Fills the lists that need a device, through `list_configs`.
void complete_spaces(std::vector<SearchSpace>& spaces, const Selection& selection,
                     const std::function<ConfigList(const Variant&)>& list_configs);

class NoCandidate : public InputError {
 public:
  using InputError::InputError;
};

// Throws NoCandidate, with each variant's reason, if no offer has a config.
void require_candidates(const std::vector<SearchSpace>& spaces, const Problem& problem);

// Every variant's first config, then every second, and so on, up to the limit.
std::vector<std::pair<const Variant*, Config>> in_turns(const std::vector<SearchSpace>& spaces,
                                                        std::optional<int64_t> limit);

}  // namespace convtune
