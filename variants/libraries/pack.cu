// Weights, scales and bias in the orders and types that the libraries read.
#include "variants/common/quantized.cuh"
#include "variants/common/weights.cuh"

constexpr UIndex weight_count = static_cast<UIndex>(layer::k) * layer::c_per_group * layer::taps;

INLINE float weight_at_tap(const KernelArgs& args, Index out_channel, Index channel_in_group, UIndex tap) {
  const Index tap_w = take(tap, layer::filter.w);
  const Index tap_h = take(tap, layer::filter.h);
  return source_weight(args, out_channel, channel_in_group, static_cast<int>(tap), tap_h, tap_w);
}

// PyTorch's shape [a, b, taps] is [k, c / groups, taps] for a conv, and [c, k / groups, taps] for a deconv.
constexpr Index b_count = layer::transposed ? layer::k_per_group : layer::c_per_group;

INLINE float weight_by_shape(const KernelArgs& args, Index a, Index b, UIndex tap) {
  if constexpr (!layer::transposed) return weight_at_tap(args, a, b, tap);
  return weight_at_tap(args, a / layer::c_per_group * layer::k_per_group + b, a % layer::c_per_group, tap);
}

// For cuDNN: [a, b, taps].
PACKING_KERNEL(pack_kcrs) {
  pack_weights<Weight>(args, weight_count, [&](UIndex i) {
    const Index tap = take(i, layer::taps);
    const Index b = take(i, b_count);
    return weight_by_shape(args, i, b, tap);
  });
}

// For cuDNN: [a, taps, b].
PACKING_KERNEL(pack_krsc) {
  pack_weights<Weight>(args, weight_count, [&](UIndex i) {
    const Index b = take(i, b_count);
    const Index tap = take(i, layer::taps);
    return weight_by_shape(args, i, b, tap);
  });
}

// For cuBLASLt: [k, taps, c], for conv and deconv alike.
PACKING_KERNEL(pack_columns) {
  pack_weights<In>(args, weight_count, [&](UIndex i) {
    const Index channel = take(i, layer::c_per_group);
    const Index tap = take(i, layer::taps);
    return weight_at_tap(args, i, channel, tap);
  });
}

// For cuDNN's precompiled fused engines. It runs with every call, because the bias is an operand of the call.
KERNEL_OF(round_bias, 256, 1, const float* bias, Out* rounded) {
  const Index channel = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (channel >= layer::k) return;
  wait_for_earlier_kernels();
  const float value = load_global<1>(bias + channel)[0];
  if constexpr (sizeof(Out) == 2) store_global(rounded + channel, Vector<Out, 1>::from(&value));
}

// For cuDNN's 8-bit engines, likewise: one scale and one bias that stand for all of a quantised layer's.
KERNEL_OF(fold_scales, 256, 1, KERNEL_ARGUMENT(KernelArgs) args, float* scales, float* biases) {
  const Index channel = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (channel >= layer::k) return;
  wait_for_earlier_kernels();
  const Divisor<QuantKey::y_scale> of_output(args);
  float scale = quantizer<QuantKey::x_scale>(args) * quantizer<QuantKey::w_scale>(args, channel), bias = 0;
  if constexpr (layer::has<StepKey::scale>) scale *= load_global<1>(args.scale + channel)[0];
  if constexpr (layer::has<StepKey::bias>) bias = load_global<1>(args.bias + channel)[0];
  scale = of_output.quotient(scale), bias = of_output.quotient(bias);
  store_global(scales + channel, Vector<float, 1>::from(&scale));
  store_global(biases + channel, Vector<float, 1>::from(&bias));
}
