#include "tuner/size_generic_forms.h"

#include <algorithm>

#include "tuner/finalists.h"

namespace convtune {

const Offer& SizeGenericForms::offer_of(const std::string& variant) {
  const auto [entry, is_new] = offers_.try_emplace(variant);
  if (is_new) {
    const auto found = std::ranges::find(selection_.variants, variant, &Variant::name);
    entry->second = collect_offers({{*found}, selection_.config}, target_)[0];
  }
  return entry->second;
}

std::vector<Candidate> SizeGenericForms::of_leaders(const std::vector<Trial>& trials, std::size_t most) {
  std::vector<Candidate> candidates;
  for (const Trial* leader : choose_finalists(trials, {})) {
    if (candidates.size() == most) break;
    if (std::ranges::count(candidates, leader->variant, &Candidate::variant) > 0) continue;
    const Offer& offer = offer_of(leader->variant);
    if (offer.list.configs.empty()) continue;
    const auto differing_values = [&](const Config& config) {
      return std::ranges::count_if(config,
                                   [&](const auto& item) { return !matches(leader->config, {item}); });
    };
    const Config& nearest = *std::ranges::min_element(offer.list.configs, {}, differing_values);
    candidates.push_back(make_candidate(*offer.variant, target_, nearest, files_));
  }
  return candidates;
}

}  // namespace convtune
