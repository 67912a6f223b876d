// Packing: from the caller's weights, in any type and order, to the order that a kernel wants.
#pragma once

#include "variants/common/layer.cuh"

constexpr int packing_threads = 256;

// Starts the definition of the kernel that PlanBuilder::pack_weights() names.
#define PACKING_KERNEL(name) KERNEL(name, packing_threads, 1)

// The weight between an output channel (over all groups) and an input channel of its group, rounded to the
// layer's type. Zero outside the filter and the channels, so padded layouts need no checks of their own.
template <class L = layer>
INLINE float source_weight(const KernelArgs& args, i64 out_channel, i64 channel_in_group, int tap_d,
                           int tap_h, int tap_w) {
  if (!inside(out_channel, L::k) || !inside(channel_in_group, L::c_per_group)) return 0.0f;
  if (!inside(tap_d, L::filter.d) || !inside(tap_h, L::filter.h) || !inside(tap_w, L::filter.w)) return 0.0f;
  const i64 first =
      L::transposed ? out_channel / L::k_per_group * L::c_per_group + channel_in_group : out_channel;
  const i64 second = L::transposed ? out_channel % L::k_per_group : channel_in_group;
  const i64 tap = (i64{tap_d} * L::filter.h + tap_h) * L::filter.w + tap_w;
  const i64 offset =
      first * args.weight_strides[0] + second * args.weight_strides[1] + tap * args.weight_strides[2];

  const auto type = static_cast<DType>(args.weight_dtype);
  const float value = type == DType::f16 ? load_global<1>(static_cast<const Half*>(args.weights) + offset)[0]
                      : type == DType::bf16
                          ? load_global<1>(static_cast<const BFloat*>(args.weights) + offset)[0]
                          : load_global<1>(static_cast<const float*>(args.weights) + offset)[0];
  return to_float(from_float<typename L::In>(value));
}

// The body of a packing kernel: element i of `count` packed values of T becomes weight_at(i).
template <class T, class WeightAt>
INLINE void pack_weights(const KernelArgs& args, UIndex count, WeightAt weight_at) {
  NO_UNROLL
  for (UIndex i = blockIdx.x * packing_threads + threadIdx.x; i < count; i += gridDim.x * packing_threads) {
    const float value = weight_at(i);
    store_global(static_cast<T*>(args.output) + i, Vector<T, 1>::from(&value));
  }
}

template <class T>
INLINE const T* packed_weights_of(const KernelArgs& args) {
  return static_cast<const T*>(args.weights);
}
