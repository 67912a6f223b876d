#include "plan/cudnn/graph.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/error.h"

namespace convtune::cudnn {
namespace {

enum TensorId : int64_t {
  input_id = 1,
  weights_id,
  output_id,
  scale_id,
  bias_id,
  residual_id,
  first_virtual_id
};

constexpr int64_t tensor_alignment = 16;  // a Plan's default, and enough for every engine

using Dims = std::vector<int64_t>;

cudnnDataType_t data_type(DType type) {
  if (size_of(type) == 4) return CUDNN_DATA_FLOAT;
  return type == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// cuDNN has no 1D convolution, so such a layer keeps its unit height.
template <class Field>
Dims per_axis(const Problem& p, Field field, Dims dims = {}) {
  for (int a = p.rank == 3 ? 0 : 1; a < 3; ++a) dims.push_back(std::invoke(field, p.axes[a]));
  return dims;
}

// A deconv is the gradient of the convolution from its output back to its input. Of the far-side pads that
// give that convolution the right size, this is the nearest to symmetric, which most engines need.
int64_t far_pad(const Problem& p, const Axis& axis) {
  if (!p.is_transposed()) return axis.pad_after;
  const int64_t least = axis.pad_after - axis.out_pad;
  return std::clamp(axis.pad, least, least + axis.stride - 1);
}

// `dims` are [items, channels, extents...] whatever the order in memory.
Dims dense_strides(const Dims& dims, bool channels_last) {
  Dims strides(dims.size(), 1);
  int64_t step = channels_last ? dims[1] : 1;
  for (std::size_t i = dims.size() - 1; i >= 2; --i) {
    strides[i] = step;
    step *= dims[i];
  }
  if (!channels_last) strides[1] = step;
  strides[0] = channels_last ? step : step * dims[1];
  return strides;
}

Descriptor tensor(int64_t id, DType type, const Dims& dims, bool channels_last) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, dense_strides(dims, channels_last))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, tensor_alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= first_virtual_id)
      .finalize("describe a tensor");
}

Descriptor like_output(const Convolution& convolution, int64_t id, DType type) {
  const Problem& p = convolution.problem;
  return tensor(id, type, per_axis(p, &Axis::out, {p.n, p.k}), convolution.output_layout != Layout::nchw);
}

Descriptor per_channel(const Convolution& convolution, int64_t id, DType type) {
  const Problem& p = convolution.problem;
  const Dims dims = per_axis(p, [](const Axis&) { return 1; }, {1, p.k});
  return tensor(id, type, dims, convolution.output_layout != Layout::nchw);
}

Descriptor geometry(const Problem& p) {
  const Dims strides = per_axis(p, &Axis::stride);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(strides))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(p, &Axis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(p, &Axis::pad))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS,
           per_axis(p, [&](const Axis& axis) { return far_pad(p, axis); }))
      .finalize("describe the strides and pads");
}

// cuDNN infers the groups from the channels of the input and the weights.
Descriptor convolve(const Convolution& convolution, const Descriptor& result) {
  const Problem& p = convolution.problem;
  const Descriptor input = tensor(input_id, p.input().type, per_axis(p, &Axis::in, {p.n, p.c}),
                                  convolution.input_layout != Layout::nchw);
  const Dims shape = weight_shape(p);
  const Descriptor weights =
      tensor(weights_id, p.input().type, per_axis(p, &Axis::filter, {shape[0], shape[1]}),
             convolution.weight_layout == WeightLayout::krsc);
  if (p.is_transposed()) {
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, geometry(p))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, input)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, weights)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, result)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.0f)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.0f)
        .finalize("describe the transposed convolution");
  }
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry(p))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0f)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0f)
      .finalize("describe the convolution");
}

Descriptor pointwise(cudnnPointwiseMode_t mode) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
}

Descriptor rectifier() {
  return pointwise(CUDNN_POINTWISE_RELU_FWD)
      .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
}

Descriptor activation(const Activation& act) {
  switch (act.kind) {
    case Act::silu: return pointwise(CUDNN_POINTWISE_SWISH_FWD);
    case Act::gelu: return pointwise(CUDNN_POINTWISE_GELU_FWD);
    case Act::tanh: return pointwise(CUDNN_POINTWISE_TANH_FWD);
    case Act::sigmoid: return pointwise(CUDNN_POINTWISE_SIGMOID_FWD);
    case Act::relu: return rectifier();
    case Act::relu6: return rectifier().set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, 6.0);
    case Act::prelu:
      return rectifier().set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_TYPE_DOUBLE,
                             double{act.number});
    default: throw BuildError("cuDNN has no activation " + std::string(traits_of(act.kind).name));
  }
}

struct EpilogueStage {
  Descriptor function;
  std::optional<Descriptor> operand;
};

// The residual comes before the bias, as in the pattern of cuDNN's precompiled conv-bias-activation engines.
std::vector<EpilogueStage> epilogue(const Convolution& convolution) {
  const Problem& p = convolution.problem;
  std::vector<EpilogueStage> stages;
  if (p.has(StepKey::scale))
    stages.push_back({pointwise(CUDNN_POINTWISE_MUL), per_channel(convolution, scale_id, DType::f32)});
  if (p.has(StepKey::residual)) {
    stages.push_back(
        {pointwise(CUDNN_POINTWISE_ADD), like_output(convolution, residual_id, p.output().type)});
  }
  if (p.has(StepKey::bias)) {
    const DType type = convolution.rounded_bias ? p.output().type : DType::f32;
    stages.push_back({pointwise(CUDNN_POINTWISE_ADD), per_channel(convolution, bias_id, type)});
  }
  if (p.act().kind != Act::none) stages.push_back({activation(p.act()), std::nullopt});
  return stages;
}

Descriptor apply(EpilogueStage stage, const Descriptor& value, const Descriptor& result) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, stage.function.finalize("describe the epilogue"))
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (stage.operand) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *stage.operand);
  return operation.finalize("apply the epilogue");
}

}  // namespace

std::optional<std::string> obstacle(const Problem& p) {
  if (!p.has_weights()) return "computes only conv and deconv";
  if (!p.has_plain_input()) return "has no add or in_act";
  if (p.groups > 1 && (p.input().layout == Layout::gnhwc || p.output().layout == Layout::gnhwc))
    return "needs nhwc or nchw";
  for (const Axis& axis : p.axes) {
    if (axis.pad < 0) return "takes no negative pad";
    if (far_pad(p, axis) >= 0) continue;
    return p.is_transposed() ? "needs out_pad below the stride plus the far-side pad"
                             : "takes no negative pad";
  }
  return std::nullopt;
}

bool can_fuse_epilogue(const Problem& p) {
  return p.act().kind != Act::hardswish && p.operand_of(StepKey::act) == nullptr;
}

Descriptor make_graph(const Convolution& convolution, cudnnHandle_t handle) {
  const std::vector<EpilogueStage> stages = epilogue(convolution);
  std::vector<Descriptor> values;
  values.reserve(stages.size() + 1);
  for (int64_t i = 0; i < std::ssize(stages); ++i) {
    values.push_back(like_output(convolution, first_virtual_id + i, DType::f32));
  }
  values.push_back(like_output(convolution, output_id, convolution.problem.output().type));

  std::vector<Descriptor> operations{convolve(convolution, values[0])};
  for (std::size_t i = 0; i < stages.size(); ++i)
    operations.push_back(apply(stages[i], values[i], values[i + 1]));
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize("build the layer's graph");
}

Descriptor make_arguments(const Problem& p, const KernelArgs& args) {
  std::array<int64_t, first_virtual_id> ids{};
  std::array<const void*, first_virtual_id> addresses{};
  int64_t count = 0;
  const auto bind = [&](TensorId id, const void* address) {
    ids[count] = id;
    addresses[count++] = address;
  };
  bind(input_id, args.input);
  bind(weights_id, args.weights);
  bind(output_id, args.output);
  if (p.has(StepKey::scale)) bind(scale_id, args.scale);
  if (p.has(StepKey::bias)) bind(bias_id, args.bias);
  if (p.has(StepKey::residual)) bind(residual_id, args.residual);
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, args.workspace)
      .finalize("take the tensors' addresses");
}

}  // namespace convtune::cudnn
