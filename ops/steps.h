// The steps that a stage may take before and after its op, each declared once. A step changes one value by
// one operand. Their code for a GPU is in variants/common/input.cuh and epilogue.cuh. Host code and kernels
// share this file, so it uses no library beyond <math.h>.
#pragma once

#include "ops/activations.h"

namespace convtune {

// What gives a tensor its shape.
enum class Like {
  input,
  output,
  weights,
  input_channels,
  output_channels,
  moments,
  gradient,
  weight_gradient,
  bias_gradient,
  quantization
};

// The reference's formula and the error allowance follow from it: see ops/error_bound.h.
enum class Effect { sum, product, activation };

// In the order in which they are applied.
enum class StepKey { add, in_scale, in_shift, in_act, scale, bias, residual, act, gate, late_residual, end };
constexpr int step_key_count = static_cast<int>(StepKey::end);

struct StepDeclaration {
  const char* key;  // in a spec. It names the operand too, unless that is an activation's
  bool is_before;
  Effect effect;
  Like operand;  // of an activation, if it has a vector

  constexpr bool may_vary_by_item() const {
    return operand == Like::input_channels && effect != Effect::activation;
  }
};

constexpr StepDeclaration declaration_of(StepKey key) {
  constexpr bool before = true, after = false;
  switch (key) {
    case StepKey::add: return {"add", before, Effect::sum, Like::input};
    case StepKey::in_scale: return {"in_scale", before, Effect::product, Like::input_channels};
    case StepKey::in_shift: return {"in_shift", before, Effect::sum, Like::input_channels};
    case StepKey::in_act: return {"in_act", before, Effect::activation, Like::input_channels};
    case StepKey::scale: return {"scale", after, Effect::product, Like::output_channels};
    case StepKey::bias: return {"bias", after, Effect::sum, Like::output_channels};
    case StepKey::residual: return {"residual", after, Effect::sum, Like::output};
    case StepKey::gate: return {"gate", after, Effect::product, Like::output};
    case StepKey::late_residual: return {"late_residual", after, Effect::sum, Like::output};
    default: return {"act", after, Effect::activation, Like::output_channels};
  }
}

struct StageStep {
  StepKey key;
  Activation act;        // if that is its effect
  bool by_item = false;  // its vector has a row for each item
  float factor = 1;      // on the operand of `residual`

  constexpr float number() const {
    return declaration_of(key).effect == Effect::activation ? act.number : factor;
  }
  bool operator==(const StageStep&) const = default;
};

}  // namespace convtune
