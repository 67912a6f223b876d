#include "tuner/search/guide.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <tuple>

#include "base/least.h"

namespace convtune {
namespace {

// The errors of a variant's estimates, in log time. These are about the likeliest values on searches of 140
// layers on an H200: a config's time follows half of its estimate's ratio, and a little of its rank.
constexpr double weight_of_estimate = 0.55, weight_deviation = 0.3, cost_of_doubled_rank = 0.01;
constexpr double config_deviation = 0.15, noise_deviation = 0.025, level_deviation = 0.2;
// Where the cost model has seen no such card, layer or variant.
constexpr double doubted_level_deviation = 0.4;
// A library's list or a user's has only its order.
constexpr double bare_cost_of_doubled_rank = 0.035, bare_config_deviation = 0.25, bare_noise_deviation = 0.06;

constexpr double tie_breaking_noise = 0.004;
// Of the deviations. Surprises are more often bad than good, and all of them would spend the few trials on
// the far corners of a space.
constexpr double optimism = 0.7;

TimePrior prior_of(std::size_t configs, const Prediction& prediction, double leader_us, std::uint64_t seed) {
  const bool is_bare = prediction.ratios.empty();
  TimePrior prior{.level_deviation = prediction.is_calibrated ? level_deviation : doubted_level_deviation,
                  .config_deviation = is_bare ? bare_config_deviation : config_deviation,
                  .noise_deviation = is_bare ? bare_noise_deviation : noise_deviation};
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < configs; ++i) {
    const double doublings = std::log2(static_cast<double>(i + 1));
    const double estimated = is_bare ? 0 : std::log(prediction.ratios[i]);
    const double behind = (is_bare ? bare_cost_of_doubled_rank : cost_of_doubled_rank) * doublings +
                          weight_of_estimate * estimated;
    prior.leverages.push_back(weight_deviation * estimated);
    prior.means.push_back(std::log(prediction.best_us.value_or(leader_us)) + behind +
                          tie_breaking_noise * static_cast<double>(random() >> 11) * 0x1p-53);
  }
  return prior;
}

// By how much a normal variable is expected to exceed 0, counting less as 0.
double expected_excess(double mean, double deviation) {
  using namespace std::numbers;
  const double z = mean / deviation;
  return mean * std::erfc(-z / sqrt2) / 2 + deviation * std::exp(-z * z / 2) * inv_sqrtpi / sqrt2;
}

}  // namespace

void Guide::add(std::size_t list, const ConfigList& configs, const Prediction& prediction, double leader_us,
                std::uint64_t seed) {
  const std::size_t size = configs.configs.size();
  variants_.emplace(list, Modelled{{configs.configs, prior_of(size, prediction, leader_us, seed)},
                                   std::vector<bool>(size)});
}

bool Guide::is_exhausted() const {
  return std::ranges::all_of(
      variants_, [](const auto& each) { return std::ranges::count(each.second.tried, false) == 0; });
}

void Guide::take(const Pick& pick) {
  leave_out(pick);
  variants_.at(pick.list).model.mark_tried(pick.config);
  unseen_.push_back(pick);
}

void Guide::report(const Pick& pick, std::optional<double> time_us) {
  results_[pick] = time_us;
  if (std::ranges::count(unseen_, pick) > 0) return;
  best_seen_us_.reset();
  for (const auto& [each, result] : results_) {
    if (std::ranges::count(unseen_, each) == 0) show(each);
  }
}

void Guide::show(const Pick& pick) {
  variants_.at(pick.list).model.set_time(pick.config, results_.at(pick));
  keep_least(best_seen_us_, results_.at(pick));
}

bool Guide::show_all_but(std::size_t last) {
  while (unseen_.size() > last) {
    const Pick pick = unseen_.front();
    if (!results_.contains(pick)) return false;
    unseen_.pop_front();
    show(pick);
  }
  return true;
}

void Guide::show_those_that_are_in() {
  const auto is_in = [&](const Pick& pick) { return results_.contains(pick); };
  show_all_but(unseen_.end() - std::stable_partition(unseen_.begin(), unseen_.end(), is_in));
}

Guide::Means Guide::means() const {
  TimeModel::Lead lead{-INFINITY, INFINITY};
  for (const auto& [list, variant] : variants_) {
    const double first = variant.model.prior().means.front();
    lead = {std::max(lead.measured, first), std::min(lead.expected, first)};
  }
  // While all have failed, the lead is the last variant's, so that each of the others gets its turn.
  TimeModel::Evidence shift;
  if (best_seen_us_) {
    lead.measured = std::log(*best_seen_us_);
    for (const auto& [list, variant] : variants_) {
      const auto [sum, weight] = variant.model.evidence(lead);
      shift = {shift.sum + sum, shift.weight + weight};
    }
  }
  Means means;
  for (const auto& [list, variant] : variants_)
    means[list] = variant.model.means(lead, shift.weight > 0 ? shift.sum / shift.weight : 0);
  return means;
}

Guide::Advice Guide::advise(std::optional<double> rival_us) const {
  const Means expected = means();
  std::optional<double> best;
  for (const Pick& pick : unseen_) keep_least(best, std::optional(expected.at(pick.list)[pick.config]));
  // A rival's time says nothing until one of ours has shown the scale.
  if (best_seen_us_)
    keep_least(best, std::optional(std::log(std::min(*best_seen_us_, rival_us.value_or(INFINITY)))));

  std::optional<Advice> advice;
  std::tuple<double, double, double> most;
  for (const auto& [list, variant] : variants_) {
    const std::vector<double>& own = expected.at(list);
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (variant.tried[i]) continue;
      const double deviation = optimism * variant.model.deviation(i);
      const double gain = best ? expected_excess(*best - own[i], deviation) : INFINITY;
      // Of equals, the one that less is known of goes first.
      const std::tuple promise{gain, -own[i], deviation};
      if (advice && promise <= most) continue;
      advice = {{list, i}, gain};
      most = promise;
    }
  }
  return advice.value();
}

}  // namespace convtune
