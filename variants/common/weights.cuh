// Packing: from the caller's weights, in any type and order, to the order that a kernel wants.
#pragma once

#include "device/kernel/portable.cuh"
#include "ops/geometry.h"
#include "plan/given_taps.cuh"
#include "variants/common/layer.cuh"

constexpr int packing_threads = 256;

// Starts the definition of the kernel that PlanBuilder::pack_weights() names.
#define PACKING_KERNEL(name) KERNEL(name, packing_threads, 1)

// Of the caller's weights, which have the shape [a, b, taps].
INLINE float given_weight(const KernelArgs& args, i64 a, i64 b, i64 tap) {
  const i64 offset = a * args.weight_strides[0] + b * args.weight_strides[1] + tap * args.weight_strides[2];
  if constexpr (is_8_bit(layer::weight_type))
    return load_global<1>(static_cast<const Storage<layer::weight_type>*>(args.weights) + offset)[0];
  const auto type = static_cast<DType>(args.weight_dtype);
  return type == DType::f16    ? load_global<1>(static_cast<const Half*>(args.weights) + offset)[0]
         : type == DType::bf16 ? load_global<1>(static_cast<const BFloat*>(args.weights) + offset)[0]
                               : load_global<1>(static_cast<const float*>(args.weights) + offset)[0];
}

// Of a layer that upsamples, for N adjacent values of b, of which the last may repeat. The sums are in
// double, since their terms may cancel.
template <int N, class L = layer>
INLINE Vector<float, N> summed_weights(const KernelArgs& args, i64 a, i64 b, Triple<int> tap) {
  const convtune::GivenTaps d(tap.d, L::filter.d, L::stride.d), h(tap.h, L::filter.h, L::stride.h),
      w(tap.w, L::filter.w, L::stride.w);
  const bool is_vector = N > 1 && L::c_per_group % N == 0 && args.weight_strides[1] == 1 &&
                         (args.weight_strides[0] | args.weight_strides[2]) % N == 0 &&
                         static_cast<DType>(args.weight_dtype) == L::in_type &&
                         reinterpret_cast<u64>(args.weights) % 16 == 0;
  double sums[N] = {};
  for_each_given_tap(d, h, w, [&](int tap_number) {
    if (is_vector) {
      const auto* first = static_cast<const typename L::In*>(args.weights) + a * args.weight_strides[0];
      const auto given = load_global<N>(first + tap_number * args.weight_strides[2] + b);
      UNROLL
      for (int i = 0; i < N; ++i) sums[i] += given[i];
      return;
    }
    UNROLL
    for (int i = 0; i < N; ++i)
      sums[i] += given_weight(args, a, smaller(b + i, L::c_per_group - 1), tap_number);
  });
  Vector<float, N> rounded;
  UNROLL
  for (int i = 0; i < N; ++i)
    rounded.words[i] = __float_as_uint(to_float(from_float<typename L::In>(static_cast<float>(sums[i]))));
  return rounded;
}

// Whether the layer has such a weight.
template <class L = layer>
INLINE bool is_weight(i64 out_channel, i64 channel_in_group, Triple<int> tap) {
  return inside(out_channel, L::k) && inside(channel_in_group, L::c_per_group) &&
         inside(tap.d, L::filter.d) && inside(tap.h, L::filter.h) && inside(tap.w, L::filter.w);
}

// The weight between an output channel (over all groups) and an input channel of its group, rounded to the
// layer's type. Zero outside the filter and the channels, so padded layouts need no checks of their own.
template <class L = layer>
INLINE float source_weight(const KernelArgs& args, i64 out_channel, i64 channel_in_group, int tap_d,
                           int tap_h, int tap_w) {
  if (!is_weight<L>(out_channel, channel_in_group, {tap_d, tap_h, tap_w})) return 0.0f;
  const i64 tap = (i64{tap_d} * L::filter.h + tap_h) * L::filter.w + tap_w;
  float value = 0;
  if constexpr (L::spec.upsamples) {
    value = summed_weights<1, L>(args, out_channel, channel_in_group, {tap_d, tap_h, tap_w})[0];
  } else if constexpr (L::spec.shuffles) {
    convtune::ShuffledTap given;
    given.add_axis(tap_d, L::filter.d, L::stride.d);
    given.add_axis(tap_h, L::filter.h, L::stride.h);
    given.add_axis(tap_w, L::filter.w, L::stride.w);
    value = given_weight(args, out_channel * L::shuffled_phases + given.phase, channel_in_group, given.tap);
  } else if constexpr (L::transposed || L::spec.is_mirrored) {
    value = given_weight(args, out_channel / L::k_per_group * L::c_per_group + channel_in_group,
                         out_channel % L::k_per_group, L::spec.is_mirrored ? L::taps - 1 - tap : tap);
  } else {
    value = given_weight(args, out_channel, channel_in_group, tap);
  }
  if constexpr (is_8_bit(L::weight_type)) {
    return value;
  } else {
    return to_float(from_float<typename L::In>(value));
  }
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
