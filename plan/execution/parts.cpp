// How an Executable shares out a chain's tensors among its parts, and its packed weights among its stages.
#include <algorithm>

#include "base/error.h"
#include "plan/execution/executable.h"

namespace convtune {

void Executable::find_parts() {
  const auto stages = static_cast<int>(problem_.stages.size());
  parts_.clear();
  if (plan().parts.empty()) {
    parts_.push_back({problem_, {1, stages}});
    return;
  }
  const auto claim = [&](std::span<ReadyStep>& left, int count) {
    if (count < 0 || count > std::ssize(left)) throw BuildError("the Plan's parts name steps that it lacks");
    for (ReadyStep& step : left.first(count)) step.part = parts_.size();
    left = left.subspan(count);
  };
  std::span<ReadyStep> steps = steps_, pack_steps = pack_steps_;
  Address input{Slot::input, 0};
  int done = 0;
  for (const PlanPart& part : plan().parts) {
    if (part.stages < 1 || part.stages > stages - done)
      throw BuildError("the Plan names a stage that the layer lacks");
    claim(steps, part.steps);
    claim(pack_steps, part.pack_steps);
    const StageRange range{done + 1, done + part.stages};
    const Address output{part.output.slot, part.output.offset_bytes.evaluate(extent_values(problem_))};
    parts_.push_back({part_of(problem_, range), range, part.weights_start, input, output,
                      adds_own_input(problem_.stage(range.first))});
    input = output, done = range.last;
  }
  if (done < stages) throw BuildError("the Plan's parts leave out a stage");
}

Bindings Executable::ReadyPart::share_of(const Bindings& whole) const {
  const auto between = [&](const Address& at) {
    return static_cast<std::byte*>(whole.workspace) + at.offset_bytes;
  };
  Bindings own{.input = input.slot == Slot::input ? whole.input : between(input),
               .packed_weights = static_cast<const std::byte*>(whole.packed_weights) + weights_start,
               .output = output.slot == Slot::output ? whole.output : between(output),
               .workspace = whole.workspace,
               .second_output = whole.second_output};
  if (problem.is_chain()) {
    std::copy_n(whole.stage_operands.begin() + stages.first - 1, stages.count(), own.stage_operands.begin());
  } else {
    own.operands = whole.operands_of(stages.first);
    if (adds_input) own.operands[static_cast<int>(StepKey::residual)] = own.input;
  }
  return own;
}

bool Executable::packs(const ReadyStep& step, int stage) const {
  const ReadyPart& part = parts_[step.part];
  const int own = part.problem.is_chain() ? std::get<Routed>(step.arguments.at(0)).stage : 1;
  return part.stages.first + own - 1 == stage;
}

int64_t Executable::weights_start(int stage) const {
  for (const ReadyStep& step : pack_steps_) {
    if (!packs(step, stage)) continue;
    const ReadyPart& part = parts_[step.part];
    return part.weights_start +
           (part.problem.is_chain() ? std::get<Routed>(step.arguments.at(0)).output.offset_bytes : 0);
  }
  return plan().packed_weight_bytes;
}

}  // namespace convtune
