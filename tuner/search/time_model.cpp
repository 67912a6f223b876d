#include "tuner/search/time_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>

namespace convtune {
namespace {

// In log time: configs differ by about a quarter, and even alike ones by several percent.
constexpr double config_deviation = 0.25;
constexpr double noise_deviation = 0.06;
// How much worse a config is expected to be for each doubling of its rank in the variant's order.
constexpr double cost_of_doubled_rank = 0.035;
// In deviations. More of it spends the few trials on the far corners of a space.
constexpr double optimism = 0.7;
// How bad a bad config is says nothing about the good ones, and would drown their differences.
constexpr double worst_slowdown = 2;
// The cost of an observation grows with their number, and by then the neighbourhood of the best is known.
constexpr std::size_t most_observations = 256;

double dot(const std::vector<double>& a, const std::vector<double>& b, std::size_t length) {
  return std::inner_product(a.begin(), a.begin() + static_cast<std::ptrdiff_t>(length), b.begin(), 0.0);
}

double prior(std::size_t rank) { return cost_of_doubled_rank * std::log2(static_cast<double>(rank) + 4); }

}  // namespace

TimeModel::TimeModel(const std::vector<Config>& configs)
    : places_(configs.size()), factor_(configs.size()), variances_(configs.size(), 1) {
  std::map<std::string_view, std::set<ConfigValue>> values;
  for (const Config& config : configs) {
    for (const auto& [key, value] : config) values[key].insert(value);
  }
  for (std::size_t i = 0; i < configs.size(); ++i) {
    for (const auto& [key, known] : values) {
      const auto found = configs[i].find(key);
      const auto place =
          found == configs[i].end() ? -1 : std::distance(known.begin(), known.find(found->second));
      places_[i].push_back(static_cast<float>(place) / static_cast<float>(known.size()));
    }
  }
}

double TimeModel::similarity(std::size_t a, std::size_t b) const {
  double distance = 0;
  for (std::size_t i = 0; i < places_[a].size(); ++i) {
    const double gap = std::abs(places_[a][i] - places_[b][i]);
    if (gap > 0) distance += 0.08 + 0.4 * gap;  // any change counts, and a large one counts more
  }
  return std::exp(-distance);
}

void TimeModel::mark_tried(std::size_t config) {
  if (observations_.size() == most_observations) return;
  const std::size_t column = observations_.size();
  const double pivot = std::sqrt(variances_[config] + std::pow(noise_deviation / config_deviation, 2));
  for (std::size_t i = 0; i < factor_.size(); ++i) {
    const double entry = (similarity(i, config) - dot(factor_[i], factor_[config], column)) / pivot;
    factor_[i].push_back(entry);
    variances_[i] = std::max(variances_[i] - entry * entry, 0.0);
  }
  observations_.push_back({config, pivot});
}

void TimeModel::set_time(std::size_t config, std::optional<double> time_us) {
  const auto found = std::ranges::find(observations_, config, &Observation::config);
  if (found != observations_.end())
    found->time_us = time_us.value_or(std::numeric_limits<double>::infinity());
}

std::vector<double> TimeModel::lower_bounds() const {
  double best = std::numeric_limits<double>::max() / worst_slowdown;
  for (const Observation& seen : observations_) best = std::min(best, seen.time_us.value_or(best));
  const auto surprise = [&](const Observation& seen) {
    return std::log(std::min(*seen.time_us / best, worst_slowdown)) - prior(seen.config);
  };

  double mean = 0, count = 0;
  for (const Observation& seen : observations_) {
    if (seen.time_us) mean += (surprise(seen) - mean) / ++count;
  }
  std::vector<double> weights;
  weights.reserve(observations_.size());
  for (const Observation& seen : observations_) {
    const double predicted = mean + dot(factor_[seen.config], weights, weights.size());
    weights.push_back(seen.time_us ? (surprise(seen) - predicted) / seen.pivot : 0);
  }

  std::vector<double> bounds(factor_.size());
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    bounds[i] = prior(i) + mean + dot(factor_[i], weights, weights.size()) -
                optimism * config_deviation * std::sqrt(variances_[i]);
  }
  return bounds;
}

}  // namespace convtune
