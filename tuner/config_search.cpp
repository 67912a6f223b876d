#include "tuner/config_search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/least.h"

namespace convtune {
namespace {

// The median config is up to half slower than its variant's best, so a variant further behind cannot catch
// up.
constexpr double hopeless_slowdown = 1.8;
// A variant 12% behind gets half the leader's share of the refinement.
constexpr double share_exponent = 6;
// A smaller gain is within the noise of a search's few samples.
constexpr double least_gain = 1.01;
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
    : effort_(effort), random_(seed) {
  for (const ConfigList* list : lists) {
    const auto opening = opening_of(*list, effort);
    lanes_.push_back({TimeModel(list->configs),
                      {opening.begin(), opening.end()},
                      std::vector<bool>(list->configs.size()),
                      list->essential > 1});
  }
}

ConfigSearch::Pick ConfigSearch::take(std::size_t list, std::size_t config) {
  Lane& lane = lanes_[list];
  if (std::erase(lane.opening, config) == 0) {
    ++lane.refined;
    if (!lane.is_baseline || lane.refined > effort_.baseline_walk) {
      ++refined_;
      lane.refining.insert(config);
    }
  }
  lane.tried[config] = true;
  lane.model.mark_tried(config);
  ++lane.picked;
  ++picked_;
  return {list, config};
}

void ConfigSearch::remember(const Pick& pick, std::optional<double> time_us) {
  if (!lanes_[pick.list].tried[pick.config]) report(take(pick.list, pick.config), time_us);
}

void ConfigSearch::suggest(const Pick& pick) {
  Lane& lane = lanes_[pick.list];
  if (lane.tried[pick.config] || std::ranges::count(lane.opening, pick.config) > 0) return;
  lane.opening.insert(lane.opening.begin() + (lane.opening.empty() ? 0 : 1), pick.config);
}

void ConfigSearch::set_rival(double time_us) { keep_least(best_us_, time_us); }

void ConfigSearch::confine(std::size_t list, const std::vector<std::size_t>& configs) {
  Lane& lane = lanes_[list];
  std::vector<std::size_t> left;
  std::ranges::copy_if(configs, std::back_inserter(left), [&](std::size_t i) { return !lane.tried[i]; });
  lane.tried.assign(lane.tried.size(), true);
  for (const std::size_t i : left) lane.tried[i] = false;
  lane.opening.clear();
  for (const std::size_t i : spread_over(left.size(), 1, effort_.opening)) lane.opening.push_back(left[i]);
  refined_ = results_since_gain_ = 0;
}

void ConfigSearch::report(const Pick& pick, std::optional<double> time_us) {
  Lane& lane = lanes_[pick.list];
  ++lane.reported;
  lane.model.set_time(pick.config, time_us);
  results_since_gain_ += static_cast<int>(lane.refining.erase(pick.config));
  if (time_us && (!last_gain_us_ || *time_us * least_gain < *last_gain_us_)) {
    last_gain_us_ = time_us;
    results_since_gain_ = 0;
  }
  keep_least(lane.best_us, time_us);
  keep_least(best_us_, time_us);
}

std::optional<ConfigSearch::Pick> ConfigSearch::next_opening(bool out_of_time) {
  std::optional<std::size_t> turn;
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    const Lane& lane = lanes_[i];
    if (lane.opening.empty() || (out_of_time && lane.picked > 0)) continue;
    if (!turn || lane.picked < lanes_[*turn].picked) turn = i;
  }
  if (!turn) return std::nullopt;
  return take(*turn, lanes_[*turn].opening.front());
}

bool ConfigSearch::may_refine() const {
  if (refined_ >= effort_.refinement) return false;
  return !best_us_ || (*best_us_ > goal_us_ && results_since_gain_ < effort_.patience);
}

std::optional<std::size_t> ConfigSearch::lane_to_refine() const {
  std::optional<std::size_t> chosen;
  double least_claim = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    const Lane& lane = lanes_[i];
    if (std::ranges::count(lane.tried, false) == 0 || lane.reported == 0) continue;
    const bool walking = lane.is_baseline && lane.refined < effort_.baseline_walk;
    if (walking && lane.reported + lane.refined >= lane.picked) return i;  // once all its engines are known
    const double slowdown = lane.best_us ? *lane.best_us / *best_us_ : best_us_ ? 2 * hopeless_slowdown : 1;
    if (walking || (!effort_.unbounded && (!may_refine() || slowdown > hopeless_slowdown))) continue;
    const double claim = (lane.refined + 1) * std::pow(slowdown, share_exponent);
    if (claim < least_claim) {
      least_claim = claim;
      chosen = i;
    }
  }
  return chosen;
}

std::size_t ConfigSearch::most_promising(const Lane& lane) {
  std::vector<double> bounds = lane.model.lower_bounds();
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    const double noise = tie_breaking_noise * static_cast<double>(random_() >> 11) * 0x1p-53;
    bounds[i] = lane.tried[i] ? std::numeric_limits<double>::infinity() : bounds[i] + noise;
  }
  return std::ranges::min_element(bounds) - bounds.begin();
}

std::optional<ConfigSearch::Pick> ConfigSearch::next(bool out_of_time) {
  if (effort_.max_candidates && picked_ >= *effort_.max_candidates) return std::nullopt;
  if (const auto pick = next_opening(out_of_time)) return pick;
  const auto list = out_of_time ? std::nullopt : lane_to_refine();
  if (!list) return std::nullopt;
  return take(*list, most_promising(lanes_[*list]));
}

}  // namespace convtune
