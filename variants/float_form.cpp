#include "variants/float_form.h"

#include "variants/plan_builder.h"

namespace convtune {

Support has_float_form(const Problem& p) {
  if (!is_float(p.factor_type())) return Support::no("multiplies no 8-bit values");
  if (p.has(QuantKey::w_zero)) return Support::no("takes no w_zero");
  if (p.has(QuantKey::w_scale) && p.has(StepKey::scale))
    return Support::no("takes w_scale or scale, not both");
  return Support::yes();
}

Target float_form(Target target) {
  Problem& p = target.problem;
  if (p.has(QuantKey::w_scale)) p.set({StepKey::scale});
  target.has_one_scale = p.grain(QuantKey::w_scale) == Grain::tensor;
  p.grains = {};
  if (!is_float(p.output().type)) p.output().type = DType::f32, p.output().view = {};
  p = canonical(std::move(p));
  return target;
}

void complete_float_form(const Target& given, Plan& plan) {
  constexpr int threads = 256, outputs_per_thread = 4;  // as in the kernel
  if (is_float(given.problem.output().type)) return;
  PlanBuilder builder(given, {});
  const Expr outputs = builder.extents().n * builder.extents().out_pixels() * given.problem.k;
  builder.reserve_workspace(plan.workspace_bytes);
  const BufferRef real = builder.reserve_workspace(outputs * size_of(DType::f32));
  builder.use_kernel_file("variants/common/quantize_output.cu");
  builder.launch("quantize_output", {.blocks = ceil_div(outputs, threads * outputs_per_thread),
                                     .threads = threads,
                                     .overlaps = true,
                                     .arguments = with_quantization({.input = real})});
  const Plan pass = std::move(builder).finish();

  for (Step& step : plan.steps) reroute(step, Slot::output, real);
  std::get<KernelStep>(plan.steps.emplace_back(pass.steps[0])).module = static_cast<int>(plan.modules.size());
  plan.modules.push_back(pass.modules[0]);
  plan.guards.insert(plan.guards.end(), pass.guards.begin(), pass.guards.end());
  plan.workspace_bytes = pass.workspace_bytes;
}

}  // namespace convtune
