// Each pass chooses the stored values of the input and the weights. The scales then follow from the size of
// a typical sum, so that the outputs neither saturate throughout nor hide a single term.
#include "tuner/verify/quantized_passes.h"

#include <algorithm>
#include <cmath>

#include "tuner/verify/planter.h"

namespace convtune {
namespace {

// Stored values and their zero points.
struct Factors {
  Values values, zeros;

  double offset() const { return std::abs(values.mean - zeros.mean) + zeros.magnitude; }
  double spread() const {
    return values.magnitude * (values.draw == Draw::levels && values.levels == 2 ? 1 : 0.6);
  }
};

Values levels(double mean, double magnitude, int count = 2) {
  return {.levels = count, .magnitude = static_cast<float>(magnitude), .mean = static_cast<float>(mean)};
}

Values uniform(double mean, double magnitude) {
  Values values = levels(mean, magnitude);
  values.draw = Draw::uniform;
  return values;
}

double power_of_two_above(double value) { return std::exp2(std::ceil(std::log2(value))); }
double middle_of(DType type) { return (lowest_value(type) + largest_value(type)) / 2; }
double half_range_of(DType type) { return largest_value(type) - middle_of(type); }

// It is odd, so that adding it before the rounding moves a tie.
Values zeros_of(const Problem& p, QuantKey key) {
  if (!p.has(key)) return levels(0, 0);
  return levels(p.types().of(key) == DType::u8 ? 131 : -3, p.grain(key) == Grain::channel ? 1 : 0);
}

// As near to their zero points as they can be without meeting them.
Factors least(const Problem& p, QuantKey zero) {
  const Values zeros = zeros_of(p, zero);
  if (p.types().of(zero) == DType::u8 && !p.has(zero)) return {levels(1.5, 0.5), zeros};
  return {levels(zeros.mean, zeros.magnitude + 1), zeros};
}

Factors any(const Problem& p, QuantKey zero) {
  const DType type = p.types().of(zero);
  if (is_float(type)) return {uniform(0, std::sqrt(3.0)), levels(0, 0)};
  // Beyond the range, so that an input that is quantised on load saturates.
  return {uniform(middle_of(type), 1.05 * half_range_of(type)), zeros_of(p, zero)};
}

// The ends of the range, with any zero point at one of them.
Factors farthest(const Problem& p, QuantKey zero) {
  const DType type = p.types().of(zero);
  if (is_float(type)) return least(p, zero);
  const double end = zero == QuantKey::x_zero ? lowest_value(type) : largest_value(type);
  return {levels(middle_of(type), half_range_of(type)), levels(p.has(zero) ? end : 0, 0)};
}

// Many lie halfway between two stored values. Where the input is stored as it is, half of the sums are odd.
Factors halves(const Problem& p) {
  const Values zeros = zeros_of(p, QuantKey::x_zero);
  if (p.factor_type() == DType::e4m3 && p.own_input_type) return {levels(0, 32, 65), zeros};
  return {levels(zeros.mean, 2, 9), zeros};
}

// A product with the reciprocal of 7 misses some ties.
enum class Data { exact, with_ties, with_sevenths, inexact };

Pass pass_of(const Problem& p, std::string_view name, Data data, const Factors& x, const Factors& w) {
  const bool is_exact = data != Data::inexact;
  const auto terms = static_cast<double>(terms_per_output(p));
  const double typical_sum = x.offset() * w.offset() * terms +
                             (x.offset() + x.spread()) * (w.offset() + w.spread()) * std::sqrt(terms);
  // The part of a sum that makes one step of an 8-bit output. A few outputs then saturate.
  const DType out = p.output().type;
  const double least_step = data == Data::with_sevenths ? 16 : data == Data::with_ties ? 2 : 1;
  const double step = std::max(power_of_two_above(typical_sum / half_range_of(out)), least_step) *
                      (data == Data::with_sevenths ? 0.875 : 1);
  // The real value of a sum of 1. Typical ones are then near 1, where no activation is flat.
  const bool is_scaled = p.has(QuantKey::x_scale) || p.has(QuantKey::w_scale);
  const double gain = !is_scaled                                   ? 1
                      : is_8_bit(out) && !p.has(QuantKey::y_scale) ? 1 / step
                                                                   : 1 / power_of_two_above(typical_sum);
  const double skew = is_exact ? 1 : 0.83;
  const double x_scale = !p.has(QuantKey::x_scale) ? 1 : skew * (p.has(QuantKey::w_scale) ? 0.25 : gain);
  const double w_scale = gain / x_scale, addend = power_of_two_above(typical_sum) * gain / 4;
  const auto around_zero = [&](double magnitude, int count) -> Filling {
    return {is_exact ? levels(0, magnitude, count) : uniform(0, magnitude)};
  };

  Pass pass{.kind = Pass::Kind::ordinary,
            .data = std::string(name),
            .flaw = "it misses the ordinary error bound",
            .rules = bound_rules(p, is_exact),
            .input = {x.values},
            .weights = {w.values},
            .factor = around_zero(1, 2),
            .channel_addend = around_zero(addend, 17),
            .output_addend = around_zero(addend, 9),
            .parameter = around_zero(0.5, 9)};
  if (p.own_input_type) {
    Values& real = pass.input.values;
    real.mean = static_cast<float>((real.mean - x.zeros.mean) * x_scale);
    real.magnitude *= static_cast<float>(x_scale);
  }
  pass.quantizers = {{{levels(x_scale, 0)},
                      {x.zeros},
                      {is_exact ? levels(0.75 * w_scale, 0.25 * w_scale) : uniform(w_scale, w_scale / 3)},
                      {w.zeros},
                      {levels(step * gain * skew / (is_exact && p.has(QuantKey::w_scale) ? 2 : 1), 0)},
                      {zeros_of(p, QuantKey::y_zero)}}};
  return pass;
}

}  // namespace

std::vector<Pass> passes_for_quantized(const Problem& p, const Problem& pattern) {
  constexpr QuantKey x = QuantKey::x_zero, w = QuantKey::w_zero;
  std::vector<Pass> passes{pass_of(p, "exact data", Data::exact, least(p, x), least(p, w)),
                           pass_of(p, "random data", Data::inexact, any(p, x), any(p, w))};
  if (!is_integer(p.input().type)) {
    Planter planter(pattern);
    for (std::vector<Plant> plants :
         {planter.in_input({INFINITY, NAN, -INFINITY}), planter.on_seams(false), planter.on_seams(true)}) {
      Pass& pass =
          passes.emplace_back(pass_of(p, "data with Inf and NaN", Data::inexact, least(p, x), least(p, w)));
      pass.kind = Pass::Kind::non_finite;
      pass.flaw = "it loses an Inf or NaN that an output reads";
      pass.input.plants = std::move(plants);
    }
  }
  for (Pass pass : {pass_of(p, "data with ties", Data::with_ties, halves(p), least(p, w)),
                    pass_of(p, "the ends of the range", Data::inexact, farthest(p, x), farthest(p, w))}) {
    pass.kind = Pass::Kind::extreme;
    passes.push_back(std::move(pass));
  }
  if (p.has(QuantKey::y_scale)) {
    const Values zeros = zeros_of(p, x);
    Pass& pass =
        passes.emplace_back(pass_of(p, "ties by a y_scale that is no power of two", Data::with_sevenths,
                                    {levels(zeros.mean, 16, 33), zeros}, least(p, w)));
    pass.kind = Pass::Kind::extreme;
  }
  return passes;
}

}  // namespace convtune
