// The layer's steps on a device. What ops/steps.h declares of each says how it is taken.
#pragma once

#include "plan/activation.cuh"
#include "variants/common/layer.cuh"

using convtune::Effect;
using convtune::Like;

// Calls visit.operator()<key>() for each step that the layer takes after its op, in order.
template <class L = layer, int code = 0, class Visit>
INLINE void for_each_step_after(Visit visit) {
  if constexpr (code < convtune::step_key_count) {
    constexpr auto key = static_cast<StepKey>(code);
    if constexpr (L::template step<key>.present && !declaration_of(key).is_before)
      visit.template operator()<key>();
    for_each_step_after<L, code + 1>(visit);
  }
}

// How many of the steps before this one `counts`, of those that are declared to come after the op.
template <class Counts>
INLINE constexpr int count_earlier(StepKey key, Counts counts) {
  int count = 0;
  for (int code = 0; code < static_cast<int>(key); ++code)
    count += !declaration_of(static_cast<StepKey>(code)).is_before && counts(code) ? 1 : 0;
  return count;
}

// Whether the step is the first that the layer takes after its op.
template <StepKey key, class L = layer>
constexpr bool comes_first = L::template step<key>.present&& count_earlier(key, [](int code) -> bool {
  return L::spec.steps[code].present;
}) == 0;

// Its number among the steps that may have a value for each output channel.
template <StepKey key>
constexpr int vector_number = count_earlier(key, [](int code) {
  return declaration_of(static_cast<StepKey>(code)).operand == Like::output_channels;
});
constexpr int most_vectors = vector_number<StepKey::end>;

template <StepKey key, class L = layer>
constexpr Act act_of = static_cast<Act>(L::template step<key>.act);

template <StepKey key, class L = layer>
INLINE float number_of() {
  constexpr u32 bits = L::template step<key>.number_bits;
  return __uint_as_float(bits);
}

// Whether the step has a value for each channel in this layer.
template <StepKey key, class L = layer>
constexpr bool has_vector = declaration_of(key).effect == Effect::activation
                                ? traits_of(act_of<key, L>).vector != nullptr
                                : L::template has<key> &&
                                      (declaration_of(key).operand == Like::output_channels ||
                                       declaration_of(key).operand == Like::input_channels);

// Whether that vector has one value for all channels: see Variant::as_seen().
template <StepKey key, class L = layer>
constexpr bool is_one_value = key == StepKey::scale&& L::spec.has_one_scale;

// The named fields share a line of the constant cache with the input's address. Any other line is first read
// after the wait for earlier kernels, and its miss holds up the loads that follow.
template <StepKey key>
INLINE const float* vector_of(const KernelArgs& args) {
  if constexpr (key == StepKey::bias) return args.bias;
  if constexpr (key == StepKey::scale) return args.scale;
  if constexpr (key == StepKey::act) return args.slopes;
  return static_cast<const float*>(args.operand(key));
}

// `Result` is the type that the value is rounded to. An activation without a vector ignores `operand`.
template <StepKey key, class Result, class L = layer>
INLINE float take_step(float value, float operand) {
  constexpr Effect effect = declaration_of(key).effect;
  if constexpr (effect == Effect::sum)
    return number_of<key, L>() == 1 ? value + operand : fmaf(operand, number_of<key, L>(), value);
  if constexpr (effect == Effect::product) return value * operand;
  if constexpr (key == StepKey::act && act_of<key, L> == Act::silu && sizeof(Result) == 2)
    return fast_silu(value);
  return activate<act_of<key, L>, Result>(value, has_vector<key, L> ? operand : number_of<key, L>());
}
