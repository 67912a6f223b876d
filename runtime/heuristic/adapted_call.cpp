#include "runtime/heuristic/adapted_call.h"

#include <algorithm>

namespace convtune {
namespace {

constexpr std::size_t library_alignment = 16;
constexpr int64_t workspace_alignment = 256;

// An activation tensor has these four axes in every layout.
enum TensorAxis { item, group, channel, pixel };
using AxisOrder = std::array<TensorAxis, pass_axes>;  // fastest first

AxisOrder order_of(Layout layout) {
  if (layout == Layout::nchw) return {pixel, channel, group, item};
  return layout == Layout::nhwc ? AxisOrder{channel, group, pixel, item}
                                : AxisOrder{channel, pixel, item, group};
}

// `extents` are by TensorAxis. Without vectors of channels more axes can merge.
void set_reordering(PassArgs& args, const std::array<int64_t, pass_axes>& extents, Layout from, Layout to,
                    bool reads_channels) {
  std::array<PassAxis, pass_axes> axes;
  int64_t stride = 1;
  for (const TensorAxis axis : order_of(from)) {
    axes[axis] = {.extent = extents[axis], .source_stride = stride};
    stride *= extents[axis];
  }
  if (reads_channels) {
    axes[channel].channel_stride = 1;
    axes[group].channel_stride = extents[channel];
  }
  const AxisOrder order = order_of(to);
  set_axes(args, {axes[order[0]], axes[order[1]], axes[order[2]], axes[order[3]]});
}

// Whether the call can use the caller's tensor, where the pass has one of the call's own.
bool is_same_tensor(const PassArgs& pass, std::size_t alignment) {
  long long dense_stride = 1;
  for (int a = 0; a < pass.rank; ++a) {
    if (pass.axes[a].source_stride != dense_stride) return false;
    dense_stride *= pass.axes[a].extent;
  }
  return pass.source_type == pass.destination_type && alignment >= library_alignment;
}

PassArgs input_pass(const Problem& layer, const Problem& bare) {
  PassArgs args{.source_type = layer.input().type,
                .value_type = layer.input().type,
                .destination_type = bare.input().type,
                .act = layer.in_act().kind,
                .slope = layer.in_act().number};
  set_reordering(args, {layer.n, layer.groups, layer.c_per_group(), layer.in_pixels()}, layer.input().layout,
                 bare.input().layout, false);
  return args;
}

PassArgs output_pass(const Problem& layer, const Problem& bare) {
  PassArgs args{.source_type = bare.output().type,
                .value_type = layer.output().type,
                .destination_type = layer.output().type,
                .act = layer.act().kind,
                .slope = layer.act().number};
  set_reordering(args, {layer.n, layer.groups, layer.k_per_group(), layer.out_pixels()}, bare.output().layout,
                 layer.output().layout, layer.count(Like::output_channels) > 0);
  args.origin.geometry = geometry_of(bare);
  std::ranges::copy(weight_strides(bare, weight_layout_of(bare)), args.origin.weight_strides);
  return args;
}

}  // namespace

Problem bare_convolution(const Problem& layer, Layout layout) {
  Problem bare = layer;
  bare.before = bare.after = {};
  bare.input().layout = bare.output().layout = layout;
  // Sums must not be rounded to a type other than the output's. A tf32 holds either 16-bit type exactly.
  if (size_of(layer.input().type) == 2 && layer.output().type != layer.input().type)
    bare.arithmetic = Arithmetic::tf32;
  bare.output().type = stored_as(bare.arithmetic);
  return canonical(bare);
}

WeightLayout weight_layout_of(const Problem& bare) {
  return bare.input().layout == Layout::nchw ? WeightLayout::kcrs : WeightLayout::krsc;
}

AdaptedCall::AdaptedCall(const Problem& layer, const Problem& bare, std::size_t alignment,
                         std::shared_ptr<const LibraryCall> call, std::shared_ptr<const PassKernels> kernels)
    : layer_(layer), bare_(bare), call_(std::move(call)), kernels_(std::move(kernels)) {
  const auto reserve = [&](int64_t elements) {
    call_offset_ += round_up(elements * size_of(bare.input().type), workspace_alignment);
  };
  const PassArgs input = input_pass(layer, bare);
  if (!layer.has_plain_input() || !is_same_tensor(input, alignment)) {
    before_ = input;
    reserve(bare.input_elements());
  }
  const PassArgs output = output_pass(layer, bare);
  if (!is_same_tensor(output, alignment)) {
    sums_offset_ = call_offset_;
    reserve(bare.output_elements());
  }
  if (sums_offset_ || layer.has_epilogue()) after_ = output;
}

void AdaptedCall::pack_weights(const SourceWeights& weights, void* packed, Stream stream) const {
  const std::array<int64_t, 3> strides = weight_strides(layer_, weights.layout);
  const bool transposed = layer_.is_transposed();
  const PassAxis a{transposed ? layer_.c : layer_.k, strides[0]};
  const PassAxis b{transposed ? layer_.k_per_group() : layer_.c_per_group(), strides[1]};
  const PassAxis taps{layer_.taps(), strides[2]};
  PassArgs args{.source = weights.data,
                .destination = packed,
                .source_type = weights.dtype,
                .value_type = layer_.input().type,
                .destination_type = bare_.input().type};
  const bool taps_last = weight_layout_of(bare_) == WeightLayout::kcrs;
  set_axes(args, {taps_last ? taps : b, taps_last ? b : taps, a, PassAxis{}});
  kernels_->launch(args, stream);
}

void AdaptedCall::run(const Bindings& bindings, Stream stream) const {
  auto* const workspace = static_cast<std::byte*>(bindings.workspace);
  void* const sums = sums_offset_ ? workspace + *sums_offset_ : bindings.output;
  if (before_) {
    PassArgs args = *before_;
    args.source = bindings.input;
    args.add = bindings.add;
    args.destination = workspace;
    kernels_->launch(args, stream);
  }
  const void* const input = before_ ? workspace : bindings.input;
  call_->run({.input = input,
              .weights = bindings.packed_weights,
              .output = sums,
              .workspace = workspace + call_offset_},
             stream);
  if (after_) {
    PassArgs args = *after_;
    args.source = sums;
    args.origin.input = input;
    args.origin.weights = bindings.packed_weights;
    args.scale = bindings.scale;
    args.bias = bindings.bias;
    args.slopes = bindings.slopes;
    args.residual = bindings.residual;
    args.destination = bindings.output;
    kernels_->launch(args, stream);
  }
}

}  // namespace convtune
