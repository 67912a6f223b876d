// Which layers make a chain, and what its tensors are.
#include <fmt/format.h>

#include <utility>

#include "base/error.h"
#include "ops/chain/parts.h"

namespace convtune {
namespace {

void check_ends(const Problem& chain) {
  const auto count = std::ssize(chain.stages);
  if (count < 2 || count > most_stages) {
    throw InputError(fmt::format("a chain has 2 to {} stages, not {}. {}.", most_stages, count,
                                 count < 2 ? "Write one layer as a spec of its own" : "Cut it in two"));
  }
  if (chain.is_quantized()) throw InputError("a chain takes no 8-bit type. Use f32, tf32, f16 or bf16.");
  if (chain.input().layout == Layout::gnhwc || chain.output().layout == Layout::gnhwc)
    throw InputError("a chain takes no gnhwc. Use nhwc or nchw.");
  if (chain.has_views()) throw InputError("a chain takes no views. Copy the tensor.");
}

void check_stage(const Problem& stage, bool is_first, bool is_last) {
  const bool is_norm = stage.in_norm == ChannelNorm::layer || stage.in_norm == ChannelNorm::rms;
  if (!stage.has_weights() && !(is_norm && is_last))
    throw InputError("only the last stage may be a bias_act, with in_norm=layer or rms. Use conv or deconv.");
  if (stage.is_quantized())
    throw InputError("a chain takes no 8-bit type, scale or zero point. Leave it out.");
  if (stage.has_views()) throw InputError("a chain takes no views. Copy the tensor.");
  if (!is_last && stage.moment_groups > 0)
    throw InputError("only the last stage gives moments. End the chain here.");
  if (is_norm && adds_own_input(stage)) throw InputError("a norm takes no residual=input. Use residual=1.");
  if (!is_first && (stage.has(StepKey::add) || stage.varies_by_item()))
    throw InputError("only the first stage takes add, or a vector for each item. Start a chain here.");
  if (!is_last && stage.residuals() > (adds_own_input(stage) ? 1 : 0)) {
    throw InputError(
        "only the last stage takes a residual or a gate, other than residual=input. End the chain here.");
  }
}

void check_own_residual(const Problem& stage) {
  const Tensor &input = stage.input(), &output = stage.output();
  if (input.shape() != output.shape() || input.layout != output.layout || input.type != output.type)
    throw InputError(
        "residual=input needs an output of the input's shape, type and layout. Between stages that is nhwc, "
        "so use that layout, or end the chain here with residual=1.");
}

// What lies between two stages is in nhwc, and in the type of the products.
Problem settled_stage(const Problem& chain, std::size_t index) {
  const bool is_first = index == 0, is_last = index + 1 == chain.stages.size();
  Problem stage = chain.stages[index];
  stage.rank = chain.rank, stage.n = chain.n, stage.arithmetic = chain.arithmetic;
  stage.c = is_first ? chain.c : chain.stages[index - 1].k;
  if (!stage.has_weights()) stage.k = stage.c;
  for (int a = 0; a < 3; ++a)
    stage.axes[a].in = is_first ? chain.axes[a].in : chain.stages[index - 1].axes[a].out;
  stage.input().layout = is_first ? chain.input().layout : Layout::nhwc;
  stage.output().layout = is_last ? chain.output().layout : Layout::nhwc;
  stage.output().type = is_last ? chain.output().type : chain.factor_type();
  check_stage(stage, is_first, is_last);
  const bool adds_input = adds_own_input(stage);
  stage = canonical(std::move(stage));
  if (adds_input) {
    check_own_residual(stage);
    add_own_input(stage);
  }
  return stage;
}

std::vector<Tensor> tensors_of(const std::vector<Problem>& stages) {
  std::vector<Tensor> tensors{stages.front().input()};
  for (int number = 1; number <= std::ssize(stages); ++number) {
    for (const Tensor& own : stages[number - 1].tensors) {
      if ((!own.step && own.like != Like::weights) || own.name == tensors[0].name) continue;
      Tensor& tensor = tensors.emplace_back(own);
      tensor.name = name_in_chain(own, number);
      tensor.stage = number;
    }
  }
  if (const Tensor* moments = stages.back().second_output()) tensors.push_back(*moments);
  tensors.push_back(stages.back().output());
  return tensors;
}

}  // namespace

std::string name_in_chain(const Tensor& tensor, int stage) {
  return stage == 0 || tensor.has_pixels() ? tensor.name : fmt::format("{}_{}", tensor.name, stage);
}

Problem canonical_chain(Problem chain) {
  check_ends(chain);
  for (std::size_t index = 0; index < chain.stages.size(); ++index) {
    try {
      chain.stages[index] = settled_stage(chain, index);
    } catch (const InputError& error) {
      throw InputError(fmt::format("stage {}: {}", index + 1, error.what()));
    }
  }
  const Problem &first = chain.stages.front(), &last = chain.stages.back();
  // It has the last stage's norm and moments, so that only a variant that claims those is offered it.
  Stage ends{.op = chain_op,
             .rank = chain.rank,
             .n = chain.n,
             .c = first.c,
             .k = last.k,
             .arithmetic = chain.arithmetic,
             .in_norm = last.in_norm,
             .moment_groups = last.moment_groups};
  for (int a = 0; a < 3; ++a) ends.axes[a] = {.in = first.axes[a].in, .out = last.axes[a].out};
  return {ends, tensors_of(chain.stages), chain.stages};
}

}  // namespace convtune
