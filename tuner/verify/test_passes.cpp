#include "tuner/verify/test_passes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tuner/verify/planter.h"

namespace convtune {
namespace {

// Nonzero draws of this magnitude lie near 1e-37, a few binades above the subnormal floats.
constexpr double tiny = 0x1p-122, to_subnormal = 0x1p-5;

Values values_of(Draw draw, double magnitude, int levels = 2) {
  return {draw, levels, static_cast<float>(magnitude)};
}

Filling levels(double magnitude, int count) { return {values_of(Draw::levels, magnitude, count)}; }
Filling constant(double value) { return {{.levels = 2, .magnitude = 0, .mean = static_cast<float>(value)}}; }
Filling nonzero(double magnitude) { return {values_of(Draw::nonzero, magnitude)}; }

void boost(Filling& filling, Boost where, double factor) {
  filling.values.boost = where;
  filling.values.boosted_magnitude = static_cast<float>(filling.values.magnitude * factor);
}

// With terms of about 1 / sqrt(L), sums are near 1, where no activation is flat.
double term_of(const Problem& p) {
  return std::exp2(-std::min(std::round(std::log2(terms_per_output(p)) / 2), 14.0));
}

double input_of(const Problem& p) { return p.multiplies() ? 1 : term_of(p); }

// A power of two by which large inputs shrink, so that a steep `in_act` leaves them in range.
double in_gain_of(const Problem& p) {
  return std::exp2(std::ceil(std::log2(std::max(std::abs(p.in_act().number), 1.0F))));
}

Pass exact(const Problem& p) {
  return {.kind = Pass::Kind::ordinary,
          .data = "exact data",
          .flaw = "it misses the ordinary error bound",
          .rules = bound_rules(p, true),
          .input = levels(input_of(p), 2),
          .input_addend = levels(input_of(p) / 2, 2),
          .input_parameter = levels(0.5, 9),
          .weights = levels(term_of(p), 2),
          .factor = levels(1, 2),
          .channel_addend = levels(1, 17),
          .output_addend = levels(1, 9),
          .parameter = levels(0.5, 9)};
}

// With the variance that signs would have.
Pass random(const Problem& p) {
  Pass pass = exact(p);
  pass.data = "random data";
  pass.rules = bound_rules(p, false);
  for (Filling* filling :
       {&pass.input, &pass.input_addend, &pass.input_parameter, &pass.weights, &pass.channel_addend,
        &pass.factor, &pass.parameter, &pass.output_addend, &pass.input_factor}) {
    filling->values = values_of(Draw::uniform, filling->values.magnitude * std::sqrt(3.0));
  }
  return pass;
}

// Random data without zeros, since a kernel may skip a product of Inf and 0 or make a NaN of it. `add` cannot
// cancel the input, and the scale enlarges no sum.
Pass without_zeros(const Problem& p, Pass::Kind kind, std::string_view data, std::string_view flaw) {
  return {.kind = kind,
          .data = std::string(data),
          .flaw = flaw,
          .rules = bound_rules(p, false),
          .input = nonzero(input_of(p)),
          .input_addend = nonzero(input_of(p) / 8),
          .input_parameter = nonzero(0.5),
          .weights = nonzero(term_of(p)),
          .factor = nonzero(1),
          .channel_addend = nonzero(1),
          .output_addend = nonzero(1),
          .parameter = nonzero(0.5)};
}

// Exact data on which each activation meets values near 8, past its bends, and in the hundreds, where an
// exponential overflows.
Pass wide(const Problem& p) {
  constexpr double near = 8, far_input = 128, far_sum = 256;
  Pass pass = exact(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "data that reaches every branch of the activation";
  pass.flaw = "its activation is wrong far from 0";
  pass.parameter = pass.input_parameter = {values_of(Draw::parameters, 2)};
  const Act in_act = p.in_act().kind;
  const bool wide_input = in_act != Act::none || !p.has_weights();
  const double unit = in_act == Act::none ? input_of(p) : 1 / in_gain_of(p);
  pass.input = levels(wide_input ? near * unit : 1, in_act == Act::none ? 17 : 65);
  if (wide_input) {
    pass.input_addend = levels(unit, 2);
    boost(pass.input, p.has_weights() ? Boost::elements : Boost::channels, far_input / near);
  }
  const auto loaded = static_cast<unsigned>(std::lround(activate_exactly(in_act, 0, 32.0)));
  const double typical_input = in_act == Act::none ? 1 : std::bit_floor(loaded);
  pass.weights = levels(term_of(p) * near / typical_input, 2);
  boost(pass.weights, Boost::channels, far_sum / near);
  pass.rules.input_gate_error *= p.has_weights() ? far_sum / typical_input : 1 / term_of(p);
  return pass;
}

// Those of which `in_act` leaves no doubt.
std::vector<float> non_finite_inputs(const Problem& p) {
  std::vector<float> values{INFINITY, NAN, -INFINITY};
  std::erase_if(values, [&](float value) {
    return std::isinf(value) && is_indeterminate(p.in_act().kind, p.in_act().number, value);
  });
  return values;
}

Pass with_non_finite(const Problem& p, std::vector<Plant> inputs) {
  Pass pass = without_zeros(p, Pass::Kind::non_finite, "data with Inf and NaN",
                            "it loses an Inf or NaN that an output reads");
  pass.input.plants = std::move(inputs);
  return pass;
}

Pass non_finite(const Problem& p, Planter& planter) {
  Pass pass = with_non_finite(p, planter.in_input(non_finite_inputs(p)));
  pass.output_addend.plants = planter.in_output({NAN, INFINITY, -INFINITY});
  return pass;
}

Pass non_finite_addends(const Problem& p, Planter& planter) {
  Pass pass = with_non_finite(p, {});
  pass.input_addend.plants = planter.in_input(non_finite_inputs(p));
  return pass;
}

Pass largest_inputs(const Problem& p, Planter& planter) {
  Pass pass = without_zeros(p, Pass::Kind::extreme, "data with the largest finite inputs",
                            "it is wrong on the largest finite inputs");
  const auto largest = static_cast<float>(largest_value(p.arithmetic) / in_gain_of(p));
  pass.input.plants = planter.in_input({-largest, largest});
  pass.weights = nonzero(term_of(p) / 4);
  return pass;
}

// What lifts a tiny product to where no underflow excuses an error. Sums need not reach 1 to show one, unless
// the output hides small values; and larger operands would send a kernel down its slow path throughout.
double lift_of(const Problem& p) {
  const double error_at_zero = with_declaration(p.act().kind, [](auto act) {
    return act.error({0, 0, 1, 1});
  });
  const bool hides = p.output().type == DType::f16 || error_at_zero > 0;
  return hides ? 1 / tiny : 0x1p60;
}

// Half of the channels have ordinary weights, and the others lifted ones.
Pass tiny_inputs(const Problem& p) {
  Pass pass = without_zeros(p, Pass::Kind::extreme, "inputs near 1e-37", "it is wrong on inputs near 1e-37");
  pass.input = pass.channel_addend = pass.output_addend = nonzero(tiny);
  const bool has_subnormals = p.arithmetic == Arithmetic::f32;
  if (has_subnormals) boost(pass.input, Boost::elements, to_subnormal);
  // Far below the least input, so that no sum cancels what an earlier one has rounded.
  pass.input_addend = nonzero(tiny * (has_subnormals ? to_subnormal : 1) / 8);
  pass.rules.input_gate_error = 0;
  if (!p.has_weights()) return pass;
  for (Filling* filling : {&pass.weights, &pass.channel_addend, &pass.output_addend})
    boost(*filling, Boost::channels, lift_of(p));
  return pass;
}

Pass tiny_weights(const Problem& p) {
  Pass pass =
      without_zeros(p, Pass::Kind::extreme, "weights near 1e-37", "it is wrong on weights near 1e-37");
  pass.input = nonzero(term_of(p) * lift_of(p) / in_gain_of(p));
  pass.weights = nonzero(tiny);
  if (p.arithmetic == Arithmetic::f32) boost(pass.weights, Boost::elements, to_subnormal);
  pass.channel_addend = pass.output_addend = nonzero(tiny * lift_of(p));
  pass.rules.input_gate_error *= tiny / term_of(p);
  return pass;
}

// Half of the channels have subnormal outputs too, and the others weights that lift them.
Pass subnormal_halves(const Problem& p) {
  Pass pass = without_zeros(p, Pass::Kind::extreme, "inputs below f16's normal numbers",
                            "it is wrong on inputs below f16's normal numbers");
  pass.input = pass.channel_addend = pass.output_addend = nonzero(0x1p-16);
  pass.input_addend = nonzero(0x1p-19);
  pass.rules.input_gate_error = 0;  // such sums are exact
  boost(pass.weights, Boost::channels, 0x1p12);
  return pass;
}

// Single terms exceed f16. Another term, or the epilogue, brings many of the sums back.
Pass large_sums(const Problem& p, Planter& planter) {
  Pass pass = without_zeros(p, Pass::Kind::extreme, "partial sums beyond f16",
                            "its partial sums overflow f16 where the result does not");
  constexpr double largest = largest_value(DType::f16);
  pass.input.plants = planter.in_pairs(static_cast<float>(largest / in_gain_of(p)));
  // The sums are exact. Beside one such term, the truncations of a tensor core would add up past the bound.
  pass.input.values = values_of(Draw::levels, input_of(p));
  pass.input_addend = levels(input_of(p) / 2, 2);
  pass.weights = levels(1.25, 2);
  pass.factor = nonzero(0.5);
  pass.channel_addend = nonzero(2 * largest);
  pass.output_addend = nonzero(largest);
  if (p.has_weights()) pass.rules.input_gate_error *= 2 / term_of(p);
  return pass;
}

// Exact data for norm_stats. Its bias is small, so that one element among millions shows in the shift.
Pass exact_moments(const Problem& p) {
  Pass pass = exact(p);
  pass.channel_addend = levels(0x1p-16, 17);
  return pass;
}

// As far as the type can hold, or else so far that no f32 sum of squares has a bit left for the spread.
Pass far_mean(const Problem& p) {
  Pass pass = exact_moments(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "data whose mean is far above its spread";
  pass.input = levels(1, 9);
  pass.input.values.mean = static_cast<float>(std::min(1 / (8 * unit_roundoff(p.input().type)), 0x1p12));
  return pass;
}

Pass outliers(const Problem& p, Planter& planter) {
  Pass pass = random(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "data with outliers";
  pass.input.plants = planter.in_input({6e4, -6e4});
  return pass;
}

std::vector<Pass> passes_for_norm_stats(const Problem& p) {
  Planter planter(p), other_planter(p);
  const Pass one_infinity = with_non_finite(p, {{p.input_elements() / 2, INFINITY}});
  return {exact_moments(p), random(p),   non_finite(p, planter),
          one_infinity,     far_mean(p), outliers(p, other_planter)};
}

// Its gradient is filled as weights are. One plant spoils a whole channel's sums, so each pass has few.
std::vector<Pass> passes_for_wgrad(const Problem& p) {
  Planter planter(p);
  std::vector<Pass> passes{exact(p), random(p),
                           with_non_finite(p, planter.in_input({INFINITY, NAN, -INFINITY}))};
  for (const bool at_ends : {false, true}) passes.push_back(with_non_finite(p, planter.on_seams(at_ends)));
  const int64_t gradients = p.find("gradient")->elements();
  passes.push_back(with_non_finite(p, {}));
  passes.back().weights.plants = {{gradients / 2, NAN}, {gradients - 1, INFINITY}};

  // Gradients are often that small. The inputs lift their products to where no underflow excuses an error.
  const bool is_half = p.input().type == DType::f16;
  Pass& small = passes.emplace_back(
      without_zeros(p, Pass::Kind::extreme, "tiny gradients", "it is wrong on tiny gradients"));
  small.weights = nonzero(is_half ? 0x1p-18 : tiny);
  small.input = nonzero(is_half ? 0x1p15 : 1 / tiny);
  small.input.values.magnitude *= static_cast<float>(std::max(term_of(p), 0x1p-10));
  return passes;
}

// For a layer's moments. It is the bias or the residual that takes the outputs there.
Pass far_outputs(const Problem& p) {
  Pass pass = random(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "outputs whose mean is far above their spread";
  (p.has(StepKey::bias) ? pass.channel_addend : pass.output_addend).values.mean =
      static_cast<float>(std::min(1 / (2 * unit_roundoff(p.output().type)), 0x1p12));
  return pass;
}

// Only there does it show how the epsilon is taken.
Pass near_epsilon(const Problem& p) {
  Pass pass = random(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "inputs whose norm is near epsilon";
  const double magnitude = p.in_norm == ChannelNorm::l2 ? p.epsilon / std::sqrt(p.c) : std::sqrt(p.epsilon);
  pass.input.values.magnitude = static_cast<float>(std::min(2 * magnitude, 1.0));
  return pass;
}

// Normed values are near 1, so it takes the steps' factors to pass an activation's bends.
Pass large_gains(const Problem& p) {
  constexpr double gain = 32;
  Pass pass = random(p);
  pass.kind = Pass::Kind::extreme;
  pass.data = "data that reaches every branch of the activation";
  (p.has(StepKey::in_scale) ? pass.input_factor : pass.factor) = levels(gain, 33);
  pass.rules.input_gate_error *= p.has(StepKey::in_scale) ? gain : 1;
  return pass;
}

// No data is exact after a root.
std::vector<Pass> passes_for_channel_norm(const Problem& p, const Problem& pattern) {
  Planter planter(pattern);
  std::vector<Pass> passes{
      exact(p), random(p), non_finite(p, planter), far_mean(p), outliers(p, planter), near_epsilon(p)};
  for (Pass& pass : passes) pass.rules = bound_rules(p, false);
  passes[exact_pass].data = "data of signs";
  passes.push_back(large_gains(p));
  return passes;
}

std::vector<Pass> passes_for_sums(const Problem& p, const Problem& pattern, int most_rounds) {
  std::vector<Pass> passes{exact(p), random(p)};
  const auto add = [&](int64_t rounds, const auto& make) {
    for (int round = 0; round < std::min<int64_t>(rounds, most_rounds); ++round) {
      passes.push_back(make());
      passes.back().round = round;
    }
  };
  Planter planter(pattern);
  const int64_t plants = planter.count();
  const int64_t both_magnitudes = p.k == 1 && p.has_weights() ? 2 : 1;

  constexpr int64_t least_plants = 6;
  add(ceil_div(least_plants, plants), [&] { return non_finite(p, planter); });
  if (p.count(Like::input) > 1)
    add(ceil_div(least_plants / 2, plants), [&] { return non_finite_addends(p, planter); });
  if (p.taps() > 1) {
    for (const bool at_ends : {false, true}) passes.push_back(with_non_finite(p, planter.on_seams(at_ends)));
  }
  if (p.act().kind != Act::none || p.in_act().kind != Act::none) {
    constexpr int64_t least_samples = 128;
    int64_t samples = p.n * p.k * std::min(p.in_pixels(), p.out_pixels());
    if (p.in_act().kind != Act::none) samples = std::min(samples, p.input_elements());
    add(std::max<int64_t>(ceil_div(least_samples, samples), p.k == 1 ? 2 : 1), [&] { return wide(p); });
  }
  if (p.moment_groups > 0) passes.push_back(far_outputs(p));
  if (p.input().type != DType::f16) {
    add(1, [&] { return largest_inputs(p, planter); });
    // Any other `in_act` is allowed an absolute error, or takes such inputs below the normal floats.
    if (is_exact(p.in_act().kind)) add(both_magnitudes, [&] { return tiny_inputs(p); });
    // Summed weights could overflow, or cancel to below the normal floats.
    const bool keeps_weights = p.has_weights() && !p.upsamples;
    if (is_exact(p.in_act().kind) && keeps_weights) {
      // The largest weights drown all else in their channels, so among few they get a pass of their own.
      if (p.k < 8) passes.push_back(tiny_inputs(p));
      passes.back().weights.plants = planter.in_weights(static_cast<float>(largest_value(p.arithmetic)));
    }
    if (keeps_weights) add(1, [&] { return tiny_weights(p); });
  }
  if (p.input().type == DType::f16 && is_exact(p.in_act().kind))
    add(both_magnitudes, [&] { return subnormal_halves(p); });
  if (p.input().type == DType::f16 || p.output().type == DType::f16) {
    constexpr int64_t least_samples = 64, samples_per_channel = 16;
    add(ceil_div(least_samples, std::min(plants * p.k_per_group(), samples_per_channel * p.k)),
        [&] { return large_sums(p, planter); });
  }
  return passes;
}

}  // namespace

Pass pass_without_zeros(const Problem& layer) { return with_non_finite(layer, {}); }
Pass pass_of_signs(const Problem& layer) { return exact(layer); }
Pass pass_of_random_data(const Problem& layer) { return random(layer); }

const Filling& Pass::filling_of(const Tensor& tensor) const {
  if (!stages.empty()) return stages.at(std::max(tensor.stage, 1) - 1).filling_of(tensor);
  if (tensor.quantizer) return quantizers.at(static_cast<int>(*tensor.quantizer));
  if (!tensor.step) return tensor.like == Like::input ? input : weights;
  const StepDeclaration step = declaration_of(*tensor.step);
  if (step.effect == Effect::activation) return step.is_before ? input_parameter : parameter;
  if (step.effect == Effect::product) return step.is_before ? input_factor : factor;
  if (step.is_before) return tensor.like == Like::input ? input_addend : input_shift;
  return tensor.like == Like::output ? output_addend : channel_addend;
}

std::vector<Pass> passes_for(const Problem& layer, const Problem& pattern, int most_rounds) {
  if (layer.op == Op::norm_stats) return passes_for_norm_stats(layer);
  if (layer.op == Op::wgrad) return passes_for_wgrad(layer);
  std::vector<Pass> passes = layer.in_norm != ChannelNorm::none
                                 ? passes_for_channel_norm(layer, pattern)
                                 : passes_for_sums(layer, pattern, most_rounds);
  for (Pass& pass : passes) {
    pass.input_shift = {pass.input_addend.values};
    // It is an f32, and any other would leave a tiny input with more bits than its type has.
    if (pass.kind == Pass::Kind::extreme) pass.input_shift.values.draw = Draw::levels;
    // For an 8-bit output. Exact data then has ties, and some of any other saturates.
    pass.quantizers[static_cast<int>(QuantKey::y_scale)] = constant(pass.rules.exact_data ? 0.25 : 0.013);
    pass.quantizers[static_cast<int>(QuantKey::y_zero)] =
        constant(layer.output().type == DType::u8 ? 131 : -3);
  }
  return passes;
}

}  // namespace convtune
