#pragma once

#include <optional>
#include <vector>

#include "ops/config.h"

namespace convtune {

// Predicts the times of a variant's untried configs from the tried ones that resemble them: a Gaussian
// process over log time, with the variant's own order as its prior. It guides the search; only measurements
// choose a winner.
class TimeModel {
 public:
  explicit TimeModel(const std::vector<Config>& configs);

  // Until its time comes, a config is believed to be as predicted, which steers the next picks elsewhere.
  void mark_tried(std::size_t config);
  // Nothing for a config that failed.
  void set_time(std::size_t config, std::optional<double> time_us);

  // For each config, an optimistic log time: the prediction less most of a deviation.
  std::vector<double> lower_bounds() const;

 private:
  struct Observation {
    std::size_t config;
    double pivot;
    std::optional<double> time_us;  // infinite for a failure
  };

  double similarity(std::size_t a, std::size_t b) const;

  // For each config and parameter, the value's place among that parameter's values, from 0 to 1.
  std::vector<std::vector<float>> places_;
  std::vector<Observation> observations_;
  // The Cholesky factor, extended to all configs: a row for each config, a column for each observation.
  std::vector<std::vector<double>> factor_;
  std::vector<double> variances_;
};

}  // namespace convtune
