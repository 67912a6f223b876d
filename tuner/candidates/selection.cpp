#include "tuner/candidates/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ops/spec.h"
#include "tuner/candidates/kept_lists.h"
#include "tuner/prediction/cost_model.h"
#include "variants/registry.h"

namespace convtune {
namespace {

void accept_list(SearchSpace& space, ConfigList list, const Config& wanted) {
  space.reason = list.configs.empty() ? "no config fits this layer" : "no config has " + to_text(wanted);
  list.keep_matching(wanted);
  if (!list.configs.empty()) space.reason.clear();
  space.list = std::move(list);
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

std::vector<SearchSpace> search_spaces(const Selection& selection, Target target) {
  // Forms for aligned rows are offered only to those who name them.
  const RowMultiples named = row_multiples_in(selection.config);
  const bool is_aligned = target.sizing == Sizing::generic && named != RowMultiples() &&
                          named.divide(own_row_multiples(target.problem)) &&
                          (!named.any_rest || is_strided_data_gradient(target.problem));
  if (is_aligned) target.rows = named;

  std::vector<SearchSpace> spaces;
  for (const Variant* variant : selection.variants) {
    SearchSpace& space = spaces.emplace_back(SearchSpace{variant});
    if (const Support support = variant->supports(target); !support) {
      space.reason = support.reason();
      continue;
    }
    ConfigList list = selection.kept_lists != nullptr ? selection.kept_lists->of(*variant, target)
                                                      : variant->configs(target, nullptr);
    if (is_aligned) {
      for (Config& config : list.configs) config = with_row_multiples(std::move(config), named);
    }
    space.needs_device = list.configs.empty();
    accept_list(space, std::move(list), selection.config);
    if (target.sizing == Sizing::fixed && (space.needs_device || !space.list.configs.empty()))
      space.prediction = CostModel::shipped().predict(variant->name(), target, space.list);
  }
  return spaces;
}

void complete_spaces(std::vector<SearchSpace>& spaces, const Selection& selection,
                     const std::function<ConfigList(const Variant&)>& list_configs) {
  for (SearchSpace& space : spaces) {
    if (!std::exchange(space.needs_device, false)) continue;
    try {
      accept_list(space, list_configs(*space.variant), selection.config);
    } catch (const BuildError& error) {
      space.reason = error.what();
      space.failed = true;
    }
  }
}

void require_candidates(const std::vector<SearchSpace>& spaces, const Problem& problem) {
  if (std::ranges::any_of(spaces, [](const SearchSpace& space) { return !space.list.configs.empty(); }))
    return;
  std::vector<std::string> reasons;
  reasons.reserve(spaces.size());
  for (const SearchSpace& space : spaces)
    reasons.push_back(fmt::format("{}: {}", space.variant->name(), space.reason));
  const bool is_narrowed = spaces.size() < all_variants().size();
  throw NoCandidate(
      fmt::format("no candidate for '{}' ({}). {}.", to_spec(problem), join(reasons, "; "),
                  is_narrowed ? "Widen --variant or --config" : "Change the layer, or any --config"));
}

std::vector<std::pair<const Variant*, Config>> in_turns(const std::vector<SearchSpace>& spaces,
                                                        std::optional<int64_t> limit) {
  std::vector<std::pair<const Variant*, Config>> candidates;
  for (std::size_t turn = 0;; ++turn) {
    const std::size_t before = candidates.size();
    for (const SearchSpace& space : spaces) {
      if (std::ssize(candidates) == limit) return candidates;
      if (turn < space.list.configs.size()) candidates.emplace_back(space.variant, space.list.configs[turn]);
    }
    if (candidates.size() == before) return candidates;
  }
}

}  // namespace convtune
