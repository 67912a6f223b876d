#include "variants/chain/cut/concatenation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/spec.h"

namespace convtune::chain {
namespace {

void append(Plan& whole, Plan part, int stages) {
  const int64_t weights_start = round_up(whole.packed_weight_bytes, stage_weights_alignment);
  whole.parts.push_back(
      {stages, static_cast<int>(part.steps.size()), static_cast<int>(part.pack_steps.size()), weights_start});
  whole.packed_weight_bytes = weights_start + part.packed_weight_bytes;

  const auto first_module = static_cast<int>(whole.modules.size());
  std::ranges::move(part.modules, std::back_inserter(whole.modules));
  for (Step& step : part.steps) {
    if (auto* kernel = std::get_if<KernelStep>(&step)) kernel->module += first_module;
    whole.steps.push_back(std::move(step));
  }
  for (KernelStep& step : part.pack_steps)
    whole.pack_steps.emplace_back(std::move(step)).module += first_module;

  whole.workspace_bytes = max(whole.workspace_bytes, part.workspace_bytes);
  whole.alignment = std::max(whole.alignment, part.alignment);
  whole.numerics.partial_roundoff = std::max(whole.numerics.partial_roundoff, part.numerics.partial_roundoff);
  whole.numerics.normwise_error = std::max(whole.numerics.normwise_error, part.numerics.normwise_error);
  whole.deterministic = whole.deterministic && part.deterministic;
}

}  // namespace

Plan concatenation(const Problem& chain, std::vector<Plan> parts) {
  Plan whole{.spec = to_spec(chain), .architecture = parts.at(0).architecture, .alignment = 1};
  // Two buffers take turns, which leaves the most of the L2 cache.
  std::array<int64_t, 2> buffer_bytes{};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Problem problem = parse_spec(parts[i].spec);
    if (i + 1 < parts.size())
      buffer_bytes[i % 2] = std::max(buffer_bytes[i % 2], problem.output().span_bytes());
    append(whole, std::move(parts[i]), std::max(static_cast<int>(problem.stages.size()), 1));
  }
  // They lie behind what the parts need for themselves, which starts at 0 for each.
  for (std::size_t turn = 0; turn < buffer_bytes.size(); ++turn) {
    const Expr start = round_up(whole.workspace_bytes, Expr(workspace_alignment));
    for (std::size_t i = turn; i + 1 < parts.size(); i += 2) whole.parts[i].output = {Slot::workspace, start};
    whole.workspace_bytes = start + buffer_bytes[turn];
  }
  return whole;
}

}  // namespace convtune::chain
