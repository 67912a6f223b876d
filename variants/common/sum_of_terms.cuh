// One output's sum, computed again from its real taps, for cold paths. It is small, not fast.
#pragma once

#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

struct OutputElement {
  Index item;
  Dims at;
  Index channel;  // over all groups

  // In nhwc or nchw.
  template <class Offset>
  INLINE Offset offset(const StridesOf<Offset>& strides) const {
    return strides.pixel(item, at.d, at.h, at.w) + channel * strides.channel;
  }
};

// The element with this number, counted in the order of an output in nhwc or nchw.
template <class L = layer>
INLINE OutputElement output_element(const Sizes& e, UIndex number) {
  constexpr bool planar = L::out_layout == Layout::nchw;
  Index channel = planar ? 0 : take(number, L::k);
  const Index x = take(number, e.out.w), y = take(number, e.out.h), z = take(number, e.out.d);
  if constexpr (planar) channel = take(number, L::k);
  return {static_cast<Index>(number), {z, y, x}, channel};
}

// The input that a tap brings to an output along one axis; negative if there is none.
template <int axis, class L>
INLINE Index input_of_tap(Index output, int tap, Index extent) {
  constexpr int stride = L::stride[axis], dilation = L::dilation[axis], pad = L::pad[axis];
  const int reach = tap * dilation - pad;
  Index input = output * stride + reach;
  if constexpr (L::transposed) input = (output - reach) % stride == 0 ? (output - reach) / stride : -1;
  return input < extent ? input : -1;
}

// weight_index(channel in the group, tap) says where the element's weights lie among the packed ones.
// It stops at a NaN, so that an input full of them takes little time.
template <class L = layer, class WeightIndex>
INLINE float sum_of_terms(const KernelArgs& args, Dims size, const typename L::InStrides& from,
                          const OutputElement& element, WeightIndex weight_index) {
  const Index group = static_cast<UIndex>(element.channel) / L::k_per_group;
  float sum = 0;
  NO_UNROLL
  for (int d = 0; d < L::filter.d; ++d) {
    const Index z = input_of_tap<0, L>(element.at.d, d, size.d);
    NO_UNROLL
    for (int h = 0; h < L::filter.h && z >= 0; ++h) {
      const Index y = input_of_tap<1, L>(element.at.h, h, size.h);
      NO_UNROLL
      for (int w = 0; w < L::filter.w && y >= 0; ++w) {
        const Index x = input_of_tap<2, L>(element.at.w, w, size.w);
        NO_UNROLL
        for (int c = 0; c < L::c_per_group && x >= 0; ++c) {
          const auto input = from.pixel(element.item, z, y, x) + group * from.group + c * from.channel;
          const auto* const weight =
              packed_weights_of<typename L::In>(args) + weight_index(c, Triple<int>{d, h, w});
          sum = fmaf(load_input<1, L>(args, input)[0], load_global<1>(weight)[0], sum);
          if (sum != sum) return sum;
        }
      }
    }
  }
  return sum;
}
