#include "plan/cudnn/graph.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include "base/error.h"
#include "ops/spec.h"

namespace convtune::cudnn {
namespace {

constexpr int64_t input_id = 1, weights_id = 2, output_id = 3;
constexpr int64_t operand_id(StepKey key) { return output_id + 1 + static_cast<int>(key); }
constexpr int64_t operand_id(QuantKey key) { return operand_id(StepKey::end) + static_cast<int>(key); }
constexpr int64_t first_virtual_id = operand_id(QuantKey::end);

using Dims = std::vector<int64_t>;

cudnnDataType_t data_type(DType type) {
  switch (type) {
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::i8: return CUDNN_DATA_INT8;
    case DType::u8: return CUDNN_DATA_UINT8;
    case DType::e4m3: return CUDNN_DATA_FP8_E4M3;
    case DType::i32: return CUDNN_DATA_INT32;
    default: return CUDNN_DATA_FLOAT;
  }
}

DType sum_type(const Problem& p) { return is_integer(p.factor_type()) ? DType::i32 : DType::f32; }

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

// `given` is the caller's tensor, if it can be a view.
Descriptor tensor(int64_t id, DType type, const Dims& dims, bool channels_last,
                  const Tensor* given = nullptr) {
  Dims strides = dense_strides(dims, channels_last);
  if (given != nullptr && !given->is_dense()) {
    strides = {given->stride(Dim::n), given->stride(Dim::channel)};
    for (const Dim dim : std::span(spatial_dims).last(dims.size() - 2)) strides.push_back(given->stride(dim));
  }
  const int64_t alignment = given != nullptr ? given->view.alignment : widest_vector_bytes;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= first_virtual_id)
      .finalize("describe a tensor");
}

Descriptor like_output(const Convolution& convolution, int64_t id, DType type,
                       const Tensor* given = nullptr) {
  const Problem& p = convolution.problem;
  return tensor(id, type, per_axis(p, &Axis::out, {p.n, p.k}), convolution.output_layout != Layout::nchw,
                given);
}

Descriptor per_channel(const Convolution& convolution, int64_t id, DType type, int64_t channels) {
  const Problem& p = convolution.problem;
  const Dims dims = per_axis(p, [](const Axis&) { return 1; }, {1, channels});
  return tensor(id, type, dims, convolution.output_layout != Layout::nchw);
}

Descriptor geometry(const Problem& p) {
  const Dims strides = per_axis(p, &Axis::stride);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(sum_type(p)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(strides))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(p, &Axis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(p, &Axis::pad))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS,
           per_axis(p, [&](const Axis& axis) { return far_pad(p, axis); }))
      .finalize("describe the strides and pads");
}

// The gradient takes the place of the weights among the arguments.
Descriptor weight_gradient(const Convolution& convolution, const Descriptor& input) {
  const Problem& p = convolution.problem;
  const Descriptor result =
      tensor(output_id, p.output().type, per_axis(p, &Axis::filter, {p.k, p.c_per_group()}),
             convolution.weight_layout == WeightLayout::krsc);
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, geometry(p))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, input)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
           like_output(convolution, weights_id, p.input().type))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, result)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0f)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0f)
      .finalize("describe the weight gradient");
}

// cuDNN infers the groups from the channels of the input and the weights.
Descriptor convolve(const Convolution& convolution, const Descriptor& result) {
  const Problem& p = convolution.problem;
  const Descriptor input = tensor(input_id, p.input().type, per_axis(p, &Axis::in, {p.n, p.c}),
                                  convolution.input_layout != Layout::nchw, &p.input());
  if (p.op == Op::wgrad) return weight_gradient(convolution, input);
  const Dims shape = weight_shape(p);
  const Descriptor weights =
      tensor(weights_id, p.weight_type(), per_axis(p, &Axis::filter, {shape[0], shape[1]}),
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

// Nothing if cuDNN has no such step.
std::optional<cudnnPointwiseMode_t> mode_of(const StageStep& step) {
  const Effect effect = declaration_of(step.key).effect;
  if (step.factor != 1) return std::nullopt;
  if (effect == Effect::sum) return CUDNN_POINTWISE_ADD;
  if (effect == Effect::product) return CUDNN_POINTWISE_MUL;
  switch (step.act.kind) {
    case Act::silu: return CUDNN_POINTWISE_SWISH_FWD;
    case Act::gelu: return CUDNN_POINTWISE_GELU_FWD;
    case Act::gelu_tanh: return CUDNN_POINTWISE_GELU_APPROX_TANH_FWD;
    case Act::elu: return CUDNN_POINTWISE_ELU_FWD;
    case Act::tanh: return CUDNN_POINTWISE_TANH_FWD;
    case Act::sigmoid: return CUDNN_POINTWISE_SIGMOID_FWD;
    case Act::relu:
    case Act::relu6:
    case Act::prelu: return CUDNN_POINTWISE_RELU_FWD;
    default: return std::nullopt;
  }
}

Descriptor in_f32(cudnnPointwiseMode_t mode) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  return function;
}

Descriptor pointwise(const StageStep& step) {
  const auto mode = mode_of(step);
  if (!mode) throw BuildError("cuDNN has no " + to_spec(step));
  Descriptor function = in_f32(*mode);
  if (mode == CUDNN_POINTWISE_RELU_FWD)
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
  if (step.act.kind == Act::relu6) function.set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, 6.0);
  if (step.act.kind == Act::prelu)
    function.set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_TYPE_DOUBLE, double{step.act.number});
  if (step.act.kind == Act::elu)
    function.set(CUDNN_ATTR_POINTWISE_ELU_ALPHA, CUDNN_TYPE_DOUBLE, double{step.act.number});
  return function.finalize("describe the epilogue");
}

// The residual comes before the bias, as in the pattern of cuDNN's precompiled conv-bias-activation engines.
std::vector<StageStep> steps_after(const Problem& p) {
  std::vector<StageStep> steps = p.after;
  const auto bias = std::ranges::adjacent_find(steps, [](const StageStep& a, const StageStep& b) {
    return a.key == StepKey::bias && b.key == StepKey::residual;
  });
  if (bias != steps.end()) std::iter_swap(bias, bias + 1);
  return steps;
}

struct Pointwise {
  Descriptor function;
  std::optional<Descriptor> operand;
};

Pointwise of_step(const Convolution& convolution, const StageStep& step) {
  const Problem& p = convolution.problem;
  const Tensor* operand = p.operand_of(step.key);
  if (operand == nullptr) return {pointwise(step), std::nullopt};
  const DType type = convolution.rounded_bias && step.key == StepKey::bias ? p.output().type : operand->type;
  const int64_t id = operand_id(step.key);
  return {pointwise(step), operand->like == Like::output ? like_output(convolution, id, type, operand)
                                                         : per_channel(convolution, id, type, p.k)};
}

std::vector<Pointwise> epilogue_of(const Convolution& convolution) {
  const Problem& p = convolution.problem;
  std::vector<Pointwise> epilogue;
  const auto scale = [&](QuantKey key, cudnnPointwiseMode_t mode) {
    if (!p.has(key)) return;
    epilogue.push_back(
        {in_f32(mode).finalize("describe a scale"),
         per_channel(convolution, operand_id(key), DType::f32, p.grain(key) == Grain::channel ? p.k : 1)});
  };
  scale(QuantKey::x_scale, CUDNN_POINTWISE_MUL);
  scale(QuantKey::w_scale, CUDNN_POINTWISE_MUL);
  for (const StageStep& step : steps_after(p)) epilogue.push_back(of_step(convolution, step));
  scale(QuantKey::y_scale, CUDNN_POINTWISE_DIV);
  return epilogue;
}

Descriptor apply(const Pointwise& step, const Descriptor& value, const Descriptor& result) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, step.function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (step.operand) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *step.operand);
  return operation.finalize("apply the epilogue");
}

std::optional<std::string> obstacle_of_quantized(const Problem& p) {
  if (!is_8_bit(p.input().type)) return "takes 8-bit weights or outputs only with an input of 8 bits";
  if (p.has(QuantKey::x_zero) || p.has(QuantKey::w_zero) || p.has(QuantKey::y_zero))
    return "takes no zero point";
  if (p.input().layout != Layout::nhwc || p.output().layout != Layout::nhwc)
    return "takes 8-bit tensors only in nhwc";
  if (!can_fuse_epilogue(p)) return "lacks a step of this epilogue";
  return std::nullopt;
}

}  // namespace

std::optional<std::string> obstacle(const Problem& p) {
  if (!p.multiplies()) return "computes only conv, deconv and wgrad";
  if (!p.has_plain_input()) return "takes no step before the op";
  if (auto of_types = p.is_quantized() ? obstacle_of_quantized(p) : std::nullopt) return of_types;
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
  return std::ranges::all_of(p.after, [](const StageStep& step) { return mode_of(step).has_value(); });
}

Descriptor make_graph(const Convolution& convolution, cudnnHandle_t handle) {
  const std::vector<Pointwise> steps = epilogue_of(convolution);
  std::vector<Descriptor> values;
  values.reserve(steps.size() + 1);
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    values.push_back(
        like_output(convolution, first_virtual_id + i, i == 0 ? sum_type(convolution.problem) : DType::f32));
  }
  const Tensor& output = convolution.problem.output();
  values.push_back(like_output(convolution, output_id, output.type, &output));

  std::vector<Descriptor> operations{convolve(convolution, values[0])};
  for (std::size_t i = 0; i < steps.size(); ++i)
    operations.push_back(apply(steps[i], values[i], values[i + 1]));
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize("build the layer's graph");
}

Descriptor make_arguments(const Problem& p, const ViewArgs& args) {
  std::array<int64_t, first_virtual_id> ids{};
  std::array<const void*, first_virtual_id> addresses{};
  int64_t count = 0;
  const auto bind = [&](int64_t id, const void* address) {
    ids[count] = id;
    addresses[count++] = address;
  };
  bind(input_id, args.input);
  bind(weights_id, args.weights);
  bind(output_id, args.output);
  for (const Tensor& operand : p.tensors) {
    if (operand.step) bind(operand_id(*operand.step), args.operand(*operand.step));
    if (operand.quantizer)
      bind(operand_id(*operand.quantizer), args.quantizers[static_cast<int>(*operand.quantizer)]);
  }
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, args.workspace)
      .finalize("take the tensors' addresses");
}

}  // namespace convtune::cudnn
