#include "tuner/prediction/cost_model.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/file_set.h"
#include "tuner/prediction/features.h"

namespace convtune {

const FileSet& cost_model_files();

namespace {

std::vector<double> over_least(std::vector<double> times) {
  const double least = times.empty() ? 1 : std::ranges::min(times);
  for (double& time : times) time /= least;
  return times;
}

template <class T>
void permute_head(std::vector<T>& values, const std::vector<std::size_t>& order) {
  std::vector<T> head;
  head.reserve(order.size());
  for (const std::size_t i : order) head.push_back(std::move(values[i]));
  std::ranges::move(head, values.begin());
}

}  // namespace

CostModel::CostModel(std::string_view json) {
  const auto data = nlohmann::json::parse(json);
  data.at("compute_capabilities").get_to(compute_capabilities_);
  data.at("reordered").get_to(reordered_);
  for (const auto& [key, by_variant] : {std::pair{"levels", &levels_}, {"orders", &orders_}}) {
    for (const nlohmann::json& fit : data.at(key)) {
      const auto trees = std::make_shared<const Trees>(fit.at("trees"));
      for (const nlohmann::json& variant : fit.at("variants")) by_variant->emplace(variant, trees);
    }
  }
}

const CostModel& CostModel::shipped() {
  static const CostModel model(cost_model_files().at("tuner/prediction/cost_model.json"));
  return model;
}

bool CostModel::knows(const DeviceInfo& device) const {
  return std::ranges::count(compute_capabilities_, device.compute_capability) > 0;
}

// Returns the ratios, in the new order.
std::vector<double> CostModel::reorder(const Trees& order, const Config& features, ConfigList& list) const {
  const Trees::Inputs of_layer = order.with(features);
  std::vector<double> head(std::min(reordered_, list.configs.size()));
  for (std::size_t i = 0; i < head.size(); ++i)
    head[i] = list.estimates_us[i] * std::exp(order.sum(order.with(list.configs[i], of_layer)));
  std::vector<double> ratios = over_least(list.estimates_us);
  std::ranges::copy(over_least(head), ratios.begin());

  std::vector<std::size_t> places(head.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, [&](std::size_t i) { return head[i]; });
  permute_head(list.configs, places);
  permute_head(list.estimates_us, places);
  permute_head(ratios, places);
  return ratios;
}

Prediction CostModel::predict(const std::string& variant, const Target& target, ConfigList& list) const {
  // It was fitted to no quantised layer and no chain, and to none of the variants that take only those.
  if ((target.problem.is_quantized() || target.problem.is_chain()) && !list.estimates_us.empty())
    return {std::ranges::min(list.estimates_us), over_least(list.estimates_us)};
  const Config features = features_of(target);
  Prediction prediction;
  if (const auto level = levels_.find(variant); level != levels_.end()) {
    const double ideal = ideal_us(target);
    const double estimate = list.estimates_us.empty() ? ideal : std::ranges::min(list.estimates_us);
    const Config own{{"variant." + variant, 1},
                     {"estimate.percent_of_ideal", rounded(100 * estimate / ideal)}};
    const Trees& trees = *level->second;
    prediction.best_us = estimate * std::exp(trees.sum(trees.with(own, trees.with(features))));
    prediction.is_calibrated = knows(target.device);
  }
  if (list.estimates_us.empty()) return prediction;
  const auto order = orders_.find(variant);
  prediction.ratios =
      order == orders_.end() ? over_least(list.estimates_us) : reorder(*order->second, features, list);
  return prediction;
}

}  // namespace convtune
