// The norm over the channels of a pixel, which so many adjacent lanes hold in their registers.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/common/layer.cuh"
#include "variants/norm/geometry.cuh"

template <int width, int vectors, int lanes, class L = layer>
class NormedPixel {
 public:
  // Of this lane's vectors.
  static INLINE Index channel_of(int vector) { return (vector * lanes + threadIdx.x % lanes) * width; }
  static INLINE bool exists(int vector) {
    return (vector + 1) * lanes * width <= L::c || channel_of(vector) < L::c;
  }

  Vector<typename L::In, width> loaded[vectors];

  INLINE void measure() {
    // The second round takes up what the first has rounded, so a mean far above the spread costs no
    // precision.
    if constexpr (kind == convtune::ChannelNorm::layer) {
      mean_ = total([](float x) { return x; }) / L::c;
      correction_ = total([](float x) { return x; }) / L::c;
    }
    constexpr u32 epsilon_bits = L::spec.epsilon_bits;
    constexpr bool is_l2 = kind == convtune::ChannelNorm::l2;
    const float epsilon = __uint_as_float(epsilon_bits), squares = total([](float x) { return x * x; });
    const float root = sqrtf(is_l2 ? squares : squares / L::c + epsilon);
    factor_ = 1 / (is_l2 && root < epsilon ? epsilon : root);
  }

  INLINE float normed(int vector, int i) const { return centred(vector, i) * factor_; }

 private:
  static constexpr auto kind = static_cast<convtune::ChannelNorm>(L::spec.in_norm);

  INLINE float centred(int vector, int i) const {
    return kind == convtune::ChannelNorm::layer ? loaded[vector][i] - mean_ - correction_ : loaded[vector][i];
  }

  template <class Term>
  INLINE float total(Term term) const {
    float sum = 0;
    UNROLL
    for (int v = 0; v < vectors; ++v) {
      float part = 0;
      UNROLL
      for (int i = 0; i < width; ++i) part += term(centred(v, i));
      sum += exists(v) ? part : 0.0f;
    }
    return sum_across_lanes<lanes>(sum);
  }

  float mean_ = 0, correction_ = 0, factor_ = 0;
};
