// The error bound of a chain: each stage's own, and what it makes of the errors before it.
// Host code and the verifier's kernels share this file, so it uses no library beyond <math.h>.
#pragma once

#include "ops/error_bound.h"

namespace convtune {

// As in ops/error_bound.h, a random walk never reaches so many of its deviations.
constexpr double unreached_deviations = 8;

// A value between two stages. A correct kernel's lies within `bound` of it, and is that very value if the
// bound is 0. Worst cases would multiply from stage to stage, so `deviation` follows the root mean square
// too.
struct Uncertain {
  double value;
  float bound = 0, deviation = 0;
};

inline float rounded_up(double error) { return static_cast<float>(error * (1 + 0x1p-23)); }

// How much `function` enlarges the error of its argument.
template <class Function>
double gain_of(Function function, double at, double bound, double deviation) {
  const double centre = function(at);
  const auto within = [&](double step) {
    return step == 0 ? 0
                     : fmax(fabs(function(at + step) - centre), fabs(function(at - step) - centre)) / step;
  };
  return fmax(within(bound), within(deviation));
}

// What the steps before an op make of it. Their own errors are in the stage's BoundRules, except for
// underflow.
template <class Steps>
Uncertain after_steps_before(const Uncertain& input, DType type, Steps steps) {
  const double value = steps(input.value);
  if (!is_finite(value)) return {value};
  const double gain = gain_of(steps, input.value, input.bound, input.deviation);
  const double underflow = output_rounding_error(type, 0);
  return {value, rounded_up(gain * input.bound + underflow), rounded_up(gain * input.deviation + underflow)};
}

// A layer or RMS norm over one pixel's channels. Errors move their mean by at most their own mean, and the
// divisor by at most their root mean square.
inline void normalize(ChannelNorm kind, double epsilon, Uncertain* values, long long channels) {
  const ExactChannelNorm norm(kind, epsilon, channels, [&](long long i) { return values[i].value; });
  const auto count = static_cast<double>(channels);
  double of_mean = 0, squares = 0;
  for (long long i = 0; i < channels; ++i) {
    const double bound = values[i].bound;
    of_mean += kind == ChannelNorm::layer ? bound / count : 0, squares += bound * bound;
  }
  const double of_divisor = sqrt(squares / count),
               least_divisor = fmax(norm.divisor - of_divisor, sqrt(epsilon));
  for (long long i = 0; i < channels; ++i) {
    const double value = norm(values[i].value), shared = of_mean + fabs(value) * of_divisor;
    values[i] = {value, rounded_up((values[i].bound + shared) / least_divisor),
                 rounded_up((values[i].deviation + shared) / least_divisor)};
  }
}

// What the errors of its inputs add to one sum.
struct CarriedError {
  double bounds = 0, deviations = 0, variance = 0;

  void add(const Uncertain& input, double weight) {
    const double deviation = fabs(weight) * input.deviation;
    bounds += fabs(weight) * input.bound, deviations += deviation, variance += deviation * deviation;
  }
  // Weights of random signs make a random walk of the errors, even of those that have a common cause.
  double deviation(bool has_random_signs) const { return has_random_signs ? sqrt(variance) : deviations; }
};

// Its error counts as that of one more term. No scale applies to it, so its weight undoes the scale.
inline void add_uncertain_residual(const StageStep& step, const Uncertain& residual, ExactEpilogue& with,
                                   CarriedError& carried) {
  with.apply(step, residual.value);
  with.factor = fmax(with.factor, 0x1p-100);
  carried.add(residual, step.factor / with.factor);
}

// The part of a tolerance that is there before the output is rounded.
inline double error_before_rounding(const Expectation& expected, DType type) {
  const double rest = expected.tolerance * (1 + 0x1p-23) - output_rounding_error(type, expected.value);
  return fmax(rest, 0.0) / (1 + unit_roundoff(type));
}

// Where all values within the error round alike, none of it is left.
inline Uncertain after_rounding(DType type, double value, double error, double deviation) {
  const double low = round_to(type, value - error), high = round_to(type, value + error);
  if (low == high) return {low};
  const double bound = fmax(high - value, value - low),
               rounding = output_rounding_error(type, fabs(value) + error);
  return {value, rounded_up(bound),
          rounded_up(fmin(bound, sqrt(deviation * deviation + rounding * rounding)))};
}

// One output of a stage, rounded to its type.
inline Uncertain expect_of_stage(BoundRules rules, const TermSums& terms, const ExactEpilogue& with,
                                 const CarriedError& carried, bool has_random_signs) {
  const Expectation alone = expect_output(rules, terms, with);
  if (!is_finite(alone.value)) return {alone.value};
  if (!is_finite(with.z))
    return after_rounding(rules.out_type, alone.value, alone.tolerance, alone.tolerance);

  const double sum_deviation = carried.deviation(has_random_signs);
  const double sum_bound = fmin(carried.bounds, unreached_deviations * sum_deviation);
  rules.input_gate_error += sum_bound;
  const Expectation worst = expect_output(rules, terms, with);

  const double gain = gain_of([&](double z) { return activate_exactly(with.act, with.parameter, z); }, with.z,
                              sum_bound * with.factor, sum_deviation * with.factor);
  const double passed_on = fabs(with.gate) * gain * with.factor * sum_deviation;
  const double own = error_before_rounding(alone, rules.out_type);
  const double deviation = sqrt(own * own + passed_on * passed_on);
  const double error = fmin(error_before_rounding(worst, rules.out_type), unreached_deviations * deviation);
  return after_rounding(rules.out_type, worst.value, error, deviation);
}

inline Expectation expectation_of(const Uncertain& output) {
  const double value = output.value;
  return {value, output.bound, value != value ? Expectation::nan_is_right_too : 0};
}

}  // namespace convtune
