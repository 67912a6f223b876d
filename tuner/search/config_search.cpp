#include "tuner/search/config_search.h"

#include <cmath>
#include <random>
#include <tuple>
#include <utility>

#include "base/least.h"

namespace convtune {
namespace {

// The variant that goes on to win is seldom more than 10% behind after the opening.
constexpr double hopeless_slowdown = 1.5;
// A variant 9% behind gets half the leader's share of the refinement.
constexpr double share_exponent = 8;
constexpr double tie_breaking_noise = 0.004;
// A prediction says less than a time. Of six picks, a variant gets one if it is predicted to be 35% behind,
// or 80% where the cost model's errors are unknown.
constexpr double trusted_exponent = 6, doubted_exponent = 3;
// On layers that the cost model had not seen, no winner's variant was predicted nearly so far behind.
constexpr double outsider_slowdown = 1.75;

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

// The usual opening, and then the gaps in it, so that one variant can fill the first round.
std::vector<std::size_t> opening_under_limit(const ConfigList& list) {
  constexpr std::size_t depth = 64;
  std::vector<std::size_t> opening = spread_over(list.configs.size(), list.essential, Effort().opening);
  const std::size_t end = std::min(list.configs.size(), depth);
  for (std::size_t start = 0; start < end; start += 2) {
    for (std::size_t i = start; i < end && std::ssize(opening) < first_round; i = 2 * i + 1) {
      if (std::ranges::count(opening, i) == 0) opening.push_back(i);
    }
  }
  return opening;
}

}  // namespace

std::vector<std::size_t> opening_of(const ConfigList& list, double predicted_slowdown, const Effort& effort) {
  // If an outsider's one config proves the prediction wrong, the refinement takes it up.
  const bool is_outsider = effort.trusts_model && !effort.unbounded &&
                           predicted_slowdown > outsider_slowdown && !list.estimates_us.empty();
  return spread_over(list.configs.size(), list.essential, is_outsider ? 1 : effort.opening);
}

ConfigSearch::ConfigSearch(const std::vector<const ConfigList*>& lists, const Effort& effort,
                           std::uint64_t seed, std::vector<Prediction> predictions)
    : effort_(effort) {
  predictions.resize(lists.size());
  const std::vector<double> slowdowns = predicted_slowdowns(predictions);
  for (const ConfigList* list : lists) {
    const std::size_t at = variants_.size();
    const auto opening =
        effort.max_candidates ? opening_under_limit(*list) : opening_of(*list, slowdowns[at], effort);
    variants_.push_back({TimeModel(list->configs),
                         {opening.begin(), opening.end()},
                         std::vector<bool>(list->configs.size()),
                         list->essential > 1 && !effort.max_candidates,
                         std::move(predictions[at]),
                         slowdowns[at]});
    std::mt19937_64 random(seed);
    for (std::size_t i = 0; i < list->configs.size(); ++i)
      variants_.back().tie_breakers.push_back(tie_breaking_noise * static_cast<double>(random() >> 11) *
                                              0x1p-53);
  }
}

ConfigSearch::Pick ConfigSearch::take(std::size_t list, std::size_t config) {
  VariantSearch& variant = variants_[list];
  // Under a limit the opening is longer, and the rest of it takes the refinement's place.
  if (std::erase(variant.opening, config) == 0 ||
      (effort_.max_candidates && variant.picked >= effort_.opening)) {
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
  if (effort_.max_candidates) return suggestions_.push_back(pick);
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

// Nothing until one of its picks has a time, or all have failed.
std::optional<double> ConfigSearch::measured_slowdown(const VariantSearch& variant) const {
  if (variant.best_us) return *variant.best_us / *best_us_;
  const bool all_failed = best_us_ && variant.picked > 0 && std::ssize(variant.results) == variant.picked;
  return all_failed ? std::optional(2 * hopeless_slowdown) : std::nullopt;
}

// The variants share the picks by how close to the best they are predicted, and later measured, to be.
std::optional<ConfigSearch::Pick> ConfigSearch::next_within_limit() {
  std::erase_if(suggestions_, [&](const Pick& pick) { return variants_[pick.list].tried[pick.config]; });
  // The winners of similar layers get every third pick, from the second on.
  if (picked_ % 3 == 1 && !suggestions_.empty()) return take(suggestions_[0].list, suggestions_[0].config);

  const auto claim = [&](const VariantSearch& variant) {
    const auto measured = picked_ < first_round ? std::nullopt : measured_slowdown(variant);
    const double cost = measured ? std::pow(*measured, share_exponent)
                                 : std::pow(variant.predicted_slowdown,
                                            effort_.trusts_model ? trusted_exponent : doubted_exponent);
    // Of equals, the one that nothing is known of goes first.
    return std::tuple(variant.is_exhausted(), (variant.picked + 1) * cost,
                      variant.prediction.best_us.has_value());
  };
  const auto turn = std::ranges::min_element(variants_, {}, claim);
  if (turn == variants_.end() || turn->is_exhausted()) return std::nullopt;
  const std::size_t list = turn - variants_.begin();
  if (!turn->opening.empty()) return take(list, turn->opening.front());
  const auto config = is_ready(*turn) ? most_promising(*turn) : std::nullopt;
  return config ? std::optional(take(list, *config)) : std::nullopt;
}

// The most promising candidates may all fail, or be ruled out. Then the other variants get a pick each, in
// turn.
std::optional<ConfigSearch::Pick> ConfigSearch::next_for_want_of_a_winner() {
  const auto awaits_result = [](const VariantSearch& variant) {
    return std::ssize(variant.results) < variant.picked;
  };
  if (best_us_ || std::ranges::any_of(variants_, awaits_result)) return std::nullopt;
  const auto turn = std::ranges::min_element(variants_, {}, [](const VariantSearch& variant) {
    return std::pair(variant.picked > 0 || variant.opening.empty(), variant.predicted_slowdown);
  });
  if (turn == variants_.end() || turn->picked > 0 || turn->opening.empty()) return std::nullopt;
  return take(turn - variants_.begin(), turn->opening.front());
}

// It does not end for want of gains: where it did would be chance, and two sweeps would differ more often.
bool ConfigSearch::may_refine() const {
  return refined_ < effort_.refinement && (!best_us_ || *best_us_ > goal_us_);
}

bool ConfigSearch::is_winding_down() const {
  if (effort_.max_candidates && picked_ >= *effort_.max_candidates) return true;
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
    const double slowdown = measured_slowdown(variant).value_or(1);
    if (walking || (!effort_.unbounded && (!may_refine() || slowdown > hopeless_slowdown))) continue;
    const double claim = (variant.refined + 1) * std::pow(slowdown, share_exponent);
    if (claim < least_claim) {
      least_claim = claim;
      chosen = i;
    }
  }
  return chosen && is_ready(variants_[*chosen]) ? chosen : std::nullopt;
}

void ConfigSearch::show_results(VariantSearch& variant) const {
  std::size_t to_show = effort_.unbounded ? variant.unseen.size() : results_to_show(variant);
  for (auto config = variant.unseen.begin(); to_show > 0; --to_show) {
    const auto result = variant.results.find(*config);
    if (result != variant.results.end()) {
      variant.model.set_time(*config, result->second);
      if (variant.flawed.contains(*config)) variant.shown_for_walk.push_back(*config);
      const bool leads = !variant.best_shown || result->second < variant.results.at(*variant.best_shown);
      if (result->second && leads) variant.best_shown = *config;
    }
    config = result != variant.results.end() ? variant.unseen.erase(config) : config + 1;
  }
  if (!is_walking(variant)) {
    for (const std::size_t config : std::exchange(variant.shown_for_walk, {}))
      variant.model.set_time(config, std::nullopt);
  }
}

// The margin counts from the fastest config so far, so it widens where the prediction proves poor.
double ConfigSearch::largest_likely_ratio(const VariantSearch& variant) const {
  const Prediction& prediction = variant.prediction;
  if (!effort_.trusts_model || effort_.unbounded || !prediction.margin || !variant.best_shown)
    return INFINITY;
  return *prediction.margin * prediction.ratios[*variant.best_shown];
}

// Nothing if no config that is left is likely to be the variant's best.
std::optional<std::size_t> ConfigSearch::most_promising(VariantSearch& variant) {
  show_results(variant);
  const double largest = largest_likely_ratio(variant);
  std::vector<double> bounds = variant.model.lower_bounds();
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    const bool is_unlikely = std::isfinite(largest) && variant.prediction.ratios[i] > largest;
    bounds[i] = variant.tried[i] || is_unlikely ? INFINITY : bounds[i] + variant.tie_breakers[i];
  }
  const auto least = std::ranges::min_element(bounds);
  // Its next turn then rests on all of its results, which may widen the margin.
  variant.guided = std::isinf(*least) ? 0 : variant.guided + 1;
  return std::isinf(*least) ? std::nullopt : std::optional<std::size_t>(least - bounds.begin());
}

std::optional<ConfigSearch::Pick> ConfigSearch::next(bool out_of_time) {
  if (effort_.max_candidates) {
    const bool is_spent = picked_ >= *effort_.max_candidates || (out_of_time && picked_ > 0);
    return is_spent ? next_for_want_of_a_winner() : next_within_limit();
  }
  if (const auto pick = next_opening(out_of_time)) return pick;
  while (const auto list = out_of_time ? std::nullopt : variant_to_refine()) {
    if (const auto config = most_promising(variants_[*list])) return take(*list, *config);
    // The turn lapses. Handing it on would only make the others' searches longer.
    ++variants_[*list].refined;
    ++refined_;
  }
  return std::nullopt;
}

}  // namespace convtune
