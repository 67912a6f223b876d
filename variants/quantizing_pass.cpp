#include "variants/quantizing_pass.h"

#include "variants/plan_builder.h"

namespace convtune {

void add_quantizing_pass(const Target& target, Plan& plan) {
  constexpr int threads = 256, outputs_per_thread = 4;  // as in the kernel
  PlanBuilder builder(target, {});
  const Expr outputs = builder.extents().n * builder.extents().out_pixels() * target.problem.k;
  builder.reserve_workspace(plan.workspace_bytes);
  const BufferRef real = builder.reserve_workspace(outputs * size_of(DType::f32));
  builder.use_kernel_file("variants/common/quantize_output.cu");
  builder.launch("quantize_output", {.blocks = ceil_div(outputs, threads * outputs_per_thread),
                                     .threads = threads,
                                     .overlaps = true,
                                     .arguments = {Routing{.input = real}}});
  const Plan pass = std::move(builder).finish();

  for (Step& step : plan.steps) reroute(step, Slot::output, real);
  std::get<KernelStep>(plan.steps.emplace_back(pass.steps[0])).module = static_cast<int>(plan.modules.size());
  plan.modules.push_back(pass.modules[0]);
  plan.guards.insert(plan.guards.end(), pass.guards.begin(), pass.guards.end());
  plan.workspace_bytes = pass.workspace_bytes;
}

}  // namespace convtune
