// The weights of naive, as [tap, channel in group, k].
#pragma once

#include "variants/common/weights.cuh"

constexpr bool has_weights = layer::op == Op::conv || layer::op == Op::deconv;
using PackedWeight = Storage<layer::weight_type>;

INLINE float packed_weight(const KernelArgs& args, i64 out_channel, i64 channel_in_group, i64 tap) {
  return load_global<1>(packed_weights_of<PackedWeight>(args) +
                        (tap * layer::c_per_group + channel_in_group) * layer::k + out_channel)[0];
}

PACKING_KERNEL(naive_pack) {
  if constexpr (has_weights) {
    pack_weights<PackedWeight>(args, layer::taps * layer::c_per_group * layer::k, [&](UIndex i) {
      const Index k = take(i, layer::k), channel = take(i, layer::c_per_group);
      const int s = take(i, layer::filter.w), r = take(i, layer::filter.h);
      return source_weight(args, k, channel, i, r, s);
    });
  }
}
