// What one output element should be, and how far from it a correct kernel may land.
// Host code and the verifier's kernels share this file, so it uses no library beyond <math.h>.
#pragma once

#include "ops/quantization.h"
#include "ops/steps.h"

namespace convtune {

// The products that make one output.
struct TermSums {
  double sum = 0;
  double absolute = 0;
  double squares = 0;

  void add(double term) {
    sum += term;
    absolute += fabs(term);
    squares += term * term;
  }
};

// What a step makes of a value. An activation without a vector ignores `operand`.
template <class Real>
double apply_exactly(const StageStep& step, Real value, double operand) {
  const Effect effect = declaration_of(step.key).effect;
  if (effect != Effect::activation)
    return effect == Effect::sum ? value + operand * step.factor : value * operand;
  return activate_exactly(step.act.kind, parameter_of(step.act, operand), value);
}

// What in_norm makes of the channels of one pixel: (x - centre) / divisor.
struct ExactChannelNorm {
  double centre = 0, divisor = 0;

  template <class ValueOf>
  ExactChannelNorm(ChannelNorm kind, double epsilon, long long channels, ValueOf value_of) {
    const auto count = static_cast<double>(channels);
    for (long long i = 0; i < channels && kind == ChannelNorm::layer; ++i) centre += value_of(i) / count;
    double squares = 0;
    for (long long i = 0; i < channels; ++i) squares += (value_of(i) - centre) * (value_of(i) - centre);
    divisor = sqrt(kind == ChannelNorm::l2 ? squares : squares / count + epsilon);
    if (kind == ChannelNorm::l2 && divisor < epsilon) divisor = epsilon;
  }

  double operator()(double x) const { return (x - centre) / divisor; }
};

// One output on its way through the steps after the op. They are linear up to an activation, and only
// `gate` and `late_residual` follow that.
struct ExactEpilogue {
  double z;           // before the activation
  double magnitude;   // of all that was added up
  double factor = 1;  // on the sum, as a magnitude
  Act act = Act::none;
  double parameter = 0;
  double scaled_operands = 0;  // their magnitude: they are rounded even on exact data
  double gate = 1, late_residual = 0;

  explicit ExactEpilogue(const TermSums& terms) : z(terms.sum), magnitude(terms.absolute) {}

  void apply(const StageStep& step, double operand) {
    if (step.key > StepKey::act) {
      (step.key == StepKey::gate ? gate : late_residual) = operand;
      return;
    }
    if (step.factor != 1) operand *= step.factor, scaled_operands += fabs(operand);
    switch (declaration_of(step.key).effect) {
      case Effect::sum: z += operand, magnitude += fabs(operand); break;
      case Effect::product: z *= operand, magnitude *= fabs(operand), factor *= fabs(operand); break;
      case Effect::activation: act = step.act.kind, parameter = parameter_of(step.act, operand); break;
    }
  }
};

// What the error bound needs to know of a layer and its test data.
struct BoundRules {
  Arithmetic arithmetic;
  DType out_type;           // f32 for an output that is quantised afterwards
  bool exact_data;          // every product and partial sum is exactly representable
  bool tf32_products;       // operands may be cut to 10 bits
  double terms;             // the most products in one sum
  double input_roundoff;    // relative error of an input after its steps, and of a summed weight
  double input_gate_error;  // what the absolute errors of the input's steps add to a sum
};

struct Problem;
BoundRules bound_rules(const Problem& problem, bool exact_data);  // on the host

struct Expectation {
  double value;
  float tolerance;  // for a Plan that declares no extra rounding
  float reach;      // how far a relative error of 1 in the partial sums moves the output; or this:
  static constexpr float nan_is_right_too = -1;
};

inline bool is_finite(double value) { return fabs(value) <= 0x1.fffffffffffffp1023; }

inline double activation_error(const BoundRules& rules, const ExactEpilogue& with, double z, double y) {
  const double ulp = fmax(unit_roundoff(rules.out_type), 0x1p-22);
  return with_declaration(with.act, [&](auto act) { return act.error({z, y, with.parameter, ulp}); });
}

inline double output_rounding_error(DType type, double y) {
  const double underflow = type == DType::f16 ? 0x1p-25 : type == DType::bf16 ? 0x1p-134 : 0x1p-149;
  return unit_roundoff(type) * fabs(y) + underflow;
}

inline Expectation expect_of_non_finite(const BoundRules& rules, const ExactEpilogue& with, double y) {
  const double z = with.z;
  if (z != z) return {z, 0, Expectation::nan_is_right_too};
  // Its limit is then either 0 or z.
  if (is_indeterminate(with.act, with.parameter, z))
    return {z < 0 && traits_of(with.act).vanishes_below ? 0 : z, 0x1p-22f, Expectation::nan_is_right_too};
  return {y, is_finite(y) ? static_cast<float>(activation_error(rules, with, 0, y)) : 0, 0};
}

// The steps after the activation, where `expected` or an operand is not finite, or may not be.
inline Expectation with_last_steps(const BoundRules& rules, Expectation expected, const ExactEpilogue& with) {
  if (with.gate == 1 && with.late_residual == 0) return expected;
  const double gated = expected.value * with.gate, sum = expected.value = gated + with.late_residual;
  if (sum != sum) return {sum, 0, Expectation::nan_is_right_too};
  if (is_finite(sum)) {
    expected.tolerance = static_cast<float>(expected.tolerance * fabs(with.gate) +
                                            (with.gate != 1 ? 0x1p-24 * fabs(gated) : 0) +
                                            2 * output_rounding_error(rules.out_type, sum));
  }
  return expected;
}

inline Expectation expect_output(const BoundRules& rules, const TermSums& terms, const ExactEpilogue& with) {
  constexpr double largest_float = largest_value(DType::f32), largest_partial_roundoff = 0x1p-4;
  const double z = with.z, y = activate_exactly(with.act, with.parameter, z);
  if (!is_finite(z)) return with_last_steps(rules, expect_of_non_finite(rules, with, y), with);
  // Whether such a sum overflows depends on its order, so the tolerance is infinite.
  if (fmax(terms.absolute, with.magnitude) > largest_float)
    return {z, static_cast<float>(ldexp(1.0, 1024)), Expectation::nan_is_right_too};
  if (!is_finite(with.gate) || !is_finite(with.late_residual)) return with_last_steps(rules, {y, 0, 0}, with);

  // Independent roundings add like a random walk, and eight deviations are never reached.
  const double reach = with.factor * fmin(terms.absolute, 8 * sqrt(terms.squares));
  double error_in_z = rules.input_roundoff * reach + rules.input_gate_error * with.factor;
  if (!rules.exact_data || rules.input_roundoff > 0) {
    // f32 underflows gradually. PTX does not say what tensor cores make of a subnormal product.
    const double underflow = rules.arithmetic == Arithmetic::f32 ? 0x1p-149 : 0x1p-126;
    error_in_z += 2 * sqrt(rules.terms) * 0x1p-24 * with.magnitude + rules.terms * underflow;
  }
  if (with.scaled_operands > 0) error_in_z += 0x1p-24 * (with.scaled_operands + fabs(z)) + 0x1p-149;
  // Tensor cores keep 14 bits of a sum of e4m3, which kernels move to f32 after at most 128 terms.
  if (!rules.exact_data && rules.arithmetic == Arithmetic::e4m3) error_in_z += 0x1p-11 * reach;
  if (!rules.exact_data && rules.tf32_products) error_in_z += 0x1p-9 * terms.absolute * with.factor;

  const ActivationTraits traits = traits_of(with.act);
  const double margin = error_in_z + largest_partial_roundoff * reach;
  const bool is_flat = z + margin < traits.flat_below || z - margin > traits.flat_above;
  const double gain =
      is_flat ? 0 : with_declaration(with.act, [&](auto act) { return act.steepest(with.parameter); });
  const auto output_reach = static_cast<float>(fmin(fabs(with.gate) * gain * reach, largest_float));
  const double result = y * with.gate + with.late_residual;
  double error = fabs(with.gate) * (gain * error_in_z + activation_error(rules, with, z, y));
  if (fabs(with.gate) != 1) error += 0x1p-24 * fabs(y * with.gate) + 0x1p-149;
  if (with.late_residual != 0 && (error > 0 || !rules.exact_data)) error += 0x1p-24 * fabs(result);
  if (error == 0) return {round_to(rules.out_type, result), 0, output_reach};
  const double tolerance = error + output_rounding_error(rules.out_type, fabs(result) + error);
  return {result, static_cast<float>(tolerance), output_reach};
}

// Of an 8-bit output, from that of its real value: any stored value that one within the tolerance gives.
inline Expectation expect_quantized(const Expectation& real, DType type, double scale, double zero) {
  const bool may_be_nan = real.reach == Expectation::nan_is_right_too;
  // ONNX divides in f32.
  const double quotient = static_cast<float>(real.value / scale);
  double error = real.tolerance / scale;
  if (error > 0 && is_finite(quotient)) error += 0x1p-22 * (fabs(quotient) + error);
  double low = quantize_exactly(type, is_finite(error) ? quotient - error : -error, zero);
  double high = quantize_exactly(type, is_finite(error) ? quotient + error : error, zero);
  if (may_be_nan && is_integer(type)) low = fmin(low, zero), high = fmax(high, zero);
  return {(low + high) / 2, low == low ? static_cast<float>(high - low) / 2 : 0,
          may_be_nan ? Expectation::nan_is_right_too : 0};
}

// Of a wgrad, whose sums have up to millions of terms. The test data has a mean of 0, so no partial sum
// strays further than a random walk does, and that is far below the sum of the magnitudes.
inline Expectation expect_gradient(const BoundRules& rules, TermSums terms,
                                   bool infinity_meets_padding = false) {
  terms.absolute = fmin(terms.absolute, 8 * sqrt(terms.squares));
  Expectation expected = expect_output(rules, terms, ExactEpilogue(terms));
  if (infinity_meets_padding || !is_finite(terms.sum)) expected.reach = Expectation::nan_is_right_too;
  return expected;
}

// Of norm_stats, for one item and channel. `deviation` has the epsilon in it.
struct NormExpectations {
  Expectation scale, shift;
};

inline NormExpectations expect_norm_stats(const BoundRules& rules, double mean, double deviation, double gain,
                                          double bias) {
  const double scale = gain / deviation, shift = bias - mean * scale;
  // Of the mean and the deviation, as a share of the deviation: however large the mean, it earns no more.
  const double summing = rules.exact_data ? 0 : 0x1p-19;
  const double relative = summing + 0x1p-23;
  const double shift_error = relative * fabs(mean * scale) + summing * fabs(gain) + 0x1p-23 * fabs(shift);
  const auto expected = [](double value, double error) -> Expectation {
    if (value != value) return {value, 0, Expectation::nan_is_right_too};
    return {value, static_cast<float>(error + 0x1p-40), 0};
  };
  return {expected(scale, relative * fabs(scale)), expected(shift, shift_error)};
}

// Of a layer's moments, for one item and group. They are those of the outputs that it has stored.
struct MomentExpectations {
  Expectation mean, variance;
};

inline MomentExpectations expect_moments(double mean, double variance, double count) {
  constexpr float or_nan = Expectation::nan_is_right_too;
  if (!is_finite(mean)) return {{mean, 0, or_nan}, {variance, 0, or_nan}};
  // Sums in f32 may overflow.
  if (count * (variance + mean * mean) > 0x1p120) {
    const auto any = static_cast<float>(ldexp(1.0, 1024));
    return {{mean, any, or_nan}, {variance, any, or_nan}};
  }
  return {{mean, static_cast<float>(0x1p-19 * sqrt(variance) + 0x1p-22 * fabs(mean) + 0x1p-126), 0},
          {variance, static_cast<float>(0x1p-19 * variance + 0x1p-42 * mean * mean + 0x1p-120), 0}};
}

inline double tolerance_for(const Expectation& expected, const Numerics& numerics, DType out_type) {
  if (expected.reach == Expectation::nan_is_right_too || !is_finite(expected.value))
    return expected.tolerance;
  // Ordinary test data is scaled so that a typical sum is 1.
  const double declared = numerics.partial_roundoff * expected.reach + numerics.normwise_error;
  if (declared == 0) return expected.tolerance;
  return expected.tolerance + declared + 2 * output_rounding_error(out_type, fabs(expected.value) + declared);
}

inline bool is_acceptable(double actual, const Expectation& expected, const Numerics& numerics,
                          DType out_type) {
  if (actual == expected.value) return true;
  if (actual != actual) return expected.reach == Expectation::nan_is_right_too;
  const double tolerance = tolerance_for(expected, numerics, out_type);
  if (is_finite(actual)) return fabs(actual - expected.value) <= tolerance;
  const double largest = largest_value(out_type);
  return (actual > 0 ? expected.value : -expected.value) + tolerance > largest;
}

}  // namespace convtune
