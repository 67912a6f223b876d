#include "variants/chain/cut/moments_pass.h"

#include <optional>
#include <utility>

#include "variants/registry.h"

namespace convtune::chain {
namespace {

// The norm_stats whose sums it takes.
std::optional<Target> statistics_for(const Target& chain, StageRange stages) {
  const Problem& p = chain.problem;
  if (p.moment_groups == 0 || stages.first < std::ssize(p.stages)) return std::nullopt;
  Problem norm{{.op = Op::norm_stats,
                .rank = p.rank,
                .n = p.n,
                .c = p.k,
                .k = p.k,
                .groups = p.moment_groups,
                .arithmetic = arithmetic_of(p.output().type),
                .epsilon = 1}};
  for (int a = 0; a < 3; ++a) norm.axes[a].in = p.axes[a].out;
  norm.input().layout = p.output().layout;
  return Target{canonical(std::move(norm)), chain.device};
}

}  // namespace

void add_moments_pass(const Target& chain, StageRange stages, Plan& part) {
  const std::optional<Target> norm = statistics_for(chain, stages);
  if (!norm) return;
  const Variant& variant = find_variant("norm_stats");
  Plan pass = variant.plan(*norm, variant.configs(*norm, nullptr).configs.at(0));
  pass.modules.at(0).source.path = "variants/chain/cut/moments.cu";
  std::get<KernelStep>(pass.steps.back()).entry = "chain_join_moments";
  for (Step& step : pass.steps) {
    auto& launch = std::get<KernelStep>(step);
    launch.module = static_cast<int>(part.modules.size());
    launch.arguments = {Routing{.input = {Slot::output}, .output = {Slot::second_output}}};
    part.steps.push_back(std::move(step));
  }
  part.modules.push_back(std::move(pass.modules[0]));
  part.workspace_bytes = max(part.workspace_bytes, pass.workspace_bytes);
}

double moments_pass_us(const Target& chain, StageRange stages) {
  const std::optional<Target> norm = statistics_for(chain, stages);
  return norm ? find_variant("norm_stats").configs(*norm, nullptr).estimates_us.at(0) : 0;
}

}  // namespace convtune::chain
