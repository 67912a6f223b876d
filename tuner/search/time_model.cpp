#include "tuner/search/time_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace convtune {
namespace {

// Any change of a parameter counts, and a large one counts more. The likeliest values hardly differ among the
// built-in variants.
constexpr double distance_of_change = 0.06, distance_of_range = 0.31;
// In deviations behind the lead. How bad a bad config is says nothing about the good ones, and would drown
// their differences.
constexpr double worst_slowdown = 2.75;
// The cost of an observation grows with their number, and by then the neighbourhood of the best is known.
constexpr std::size_t most_observations = 256;

double dot(const std::vector<double>& a, const std::vector<double>& b, std::size_t length) {
  return std::inner_product(a.begin(), a.begin() + static_cast<std::ptrdiff_t>(length), b.begin(), 0.0);
}

double squared(double value) { return value * value; }

}  // namespace

TimeModel::TimeModel(const std::vector<Config>& configs, TimePrior prior)
    : prior_(std::move(prior)), places_(configs.size()), factor_(configs.size()) {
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
    variances_.push_back(covariance(i, i));
  }
}

double TimeModel::covariance(std::size_t a, std::size_t b) const {
  double distance = 0;
  for (std::size_t i = 0; i < places_[a].size(); ++i) {
    const double gap = std::abs(places_[a][i] - places_[b][i]);
    if (gap > 0) distance += distance_of_change + distance_of_range * gap;
  }
  return squared(prior_.level_deviation) + prior_.leverages[a] * prior_.leverages[b] +
         squared(prior_.config_deviation) * std::exp(-distance);
}

void TimeModel::mark_tried(std::size_t config) {
  if (observations_.size() == most_observations) return;
  const std::size_t column = observations_.size();
  const double pivot = std::sqrt(variances_[config] + squared(prior_.noise_deviation));
  for (std::size_t i = 0; i < factor_.size(); ++i) {
    const double entry = (covariance(i, config) - dot(factor_[i], factor_[config], column)) / pivot;
    factor_[i].push_back(entry);
    variances_[i] = std::max(variances_[i] - entry * entry, 0.0);
  }
  observations_.push_back({config, pivot});
}

void TimeModel::set_time(std::size_t config, std::optional<double> time_us) {
  const auto found = std::ranges::find(observations_, config, &Observation::config);
  if (found != observations_.end()) found->log_time = std::log(time_us.value_or(INFINITY));
}

// One that was expected to be worse still must not become good news.
double TimeModel::surprise(const Observation& seen, const Lead& lead) const {
  const double expected = prior_.means[seen.config];
  const double behind = std::max(worst_slowdown * prior_.config_deviation, expected - lead.expected);
  return std::min(*seen.log_time, lead.measured + behind) - expected;
}

// What each observation's value adds to those before it, in deviations.
template <class Value>
std::vector<double> TimeModel::whitened(Value value_of) const {
  std::vector<double> result;
  result.reserve(observations_.size());
  for (const Observation& seen : observations_) {
    const double explained = dot(factor_[seen.config], result, result.size());
    result.push_back(seen.log_time ? (value_of(seen) - explained) / seen.pivot : 0);
  }
  return result;
}

TimeModel::Evidence TimeModel::evidence(const Lead& lead) const {
  const auto ones = whitened([](const Observation&) { return 1.0; });
  const auto surprises = whitened([&](const Observation& seen) { return surprise(seen, lead); });
  return {dot(ones, surprises, ones.size()), dot(ones, ones, ones.size())};
}

std::vector<double> TimeModel::means(const Lead& lead, double shift) const {
  const auto weights = whitened([&](const Observation& seen) { return surprise(seen, lead) - shift; });
  std::vector<double> means = prior_.means;
  for (std::size_t i = 0; i < means.size(); ++i) means[i] += shift + dot(factor_[i], weights, weights.size());
  return means;
}

double TimeModel::deviation(std::size_t config) const { return std::sqrt(variances_[config]); }

}  // namespace convtune
