#include "tuner/verify/chain_passes.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace convtune {
namespace {

Filling around(float mean, float spread) {
  return {{.draw = Draw::uniform, .magnitude = spread, .mean = mean}};
}

// `fill` gives the data of one stage, from that stage and its number.
template <class Fill>
Pass chain_pass(const Problem& chain, Pass::Kind kind, std::string data, Fill fill) {
  Pass pass{.kind = kind, .data = std::move(data)};
  for (int number = 1; number <= std::ssize(chain.stages); ++number) {
    Pass& own = pass.stages.emplace_back(fill(chain.stage(number), number));
    own.rules = bound_rules(chain.stage(number), false);  // what an earlier stage leaves is never exact data
    own.input_shift = own.input_addend;
  }
  return pass;
}

// The tap by which an output reads the input at its own place, or the nearest to that.
int64_t central_tap(const Stage& stage) {
  int64_t tap = 0;
  for (const Axis& axis : stage.axes)
    tap = tap * axis.filter + std::clamp<int64_t>(axis.pad / axis.dilation, 0, axis.filter - 1);
  return tap;
}

// As few weights as read each input channel and reach each output channel. They are positive, so that no
// activation cuts a channel off, and no powers of two, so that a value that was not rounded gives another
// product.
std::vector<Plant> relaying_weights(const Problem& stage) {
  const Stage written = as_written(stage);
  const int64_t inputs = written.c_per_group(), outputs = written.k_per_group(), tap = central_tap(written);
  const auto [a_step, b_step, tap_step] = weight_strides(stage, WeightLayout::rsck);
  const auto terms = static_cast<float>(std::bit_floor(static_cast<uint64_t>(ceil_div(inputs, outputs))));
  std::vector<Plant> plants;
  for (int64_t group = 0; group < written.groups; ++group) {
    for (int64_t i = 0; i < std::max(inputs, outputs); ++i) {
      const int64_t offset = stage.has_transposed_weights()
                                 ? (group * inputs + i % inputs) * a_step + i % outputs * b_step
                                 : (group * outputs + i % outputs) * a_step + i % inputs * b_step;
      plants.push_back({offset + tap * tap_step, (i % 2 == 0 ? 1.25F : 0.75F) / terms});
    }
  }
  std::ranges::sort(plants, {}, &Plant::offset);
  return plants;
}

// Its few terms and mild steps add next to no uncertainty, and hide no value of the stages before it.
Pass relaying(const Problem& stage) {
  Pass pass = pass_of_random_data(stage);
  if (stage.has_weights()) pass.weights = {{.magnitude = 0}, relaying_weights(stage)};
  pass.factor = pass.input_factor = around(1, 0.25);
  pass.channel_addend = pass.input_addend = around(0.125, 0.125);
  pass.output_addend = around(1, 0.25);
  return pass;
}

// Every weight counts alike, and the bias keeps most sums from where an activation is flat.
Pass isolated(const Problem& stage) {
  Pass pass = relaying(stage);
  pass.weights = pass_of_signs(stage).weights;
  pass.channel_addend = around(1, 0.5);
  return pass;
}

// Whether no activation leaves any doubt of what becomes of an infinity.
bool carries_infinities(const Problem& chain) {
  const auto is_clear = [](const Activation& act) {
    const double parameter = parameter_of(act, 1);
    return !is_indeterminate(act.kind, parameter, INFINITY) &&
           !is_indeterminate(act.kind, parameter, -INFINITY);
  };
  return std::ranges::all_of(chain.stages, [&](const Problem& stage) {
    return is_clear(stage.in_act()) && is_clear(stage.act()) && !stage.upsamples &&
           stage.in_norm == ChannelNorm::none;
  });
}

// One plant, since the filters together spread it far.
Pass with_plant(const Problem& chain, Plant plant) {
  Pass pass = chain_pass(chain, Pass::Kind::non_finite, "data with Inf and NaN",
                         [](const Problem& stage, int) { return pass_without_zeros(stage); });
  pass.stages.front().input.plants = {plant};
  return pass;
}

}  // namespace

std::vector<Pass> passes_for_chain(const Problem& chain) {
  constexpr auto ordinary = Pass::Kind::ordinary;
  std::vector<Pass> passes{
      chain_pass(chain, ordinary, "data of signs",
                 [](const Problem& stage, int) { return pass_of_signs(stage); }),
      chain_pass(chain, ordinary, "random data",
                 [](const Problem& stage, int) { return pass_of_random_data(stage); }),
      with_plant(chain, {0, NAN}),
      with_plant(chain, {chain.input_elements() - 1, carries_infinities(chain) ? INFINITY : NAN})};
  for (int focus = 1; focus <= std::ssize(chain.stages); ++focus) {
    passes.push_back(chain_pass(chain, ordinary, fmt::format("data that isolates stage {}", focus),
                                [&](const Problem& stage, int number) {
                                  return number == focus ? isolated(stage) : relaying(stage);
                                }));
  }
  if (chain.moment_groups > 0 && chain.stages.back().has(StepKey::bias)) {
    Pass& far = passes.emplace_back(Pass(passes[random_pass]));
    far.data = "outputs whose mean is far above their spread";
    far.stages.back().channel_addend.values.mean =
        static_cast<float>(std::min(1 / (2 * unit_roundoff(chain.output().type)), 0x1p12));
  }
  return passes;
}

}  // namespace convtune
