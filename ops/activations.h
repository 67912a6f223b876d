// The activations, each declared once: its name in a spec, its operand, its formula and its error allowance.
// Their code for a GPU is in plan/activation.cuh.
// Host code and kernels share this file, so it uses no library beyond <math.h>.
#pragma once

#include "ops/element_math.h"

namespace convtune {

// Stored Plans hold these values: add to the end only.
enum class Act {
  none,
  relu,
  relu6,
  silu,
  gelu,
  tanh,
  sigmoid,
  hardswish,
  prelu,
  prelu_per_channel,
  mish,
  elu,
  gelu_tanh,
  snake,
  end
};
constexpr int activation_count = static_cast<int>(Act::end);

struct Activation {
  Act kind = Act::none;
  float number = 0;  // if it takes one

  bool operator==(const Activation&) const = default;
};

// An activation has at most one parameter: a number in the spec, or an f32 vector with a value for each
// channel.
struct ActivationTraits {
  static constexpr double never = 0x1.fffffffffffffp1023;

  const char* name;
  bool takes_number = false;
  float usual_number = 0;        // unless it is 0, a spec may leave it out
  const char* vector = nullptr;  // its tensor's name, which before the op starts with `in_`
  // Beyond these it is constant, to well within its own error.
  double flat_below = -never, flat_above = never;
  bool vanishes_below = true;  // if it is indeterminate at -Inf: whether its limit there is 0, or else -Inf
  int instructions = 10;       // roughly, on a GPU
};

namespace activations {

// One evaluation: y is the exact result, and `ulp` the roundoff of the type that takes it, or at least 2^-22.
struct Sample {
  double z, y, parameter, ulp;
};

// A declaration has traits() and value(), and inherits what it does not say of these.
struct Smooth {
  static constexpr bool is_exact = false;
  // Whether its error is a small share of its result, however close that is to 0.
  static constexpr bool has_relative_error = false;
  // Before the op: what it may err by beyond two roundings, as a share of its result.
  static constexpr double input_roundoff = 0;
  // How far from y a correct kernel may land, before it rounds: a few ulps, and one in a gate that multiplies
  // z.
  static double error(const Sample& at) { return at.ulp * (4 * fabs(at.y) + fabs(at.z)); }
  // A bound on its derivative.
  static double steepest(double /*parameter*/) { return 1.5; }
  // Whether, for this infinite z, it is Inf times 0 in some usual formula and its limit in another.
  static bool is_indeterminate(double z, double /*parameter*/) { return z < 0; }
};

struct Bounded : Smooth {
  static bool is_indeterminate(double, double) { return false; }
};

struct Exact {
  static constexpr bool is_exact = true, has_relative_error = true;
  static constexpr double input_roundoff = 0;
  static double error(const Sample&) { return 0; }
  static double steepest(double) { return 1; }
  static bool is_indeterminate(double, double) { return false; }
};

template <Act>
struct Declared;

template <>
struct Declared<Act::none> : Exact {
  static constexpr ActivationTraits traits() { return {.name = "none", .instructions = 0}; }
  static double value(double z, double) { return z; }
};

template <>
struct Declared<Act::relu> : Exact {
  static constexpr ActivationTraits traits() { return {.name = "relu", .flat_below = 0, .instructions = 1}; }
  static double value(double z, double) { return z < 0 ? 0 : z; }
};

template <>
struct Declared<Act::relu6> : Exact {
  static constexpr ActivationTraits traits() {
    return {.name = "relu6", .flat_below = 0, .flat_above = 6, .instructions = 2};
  }
  static double value(double z, double) { return z < 0 ? 0 : z > 6 ? 6 : z; }
};

template <>
struct Declared<Act::silu> : Smooth {
  static constexpr ActivationTraits traits() {
    return {.name = "silu", .flat_below = -24, .instructions = 4};
  }
  static double value(double z, double) { return z / (1 + exp(-z)); }
};

template <>
struct Declared<Act::gelu> : Smooth {
  static constexpr ActivationTraits traits() { return {.name = "gelu", .flat_below = -24}; }
  static double value(double z, double) { return 0.5 * z * erfc(-z * 0.70710678118654752440); }
  static bool is_indeterminate(double, double) { return true; }
};

template <>
struct Declared<Act::tanh> : Bounded {
  static constexpr ActivationTraits traits() { return {.name = "tanh", .flat_below = -24, .flat_above = 24}; }
  static double value(double z, double) { return tanh(z); }
  static double error(const Sample& at) { return 4 * at.ulp * fabs(at.y) + 0x1p-22; }
};

template <>
struct Declared<Act::sigmoid> : Bounded {
  static constexpr ActivationTraits traits() {
    return {.name = "sigmoid", .flat_below = -24, .flat_above = 24};
  }
  static double value(double z, double) { return 1 / (1 + exp(-z)); }
  static double error(const Sample& at) { return at.ulp * (4 * at.y + 1); }
};

template <>
struct Declared<Act::hardswish> : Smooth {
  static constexpr ActivationTraits traits() {
    return {.name = "hardswish", .flat_below = -3, .instructions = 3};
  }
  static double value(double z, double) { return z * (z < -3 ? 0 : z > 3 ? 6 : z + 3) / 6; }
};

template <>
struct Declared<Act::prelu> : Smooth {
  static constexpr ActivationTraits traits() {
    return {.name = "prelu", .takes_number = true, .instructions = 2};
  }
  static constexpr bool has_relative_error = true;
  static double value(double z, double slope) { return z < 0 ? z * slope : z; }
  static double error(const Sample& at) { return 0x1p-23 * fabs(at.y); }
  static double steepest(double slope) { return fmax(1.5, fabs(slope)); }
  static bool is_indeterminate(double z, double slope) { return z < 0 && slope == 0; }
};

template <>
struct Declared<Act::prelu_per_channel> : Declared<Act::prelu> {
  static constexpr ActivationTraits traits() {
    return {.name = "prelu", .vector = "slopes", .instructions = 2};
  }
};

template <>
struct Declared<Act::mish> : Smooth {
  static constexpr ActivationTraits traits() {
    return {.name = "mish", .flat_below = -24, .instructions = 14};
  }
  static double value(double z, double) { return z * tanh(log1p(exp(z))); }
};

template <>
struct Declared<Act::elu> : Bounded {
  static constexpr ActivationTraits traits() {
    return {.name = "elu", .takes_number = true, .usual_number = 1, .flat_below = -24};
  }
  static constexpr bool has_relative_error = true;
  static constexpr double input_roundoff = 0x1p-22;
  static double value(double z, double alpha) { return z < 0 ? alpha * expm1(z) : z; }
  static double error(const Sample& at) { return 4 * at.ulp * fabs(at.y); }
  static double steepest(double alpha) { return fmax(1.0, fabs(alpha)); }
};

template <>
struct Declared<Act::gelu_tanh> : Smooth {
  static constexpr ActivationTraits traits() { return {.name = "gelu_tanh", .flat_below = -24}; }
  static double value(double z, double) {
    return 0.5 * z * (1 + tanh(0.79788456080286535588 * (z + 0.044715 * z * z * z)));
  }
};

template <>
struct Declared<Act::snake> : Smooth {
  static constexpr ActivationTraits traits() {
    return {.name = "snake", .vector = "alpha", .vanishes_below = false, .instructions = 18};
  }
  // Rounding alpha * z costs a few ulps of z at any phase, and the result is at least 0.27 z.
  static constexpr bool has_relative_error = true;
  static constexpr double input_roundoff = 0x1p-19;
  static double value(double z, double alpha) {
    const double sine = sin(alpha * z);
    return alpha == 0 ? z : z + sine * sine / alpha;
  }
  static double steepest(double) { return 2; }
  static bool is_indeterminate(double, double) { return true; }
};

}  // namespace activations

// Calls `use` with the declaration of an activation that is known only at run time.
template <int code = 0, class Use>
constexpr auto with_declaration(Act act, Use use) {
  if constexpr (code + 1 < activation_count) {
    if (static_cast<int>(act) != code) return with_declaration<code + 1>(act, use);
  }
  return use(activations::Declared<static_cast<Act>(code)>{});
}

constexpr ActivationTraits traits_of(Act kind) {
  return with_declaration(kind, [](auto act) { return decltype(act)::traits(); });
}

constexpr bool is_exact(Act kind) {
  return with_declaration(kind, [](auto act) { return decltype(act)::is_exact; });
}

constexpr bool has_relative_error(Act kind) {
  return with_declaration(kind, [](auto act) { return decltype(act)::has_relative_error; });
}

constexpr double parameter_of(const Activation& act, double of_channel) {
  return traits_of(act.kind).vector != nullptr ? of_channel : act.number;
}

// Templates, so that only their callers pay for compiling every formula.
template <class Real>
double activate_exactly(Act kind, double parameter, Real z) {
  return with_declaration(kind, [&](auto act) { return act.value(z, parameter); });
}

template <class Real>
bool is_indeterminate(Act kind, double parameter, Real z) {
  return with_declaration(kind, [&](auto act) { return act.is_indeterminate(z, parameter); });
}

}  // namespace convtune
