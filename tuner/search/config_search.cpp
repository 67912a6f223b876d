#include "tuner/search/config_search.h"

#include <cmath>
#include <random>
#include <utility>

#include "base/least.h"

namespace convtune {
namespace {

// The variant that goes on to win is seldom more than 10% behind after the opening.
constexpr double hopeless_slowdown = 1.5;
// A variant 9% behind gets half the leader's share of the refinement.
constexpr double share_exponent = 8;
constexpr double tie_breaking_noise = 0.004;

std::vector<std::size_t> spread_over(std::size_t size, std::size_t essential, std::size_t wanted) {
  const std::size_t leading = 2 * size <= 3 * wanted ? size : std::min(size, essential);
  std::vector<std::size_t> opening;
  // Neighbours in the order tend to be alike, and so to share the estimate's errors.
  for (std::size_t i = 0; i < size && opening.size() < std::max(leading, wanted);
       i = i + 1 < leading ? i + 1 : 2 * i + 1) {
    opening.push_back(i);
  }
  return opening;
}

}  // namespace

std::vector<std::size_t> opening_of(const ConfigList& list, const Effort& effort) {
  return spread_over(list.configs.size(), list.essential, effort.opening);
}

ConfigSearch::ConfigSearch(const std::vector<const ConfigList*>& lists, const Effort& effort,
                           std::uint64_t seed)
    : effort_(effort) {
  for (const ConfigList* list : lists) {
    const auto opening = opening_of(*list, effort);
    variants_.push_back({TimeModel(list->configs),
                         {opening.begin(), opening.end()},
                         std::vector<bool>(list->configs.size()),
                         list->essential > 1});
    std::mt19937_64 random(seed);
    for (std::size_t i = 0; i < list->configs.size(); ++i)
      variants_.back().tie_breakers.push_back(tie_breaking_noise * static_cast<double>(random() >> 11) *
                                              0x1p-53);
  }
}

ConfigSearch::Pick ConfigSearch::take(std::size_t list, std::size_t config) {
  VariantSearch& variant = variants_[list];
  if (std::erase(variant.opening, config) == 0) {
    ++variant.refined;
    if (!variant.is_baseline || variant.refined > effort_.baseline_walk) ++refined_;
  }
  variant.tried[config] = true;
  variant.model.mark_tried(config);
  variant.unseen.push_back(config);
  ++variant.picked;
  ++picked_;
  return {list, config};
}

void ConfigSearch::remember(const Pick& pick, std::optional<double> time_us, Standing standing) {
  if (!variants_[pick.list].tried[pick.config]) report(take(pick.list, pick.config), time_us, standing);
}

void ConfigSearch::rule_out(const Pick& pick) {
  const int in_all = refined_, in_variant = variants_[pick.list].refined;
  remember(pick, std::nullopt);
  refined_ = in_all;
  variants_[pick.list].refined = in_variant;
}

void ConfigSearch::suggest(const Pick& pick) {
  VariantSearch& variant = variants_[pick.list];
  if (variant.tried[pick.config] || std::ranges::count(variant.opening, pick.config) > 0) return;
  variant.opening.insert(variant.opening.begin() + (variant.opening.empty() ? 0 : 1), pick.config);
}

void ConfigSearch::set_rival(double time_us) { keep_least(best_us_, time_us); }

void ConfigSearch::confine(std::size_t list, const std::vector<std::size_t>& configs) {
  VariantSearch& variant = variants_[list];
  std::vector<std::size_t> left;
  std::ranges::copy_if(configs, std::back_inserter(left), [&](std::size_t i) { return !variant.tried[i]; });
  variant.tried.assign(variant.tried.size(), true);
  for (const std::size_t i : left) variant.tried[i] = false;
  variant.opening.clear();
  for (const std::size_t i : spread_over(left.size(), 1, effort_.opening)) variant.opening.push_back(left[i]);
  refined_ = 0;
}

void ConfigSearch::report(const Pick& pick, std::optional<double> time_us, Standing standing) {
  VariantSearch& variant = variants_[pick.list];
  variant.results[pick.config] = time_us;
  if (standing == Standing::flawed) {
    variant.flawed.insert(pick.config);
    return;
  }
  keep_least(variant.best_us, time_us);
  keep_least(best_us_, time_us);
}

std::optional<ConfigSearch::Pick> ConfigSearch::next_opening(bool out_of_time) {
  std::optional<std::size_t> turn;
  for (std::size_t i = 0; i < variants_.size(); ++i) {
    const VariantSearch& variant = variants_[i];
    if (variant.opening.empty() || (out_of_time && variant.picked > 0)) continue;
    if (!turn || variant.picked < variants_[*turn].picked) turn = i;
  }
  if (!turn) return std::nullopt;
  return take(*turn, variants_[*turn].opening.front());
}

// It does not end for want of gains: where it did would be chance, and two sweeps would differ more often.
bool ConfigSearch::may_refine() const {
  return refined_ < effort_.refinement && (!best_us_ || *best_us_ > goal_us_);
}

bool ConfigSearch::is_winding_down() const {
  return !may_refine() || std::ranges::all_of(variants_, [](const VariantSearch& variant) {
    return variant.is_baseline || variant.is_exhausted();
  });
}

// How many of its unseen picks the variant's next one rests on: all but its last few guided ones.
std::size_t ConfigSearch::results_to_show(const VariantSearch& variant) const {
  return variant.unseen.size() - std::min(variant.guided, effort_.lag - 1);
}

bool ConfigSearch::is_ready(const VariantSearch& variant) const {
  if (effort_.unbounded) return !variant.results.empty();
  const auto has_result = [&](std::size_t config) { return variant.results.contains(config); };
  return std::all_of(variant.unseen.begin(),
                     variant.unseen.begin() + static_cast<std::ptrdiff_t>(results_to_show(variant)),
                     has_result);
}

std::optional<std::size_t> ConfigSearch::variant_to_refine() const {
  std::optional<std::size_t> chosen;
  double least_claim = INFINITY;
  for (std::size_t i = 0; i < variants_.size(); ++i) {
    const VariantSearch& variant = variants_[i];
    if (variant.is_exhausted()) continue;
    // A variant's turn is kept for it, lest it go to the fastest to compile. But engines can take seconds.
    if ((variant.is_baseline || effort_.unbounded) && !is_ready(variant)) continue;
    const bool walking = is_walking(variant);
    const bool knows_engines = std::ssize(variant.results) + variant.refined >= variant.picked;
    if (walking && knows_engines) return i;
    const bool all_failed = best_us_ && !variant.best_us && std::ssize(variant.results) == variant.picked;
    const double slowdown = variant.best_us ? *variant.best_us / *best_us_
                            : all_failed    ? 2 * hopeless_slowdown
                                            : 1;
    if (walking || (!effort_.unbounded && (!may_refine() || slowdown > hopeless_slowdown))) continue;
    const double claim = (variant.refined + 1) * std::pow(slowdown, share_exponent);
    if (claim < least_claim) {
      least_claim = claim;
      chosen = i;
    }
  }
  return chosen && is_ready(variants_[*chosen]) ? chosen : std::nullopt;
}

std::size_t ConfigSearch::most_promising(VariantSearch& variant) {
  std::size_t to_show = effort_.unbounded ? variant.unseen.size() : results_to_show(variant);
  for (auto config = variant.unseen.begin(); to_show > 0; --to_show) {
    const auto result = variant.results.find(*config);
    if (result != variant.results.end()) {
      variant.model.set_time(*config, result->second);
      if (variant.flawed.contains(*config)) variant.shown_for_walk.push_back(*config);
    }
    config = result != variant.results.end() ? variant.unseen.erase(config) : config + 1;
  }
  if (!is_walking(variant)) {
    for (const std::size_t config : std::exchange(variant.shown_for_walk, {}))
      variant.model.set_time(config, std::nullopt);
  }
  ++variant.guided;
  std::vector<double> bounds = variant.model.lower_bounds();
  for (std::size_t i = 0; i < bounds.size(); ++i)
    bounds[i] = variant.tried[i] ? INFINITY : bounds[i] + variant.tie_breakers[i];
  return std::ranges::min_element(bounds) - bounds.begin();
}

std::optional<ConfigSearch::Pick> ConfigSearch::next(bool out_of_time) {
  if (effort_.max_candidates && picked_ >= *effort_.max_candidates) return std::nullopt;
  if (const auto pick = next_opening(out_of_time)) return pick;
  const auto list = out_of_time ? std::nullopt : variant_to_refine();
  if (!list) return std::nullopt;
  return take(*list, most_promising(variants_[*list]));
}

}  // namespace convtune
