#pragma once

#include <optional>
#include <vector>

#include "ops/config.h"

namespace convtune {

// What is expected of a variant's configs before any is timed. All are logarithms of times in microseconds.
struct TimePrior {
  std::vector<double> means;
  // For each config, a deviation of the error that all share in proportion to it: that of trusting estimates.
  std::vector<double> leverages;
  double level_deviation = 0;   // of the error that all configs share
  double config_deviation = 0;  // of the error that alike configs share
  double noise_deviation = 0;   // of the rest
};

// Predicts the log times of a variant's untried configs from the tried ones that resemble them, as a Gaussian
// process. It guides the search; only measurements choose a winner.
class TimeModel {
 public:
  TimeModel(const std::vector<Config>& configs, TimePrior prior);

  // Until its time comes, a config is believed to be as predicted, which steers the next picks elsewhere.
  void mark_tried(std::size_t config);
  // Nothing for a config that failed.
  void set_time(std::size_t config, std::optional<double> time_us);

  // The layer's least log time, as measured and as it was expected.
  struct Lead {
    double measured, expected;
  };
  // What these times say of a shift of every variant's prior, as by a faster card: it is `sum / weight`.
  struct Evidence {
    double sum = 0, weight = 0;
  };
  Evidence evidence(const Lead& lead) const;

  std::vector<double> means(const Lead& lead, double shift) const;
  double deviation(std::size_t config) const;
  const TimePrior& prior() const { return prior_; }

 private:
  struct Observation {
    std::size_t config;
    double pivot;
    std::optional<double> log_time;  // infinite for a failure
  };

  double covariance(std::size_t a, std::size_t b) const;
  double surprise(const Observation& seen, const Lead& lead) const;
  template <class Value>
  std::vector<double> whitened(Value value_of) const;

  TimePrior prior_;
  // For each config and parameter, the value's place among that parameter's values, from 0 to 1.
  std::vector<std::vector<float>> places_;
  std::vector<Observation> observations_;
  // The Cholesky factor, extended to all configs: a row for each config, a column for each observation.
  std::vector<std::vector<double>> factor_;
  std::vector<double> variances_;
};

}  // namespace convtune
