#include "variants/chain/common/stage_list.h"

#include <algorithm>

#include "variants/common/costs.h"

namespace convtune::chain {

static_assert(most_listed_stages == most_stages);

Support supports_fusing(const Target& target) {
  const Problem& p = target.problem;
  if (!p.is_chain()) return Support::no("runs only chains");
  if (target.sizing != Sizing::fixed) return Support::no("has no size-generic form");
  if (p.rank == 3) return Support::no("takes only 1D and 2D chains");
  for (const Problem& stage : p.stages) {
    if (stage.pad_mode != PadMode::zeros) return Support::no("pads only with zeros");
    if (needs_wide_index(stage)) return Support::no("has only 32-bit offsets");
  }
  return Support::yes();
}

Support supports_tiles(const Target& target) {
  // Beyond these, packed weights would outgrow a kernel's offsets, or a window would take long to choose.
  constexpr int64_t most_weights = 1 << 22, most_phases = 256;
  if (Support support = supports_fusing(target); !support) return support;
  for (const Problem& stage : target.problem.stages) {
    const int64_t phases = stage.is_transposed() ? stage.h().stride * stage.w().stride : 1;
    if (phases > 1 && &stage != &target.problem.stages.back())
      return Support::no("enlarges an image only in the last stage");
    if (phases > most_phases || stage.weight_elements() > most_weights / stage.groups)
      return Support::no("takes only thin stages");
  }
  return Support::yes();
}

bool is_plain_pointwise(const Problem& stage) {
  return stage.op == Op::conv && stage.groups == 1 && std::ranges::all_of(stage.axes, is_pointwise);
}

SizedWindow shortest_window(const Problem& stage, const Axis& axis) {
  const SizedWindow window(axis, stage.is_transposed());
  if (!stage.is_transposed()) return window;
  SizedWindow shortest = window.for_all_phases(0);
  for (int64_t shift = 1; shift < axis.stride; ++shift) {
    if (window.for_all_phases(shift).taps < shortest.taps) shortest = window.for_all_phases(shift);
  }
  return shortest;
}

StageList stage_list(const Target& chain) {
  StageList list{.count = std::ssize(chain.problem.stages)};
  for (int s = 0; s < list.count; ++s) {
    list.layers[s] = layer_spec({chain.problem.stages[s], chain.device});
    std::ranges::fill(list.operand_numbers[s], -1);
  }
  for (const auto& [stage, key] : stage_operands(chain.problem).of_stages)
    list.operand_numbers[stage - 1][static_cast<int>(key)] = list.operand_count++;
  return list;
}

StageOperands stage_operands(const Problem& chain) {
  StageOperands operands;
  for (const Tensor& tensor : chain.tensors) {
    if (tensor.step) operands.of_stages.emplace_back(tensor.stage, *tensor.step);
  }
  return operands;
}

double instructions_to_finish(const Problem& stage) {
  const Act act = stage.act().kind;
  const double of_act = act == Act::relu || act == Act::relu6 ? 0.5
                        : act == Act::silu                    ? 3
                                                              : traits_of(act).instructions;
  return 0.5 + (stage.has(StepKey::scale) ? 1 : 0) + 2 * real(stage.residuals()) + of_act;
}

}  // namespace convtune::chain
