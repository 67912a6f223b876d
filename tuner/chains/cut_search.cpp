#include "tuner/chains/cut_search.h"

#include <algorithm>
#include <utility>

namespace convtune {
namespace {

// A fusion gets the benefit of the doubt, since a search finds more than the first estimate's config gives.
constexpr double optimism = 0.8;
// Sums of times taken apart only order the cuts: back to back, parts overlap and find their inputs in L2.
constexpr std::size_t most_cuts = 3;

auto find_offer(auto& offers, StageRange stages) {
  return std::ranges::find(offers, stages, [](const PartOffer& offer) { return offer.choice.stages; });
}

}  // namespace

CutSearch::CutSearch(int stages, std::vector<PartOffer> estimates)
    : stages_(stages), untried_(std::move(estimates)) {}

void CutSearch::report(const PartOffer& measured) { measured_.push_back(measured); }

std::vector<StageRange> CutSearch::next_fusions() {
  // The estimates of one chain err alike.
  double estimated_us = 0, measured_us = 0;
  for (const PartOffer& estimate : tried_) {
    const auto measured = find_offer(measured_, estimate.choice.stages);
    if (measured != measured_.end()) estimated_us += estimate.time_us, measured_us += measured->time_us;
  }
  const double factor = optimism * (estimated_us > 0 ? measured_us / estimated_us : 1);
  std::vector<PartOffer> offers = measured_;
  for (const PartOffer& estimate : untried_) offers.push_back({estimate.choice, factor * estimate.time_us});

  const std::vector<Cut> cuts = cuts_by_time(offers, stages_);
  std::vector<StageRange> fusions;
  for (const PartChoice& part : cuts.empty() ? Cut() : cuts.front()) {
    const auto estimate = find_offer(untried_, part.stages);
    if (estimate == untried_.end()) continue;
    fusions.push_back(part.stages);
    tried_.push_back(*estimate);
    untried_.erase(estimate);
  }
  return fusions;
}

std::vector<Config> CutSearch::cuts_for(std::string_view variant) const {
  std::vector<Config> configs;
  for (const Cut& cut : cuts_by_time(measured_, stages_)) {
    if (configs.size() < most_cuts && variant_for(cut) == variant) configs.push_back(config_of(cut));
  }
  return configs;
}

}  // namespace convtune
