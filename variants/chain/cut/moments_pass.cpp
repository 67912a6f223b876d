#include "variants/chain/cut/moments_pass.h"

#include <bit>
#include <optional>
#include <utility>

#include "variants/norm/geometry.cuh"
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
  // The workspace holds the parts of each item and group. A lane takes about four.
  const int64_t places = norm->problem.n * norm->problem.groups;
  const int64_t parts = pass.workspace_bytes.evaluate({}) / norm_sums_bytes / places;
  const int64_t joiners = std::min<int64_t>(std::bit_ceil<uint64_t>(ceil_div(parts, 4)), 32);
  pass.modules.at(0).source.path = "variants/chain/cut/moments.cu";
  pass.modules[0].source.constants["config.joiners"] = joiners;
  auto& join = std::get<KernelStep>(pass.steps.back());
  join.entry = "chain_join_moments", join.grid[0] = ceil_div(places * joiners, norm_joining_threads),
  join.shared_bytes = 0;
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
