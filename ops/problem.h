#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"
#include "base/names.h"
#include "ops/element_math.h"

namespace convtune {

constexpr auto enum_names(Op) {
  return std::to_array<std::string_view>({"conv", "deconv", "conv_reduce", "deconv_reduce", "bias_act"});
}
constexpr auto enum_names(DType) { return std::to_array<std::string_view>({"f32", "tf32", "f16", "bf16"}); }
constexpr auto enum_names(Layout) { return std::to_array<std::string_view>({"nhwc", "nchw", "gnhwc"}); }
constexpr auto enum_names(Act) {
  return std::to_array<std::string_view>(
      {"none", "relu", "relu6", "silu", "gelu", "tanh", "sigmoid", "hardswish", "prelu:SLOPE", "prelu"});
}

struct Activation {
  Act kind = Act::none;
  float slope = 0;  // of Act::prelu

  bool operator==(const Activation&) const = default;
};

// One spatial axis. An axis beyond the layer's rank keeps these defaults.
struct Axis {
  int64_t in = 1;
  int64_t filter = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // before the first element
  int64_t pad_after = 0;
  int64_t out_pad = 0;
  int64_t out = 1;  // set by canonical()

  int64_t span() const { return (filter - 1) * dilation + 1; }
  bool operator==(const Axis&) const = default;
};

// One layer. Make one with parse_spec(), or fill it in and pass it through canonical().
struct Problem {
  Op op = Op::conv;
  int rank = 2;
  int64_t n = 1;
  int64_t c = 1;  // equals k for the reduce ops, whose input has k * taps values a pixel
  int64_t k = 1;  // equals c for bias_act
  int64_t groups = 1;
  std::array<Axis, 3> axes;  // depth, height, width: a layer of lower rank uses the last ones
  DType dtype = DType::f32;
  DType out_dtype = DType::f32;
  Layout layout = Layout::nhwc;
  Layout out_layout = Layout::nhwc;
  bool bias = false;
  bool scale = false;
  bool residual = false;
  bool add = false;
  Activation in_act;
  Activation act;

  const Axis& d() const { return axes[0]; }
  const Axis& h() const { return axes[1]; }
  const Axis& w() const { return axes[2]; }

  bool has_weights() const { return op == Op::conv || op == Op::deconv; }
  bool is_reduce() const { return op == Op::conv_reduce || op == Op::deconv_reduce; }
  bool is_transposed() const { return op == Op::deconv || op == Op::deconv_reduce; }
  bool has_slopes() const { return act.kind == Act::prelu_per_channel; }
  bool has_epilogue() const { return bias || scale || residual || act.kind != Act::none; }
  bool has_plain_input() const { return !add && in_act.kind == Act::none; }

  int64_t c_per_group() const { return c / groups; }
  int64_t k_per_group() const { return k / groups; }
  int64_t taps() const { return d().filter * h().filter * w().filter; }
  int64_t in_pixels() const { return d().in * h().in * w().in; }  // of one batch item
  int64_t out_pixels() const { return d().out * h().out * w().out; }
  int64_t input_elements() const { return n * in_pixels() * c * (is_reduce() ? taps() : 1); }
  int64_t weight_elements() const { return has_weights() ? k * c_per_group() * taps() : 0; }
  int64_t output_elements() const { return n * out_pixels() * k; }

  bool operator==(const Problem&) const = default;
};

// Checks the shape rules, computes the output extents, and picks one spelling among equal ones.
// Throws InputError. Afterwards no element or byte count of the layer overflows.
Problem canonical(Problem problem);

// The same layer at another batch size and input extents (depth, height, width).
Problem resized(Problem problem, int64_t n, const std::array<int64_t, 3>& in);

// Array shapes in memory order. Weights are in PyTorch's order.
std::vector<int64_t> input_shape(const Problem& problem);
std::vector<int64_t> weight_shape(const Problem& problem);
std::vector<int64_t> output_shape(const Problem& problem);

// The most products that one output sums.
int64_t terms_per_output(const Problem& problem);
// Each tensor read or written once.
int64_t compulsory_bytes(const Problem& problem);
double flops(const Problem& problem);

// How weights with PyTorch's shape [a, b, filter...] lie in memory.
enum class WeightLayout {
  kcrs,  // [a, b, filter...]
  krsc,  // [a, filter..., b]
  rsck,  // [filter..., b, a]
};
constexpr auto enum_names(WeightLayout) { return std::to_array<std::string_view>({"kcrs", "krsc", "rsck"}); }

// Element strides of a, b and the flattened taps.
std::array<int64_t, 3> weight_strides(const Problem& problem, WeightLayout layout);

}  // namespace convtune
