#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"
#include "base/names.h"
#include "ops/layer_types.h"
#include "ops/steps.h"
#include "ops/tensor.h"

namespace convtune {

constexpr auto enum_names(Op) {
  return std::to_array<std::string_view>(
      {"conv", "deconv", "conv_reduce", "deconv_reduce", "bias_act", "norm_stats", "wgrad", "chain"});
}
// Kernels know only the ops of a chain's stages, so this one is not among those that they share with the
// host.
constexpr Op chain_op = static_cast<Op>(enum_names(Op{}).size() - 1);
constexpr int most_stages = 12;

constexpr auto enum_names(Layout) { return std::to_array<std::string_view>({"nhwc", "nchw", "gnhwc"}); }
constexpr auto enum_names(PadMode) {
  return std::to_array<std::string_view>({"zeros", "reflect", "replicate"});
}
constexpr auto enum_names(ChannelNorm) {
  return std::to_array<std::string_view>({"none", "rms", "layer", "l2"});
}
constexpr auto enum_names(BiasFrom) { return std::to_array<std::string_view>({"none", "gradient", "input"}); }
constexpr auto enum_names(StepKey) {
  std::array<std::string_view, step_key_count> names;
  for (int key = 0; key < step_key_count; ++key) names[key] = declaration_of(static_cast<StepKey>(key)).key;
  return names;
}

// Of the step's tensor; empty if it has none.
std::string operand_name(const StageStep& step);
// A step for each such name.
std::vector<StageStep> steps_with_operands();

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
  // Of a forward op: from the first position that it reads to the last, padding included.
  int64_t reach() const { return (out - 1) * stride + span(); }
  // The far-side padding that its last output reads. Up to stride - 1 more gives the same layer.
  int64_t least_far_pad() const { return reach() - in - pad; }
  // Of a transposed op that is a data gradient: what the forward op's padded input has after its last window.
  int64_t rest() const { return out_pad + pad - pad_after; }
  bool operator==(const Axis&) const = default;
};

// What a layer computes: an op, with steps before and after it.
struct Stage {
  Op op = Op::conv;
  int rank = 2;
  int64_t n = 1;
  int64_t c = 1;  // equals k for the reduce ops, whose input has k * taps values a pixel
  int64_t k = 1;  // equals c for bias_act and norm_stats
  int64_t groups = 1;
  std::array<Axis, 3> axes;  // depth, height, width: a layer of lower rank uses the last ones
  PadMode pad_mode = PadMode::zeros;
  Arithmetic arithmetic = Arithmetic::f32;
  std::vector<StageStep> before, after;  // each in the order of its keys
  // A deconv that is written, and given its weights, as a conv after nearest upsampling, or as one before a
  // pixel shuffle.
  bool upsamples = false, shuffles = false;
  ChannelNorm in_norm = ChannelNorm::none;  // of bias_act, before its steps
  float epsilon = 0;                        // of that, or of norm_stats
  // If it is not 0, the layer also gives the mean and the variance of so many groups of its output's
  // channels.
  int64_t moment_groups = 0;
  BiasFrom bias_from = BiasFrom::none;  // of wgrad
  // Where they are not that of the arithmetic: an input that is quantised on load, and 8-bit weights.
  std::optional<DType> own_input_type, own_weight_type;
  Grains grains{};

  const Axis& d() const { return axes[0]; }
  const Axis& h() const { return axes[1]; }
  const Axis& w() const { return axes[2]; }

  bool is_chain() const { return op == chain_op; }
  bool has_weights() const { return op == Op::conv || op == Op::deconv; }
  bool is_reduce() const { return op == Op::conv_reduce || op == Op::deconv_reduce; }
  bool is_transposed() const { return op == Op::deconv || op == Op::deconv_reduce; }
  bool multiplies() const { return has_weights() || op == Op::wgrad; }
  bool has_filter() const { return multiplies() || is_reduce(); }
  bool is_written_as_conv() const { return upsamples || shuffles; }
  bool has_transposed_weights() const { return op == Op::deconv && !is_written_as_conv(); }
  bool has_epsilon() const { return op == Op::norm_stats || in_norm != ChannelNorm::none; }
  bool has_epilogue() const { return !after.empty(); }
  bool has_plain_input() const { return before.empty(); }
  bool varies_by_item() const;  // whether a step does
  int residuals() const;        // and a gate: the tensors that its epilogue reads

  const StageStep* step(StepKey key) const;  // null if it has none
  bool has(StepKey key) const { return step(key) != nullptr; }
  // Of kind `none` if it has none.
  Activation in_act() const { return has(StepKey::in_act) ? step(StepKey::in_act)->act : Activation{}; }
  Activation act() const { return has(StepKey::act) ? step(StepKey::act)->act : Activation{}; }
  // Puts the step in its place, or takes out the one with its key.
  void set(const StageStep& wanted, bool present = true);

  DType factor_type() const { return stored_as(arithmetic); }
  DType weight_type() const { return own_weight_type.value_or(factor_type()); }
  Grain& grain(QuantKey key) { return grains.at(static_cast<int>(key)); }
  Grain grain(QuantKey key) const { return grains.at(static_cast<int>(key)); }
  bool has(QuantKey key) const { return grain(key) != Grain::none; }

  int64_t c_per_group() const { return c / groups; }
  int64_t k_per_group() const { return k / groups; }
  // The caller's channels that make one of the output. Its weights, and the vectors after the op, count
  // those.
  int64_t shuffled_phases() const { return shuffles ? d().stride * h().stride * w().stride : 1; }
  int64_t written_k() const { return k * shuffled_phases(); }
  int64_t taps() const { return d().filter * h().filter * w().filter; }
  int64_t in_pixels() const { return d().in * h().in * w().in; }  // of one batch item
  int64_t out_pixels() const { return d().out * h().out * w().out; }
  int64_t input_elements() const { return n * in_pixels() * c * (is_reduce() ? taps() : 1); }
  // That the op multiplies by, or gives the gradient of. The caller gives fewer if it upsamples.
  int64_t weight_elements() const { return multiplies() ? k * c_per_group() * taps() : 0; }
  int64_t output_elements() const {
    return op == Op::wgrad ? weight_elements() : n * (op == Op::norm_stats ? 2 : out_pixels()) * k;
  }
  int64_t bias_gradients() const {
    return bias_from == BiasFrom::none ? 0 : bias_from == BiasFrom::input ? c : k;
  }

  bool operator==(const Stage&) const = default;
};

// One layer: its stage, and the tensors that the stage reads and writes.
// Make one with parse_spec(), or fill it in and pass it through canonical().
//
// A chain has no filter and no step of its own. Its stage holds the batch, the arithmetic, and the channels
// and extents at both ends.
struct Problem : Stage {
  // The input, the operands in the order of their use, any second output, and the output. The layouts of the
  // first and the last, the type of the last, and the views are given. canonical() derives the rest from the
  // stage.
  std::vector<Tensor> tensors = std::vector<Tensor>(2);
  // Of a chain: each as the layer that it would be alone. canonical() gives them their sizes, types and
  // layouts.
  std::vector<Problem> stages{};

  // As Tensor::stage counts: 0 is the layer itself.
  const Problem& stage(int number) const { return number == 0 ? *this : stages.at(number - 1); }
  const Tensor& input() const { return tensors.front(); }
  const Tensor& output() const { return tensors.back(); }
  Tensor& input() { return tensors.front(); }
  Tensor& output() { return tensors.back(); }
  const Tensor* find(std::string_view name) const;  // null if it has none
  const Tensor* operand_of(StepKey key) const;      // likewise
  const Tensor* second_output() const;              // the moments or the bias gradient; likewise
  int count(Like like) const;
  bool has_views() const;
  LayerTypes types() const;
  bool is_quantized() const;  // whether any of its tensors is

  bool operator==(const Problem&) const = default;
};

// Checks the shape rules, computes the output extents and the tensors, and picks one spelling among equal
// ones. Throws InputError. Afterwards no element or byte count of the layer overflows.
Problem canonical(Problem problem);
Problem canonical_chain(Problem chain);  // its part for a chain

// Of a tensor of the stage with this number: `bias_2`. One with pixels keeps its name, as do all of stage 0.
std::string name_in_chain(const Tensor& tensor, int stage);

// Sets the far-side pad so that the axis has `out` outputs.
void fit_output(Axis& axis, bool transposed, int64_t out);

// A conv after nearest upsampling reads each input through several taps. With those weights summed it is a
// deconv whose stride is the factor, and for 2x and 3x3 that has four ninths of the products.
// `conv` has a stride and a dilation of 1, and its `in` is the extent before upsampling.
Axis upsampled_as_deconv(const Axis& conv, int64_t factor);
// A conv before a pixel shuffle is such a deconv too, with the same products.
Axis shuffled_as_deconv(const Axis& conv, int64_t factor);
// The inverse of both: the stage as its spec says it, less the upsampling or the shuffle. That is no valid
// layer.
Stage as_written(Stage stage);

// The same layer at another batch size and input extents (depth, height, width). Its views keep their gaps.
Problem resized(Problem problem, int64_t n, const std::array<int64_t, 3>& in);

// What is left of it once a pass has taken the steps before the op, and left the input dense, in nhwc and
// in the type of the products. Padding other than zeros is then part of the input.
Problem with_prepared_input(Problem problem);

// Array shapes in memory order. Weights are as the caller gives them, in PyTorch's order.
std::vector<int64_t> input_shape(const Problem& problem);
std::vector<int64_t> weight_shape(const Problem& problem);
std::vector<int64_t> output_shape(const Problem& problem);

// The most products that one output sums, in any stage.
int64_t terms_per_output(const Problem& problem);
// Each tensor read or written once.
int64_t compulsory_bytes(const Problem& problem);
// Of a conv's products, the share that does not meet a whole plane of padding, as at a video's first frames.
double share_of_input_planes(const Problem& problem);
// Without those that do.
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
