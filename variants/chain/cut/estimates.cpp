#include "variants/chain/cut/estimates.h"

#include <future>
#include <optional>

#include "variants/chain/cut/moments_pass.h"
#include "variants/registry.h"

namespace convtune::chain {
namespace {

std::optional<PartOffer> best_offer(const Target& chain, StageRange stages) {
  const Target part{part_of(chain.problem, stages), chain.device};
  std::optional<PartOffer> best;
  for (const auto& variant : all_variants()) {
    if (fuses(*variant) != part.problem.is_chain() || !variant->supports(part)) continue;
    const ConfigList list = variant->configs(part, nullptr);
    if (!list.estimates_us.empty() && (!best || list.estimates_us[0] < best->time_us))
      best = {{stages, variant->name(), list.configs[0]}, list.estimates_us[0]};
  }
  if (best) best->time_us += moments_pass_us(chain, stages);
  return best;
}

// Side by side, since those of a long chain take seconds.
std::vector<PartOffer> best_offers(const Target& chain, const std::vector<StageRange>& parts) {
  std::vector<std::future<std::optional<PartOffer>>> pending;
  pending.reserve(parts.size());
  for (const StageRange stages : parts)
    pending.push_back(std::async(std::launch::async, best_offer, chain, stages));
  std::vector<PartOffer> offers;
  for (auto& each : pending) {
    if (std::optional<PartOffer> offer = each.get()) offers.push_back(std::move(*offer));
  }
  return offers;
}

}  // namespace

bool fuses(const Variant& variant) {
  const std::string name = variant.name();
  return name.starts_with("chain.") && name != apart_variant && name != cut_variant;
}

std::vector<PartOffer> estimated_stages(const Target& chain) {
  std::vector<StageRange> parts;
  for (int stage = 1; stage <= std::ssize(chain.problem.stages); ++stage) parts.push_back({stage, stage});
  return best_offers(chain, parts);
}

std::vector<PartOffer> estimated_fusions(const Target& chain) {
  std::vector<StageRange> parts;
  for (int last = 2; last <= std::ssize(chain.problem.stages); ++last) {
    for (int first = 1; first < last; ++first) parts.push_back({first, last});
  }
  return best_offers(chain, parts);
}

}  // namespace convtune::chain
