#include "variants/chain/cut/estimates.h"

#include <optional>

#include "variants/chain/cut/moments_pass.h"
#include "variants/registry.h"

namespace convtune::chain {
namespace {

void add_offer(const Target& chain, StageRange stages, std::vector<PartOffer>& offers) {
  const Target part{part_of(chain.problem, stages), chain.device};
  std::optional<PartOffer> best;
  for (const auto& variant : all_variants()) {
    if (fuses(*variant) != part.problem.is_chain() || !variant->supports(part)) continue;
    const ConfigList list = variant->configs(part, nullptr);
    if (!list.estimates_us.empty() && (!best || list.estimates_us[0] < best->time_us))
      best = {{stages, variant->name(), list.configs[0]}, list.estimates_us[0]};
  }
  if (best) offers.push_back({best->choice, best->time_us + moments_pass_us(chain, stages)});
}

}  // namespace

bool fuses(const Variant& variant) {
  const std::string name = variant.name();
  return name.starts_with("chain.") && name != apart_variant && name != cut_variant;
}

std::vector<PartOffer> estimated_stages(const Target& chain) {
  std::vector<PartOffer> offers;
  for (int stage = 1; stage <= std::ssize(chain.problem.stages); ++stage)
    add_offer(chain, {stage, stage}, offers);
  return offers;
}

std::vector<PartOffer> estimated_fusions(const Target& chain) {
  std::vector<PartOffer> offers;
  for (int last = 2; last <= std::ssize(chain.problem.stages); ++last) {
    for (int first = 1; first < last; ++first) add_offer(chain, {first, last}, offers);
  }
  return offers;
}

}  // namespace convtune::chain
