#include "ops/error_bound.h"

#include <algorithm>

#include "ops/problem.h"

namespace convtune {
namespace {

int64_t linear_steps(const std::vector<StageStep>& steps) {
  return std::ranges::count(steps, Act::none, [](const StageStep& step) { return step.act.kind; });
}

}  // namespace

BoundRules bound_rules(const Problem& p, bool exact_data) {
  // A loaded input is rounded back to its type, as a separate layer before this one would round it.
  const Act in_act = p.in_act().kind;
  const bool is_normed = p.in_norm != ChannelNorm::none;
  const bool exact_input = is_exact(in_act) && !is_normed && (exact_data || linear_steps(p.before) == 0);
  const double own_roundoff =
      with_declaration(in_act, [](auto act) { return decltype(act)::input_roundoff; });
  // A sum may cancel what an earlier step has rounded, and a product may fall among f16's subnormal values.
  const bool may_cancel = !exact_data && (p.has(StepKey::in_scale) || linear_steps(p.before) > 1);
  const double weight_roundoff = p.upsamples && !exact_data ? unit_roundoff(p.input().type) : 0;
  // Of a sum of squares, its root and a quotient. As a share of the deviation, it also covers the mean.
  const double norm_roundoff = is_normed ? 0x1p-20 : 0;
  const bool tf32 = p.arithmetic == Arithmetic::tf32;
  // A sum of integers is exact, so only its conversion and its scales round.
  const int64_t scale_roundings = 8;
  const int64_t roundings =
      (is_integer(p.factor_type()) ? 0 : terms_per_output(p)) + (p.is_quantized() ? scale_roundings : 0);
  return {.arithmetic = p.arithmetic,
          .out_type = is_float(p.output().type) ? p.output().type : DType::f32,
          .exact_data = exact_data,
          .tf32_products = tf32 && p.multiplies(),
          .terms = static_cast<double>(roundings + linear_steps(p.after) - (p.has(StepKey::gate) ? 1 : 0) -
                                       (p.has(StepKey::late_residual) ? 1 : 0)),
          .input_roundoff =
              weight_roundoff + norm_roundoff +
              (exact_input ? 0 : own_roundoff + 2 * unit_roundoff(tf32 ? DType::f16 : p.input().type)),
          .input_gate_error =
              (has_relative_error(in_act) ? 0 : 0x1p-19) + (may_cancel ? 0x1p-20 : 0) + 2 * norm_roundoff};
}

}  // namespace convtune
