#include "tuner/candidates/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/spec.h"

namespace convtune {
namespace {

void accept_list(Offer& offer, ConfigList list, const Config& wanted) {
  offer.reason = list.configs.empty() ? "no config fits this layer" : "no config has " + to_text(wanted);
  const auto unwanted = [&](const Config& config) { return !matches(config, wanted); };
  const auto essential_end =
      list.configs.begin() + std::min<int64_t>(list.essential, std::ssize(list.configs));
  list.essential =
      std::max<int>(1, list.essential - std::count_if(list.configs.begin(), essential_end, unwanted));
  std::erase_if(list.configs, unwanted);
  if (!list.configs.empty()) offer.reason.clear();
  offer.list = std::move(list);
}

}  // namespace

std::vector<const Variant*> variants_matching(const Catalog& catalog, const std::string& glob) {
  std::vector<const Variant*> variants;
  for (const Variant* variant : catalog.variants()) {
    if (glob.empty() || matches_glob(glob, variant->name())) variants.push_back(variant);
  }
  if (!variants.empty()) return variants;
  throw InputError(fmt::format("no variant matches '{}'. {}", glob,
                               is_user_variant(glob)
                                   ? "A file NAME.cu is the variant user.NAME, once --kernel names it."
                                   : "`convtune variants` lists them."));
}

std::vector<Offer> collect_offers(const Selection& selection, Target target) {
  // Forms for aligned rows are offered only to those who name them.
  const RowMultiples named = row_multiples_in(selection.config);
  const bool is_aligned = target.sizing == Sizing::generic && named != RowMultiples() &&
                          named.divide(own_row_multiples(target.problem));
  if (is_aligned) target.rows = named;

  std::vector<Offer> offers;
  for (const Variant* variant : selection.variants) {
    Offer& offer = offers.emplace_back(Offer{variant});
    if (const Support support = variant->supports(target); !support) {
      offer.reason = support.reason();
      continue;
    }
    ConfigList list = variant->configs(target, nullptr);
    if (is_aligned) {
      for (Config& config : list.configs) config = with_row_multiples(std::move(config), named);
    }
    offer.needs_device = list.configs.empty();
    accept_list(offer, std::move(list), selection.config);
  }
  return offers;
}

void complete_offers(std::vector<Offer>& offers, const Selection& selection,
                     const std::function<ConfigList(const Variant&)>& list_configs) {
  for (Offer& offer : offers) {
    if (!std::exchange(offer.needs_device, false)) continue;
    try {
      accept_list(offer, list_configs(*offer.variant), selection.config);
    } catch (const BuildError& error) {
      offer.reason = error.what();
      offer.failed = true;
    }
  }
}

void require_candidates(const std::vector<Offer>& offers, const Problem& problem) {
  if (std::ranges::any_of(offers, [](const Offer& offer) { return !offer.list.configs.empty(); })) return;
  std::vector<std::string> reasons;
  reasons.reserve(offers.size());
  for (const Offer& offer : offers)
    reasons.push_back(fmt::format("{}: {}", offer.variant->name(), offer.reason));
  throw NoCandidate(fmt::format("no candidate for '{}' ({}). Widen --variant or --config.", to_spec(problem),
                                join(reasons, "; ")));
}

std::vector<std::pair<const Variant*, Config>> in_turns(const std::vector<Offer>& offers,
                                                        std::optional<int64_t> limit) {
  std::vector<std::pair<const Variant*, Config>> candidates;
  for (std::size_t turn = 0;; ++turn) {
    const std::size_t before = candidates.size();
    for (const Offer& offer : offers) {
      if (std::ssize(candidates) == limit) return candidates;
      if (turn < offer.list.configs.size()) candidates.emplace_back(offer.variant, offer.list.configs[turn]);
    }
    if (candidates.size() == before) return candidates;
  }
}

}  // namespace convtune
