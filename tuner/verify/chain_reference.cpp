#include "tuner/verify/chain_reference.h"

#include <algorithm>
#include <utility>

#include "ops/chain/parts.h"
#include "tuner/verify/kernels/launch.h"

namespace convtune {
namespace {

int64_t most_inputs(const Problem& chain) {
  int64_t most = 0;
  for (const Problem& stage : chain.stages) most = std::max(most, stage.input_elements());
  return most;
}

}  // namespace

int64_t ChainReference::scratch_bytes(const Problem& chain) {
  const int buffers = std::ranges::any_of(chain.stages, adds_own_input) ? 3 : 2;
  return buffers * most_inputs(chain) * int64_t{sizeof(Uncertain)};
}

void ChainReference::expect(const Problem& chain, std::vector<ChainStageArgs> stages) const {
  const Buffer scratch = device_.allocate(scratch_bytes(chain));
  auto* inputs = reinterpret_cast<Uncertain*>(scratch.get());
  Uncertain* outputs = inputs + most_inputs(chain);
  Uncertain* const residuals = outputs + most_inputs(chain);
  for (std::size_t s = 0; s < stages.size(); ++s, std::swap(inputs, outputs)) {
    stages[s].inputs = inputs, stages[s].outputs = outputs;
    stages[s].residuals = adds_own_input(chain.stages[s]) ? residuals : nullptr;
    if (chain.stages[s].in_norm != ChannelNorm::none)
      launch_over(device_, *module_, "verifier_stage_norms", chain.n * chain.stages[s].in_pixels(),
                  stages[s]);
    if (s == 0 || stages[s].residuals != nullptr || !chain.stages[s].has_plain_input())
      launch_over(device_, *module_, "verifier_stage_inputs", chain.stages[s].input_elements(), stages[s]);
    launch_over(device_, *module_, "verifier_stage_outputs", stages[s].stage.count, stages[s]);
  }
  device_.synchronize(device_.stream());
}

}  // namespace convtune
