// The epilogue, for kernels that choose where its result goes.
#pragma once

#include "variants/common/epilogue.cuh"

// A tensor core cannot start from the bias without copying it first, so those kernels add it at the end.
template <int channels, bool starts_from_bias = false>
struct Finisher {
  // What a sum starts from. The bias is free there, but every later addition is rounded at its magnitude,
  // which only a 16-bit output hides.
  float start[channels] = {};
  Epilogue<channels> epilogue;

  INLINE Finisher(const KernelArgs& args, Index first_channel) : epilogue(args, first_channel) {
    if constexpr (starts_from_bias && comes_first<StepKey::bias> && sizeof(Out) == 2) {
      auto& bias = epilogue.vectors[vector_number<StepKey::bias>];
      UNROLL
      for (int i = 0; i < channels; ++i) {
        start[i] = bias[i];
        bias.words[i] = __float_as_uint(-0.0f);  // unlike +0, the compiler drops its addition
      }
    }
  }

  // N adjacent outputs, channels fastest.
  template <int N>
  INLINE Vector<Out, N> finish(const float* sums, const Residuals<N>& residual) const {
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i) values[i] = epilogue.apply(i % channels, sums[i], residual[i]);
    return Vector<Out, N>::from(values);
  }

  // N adjacent outputs of one of the channels, from sums that have channels fastest.
  template <int N>
  INLINE Vector<Out, N> finish_channel(int channel, const float* sums, const Residuals<N>& residual) const {
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i)
      values[i] = epilogue.apply(channel, sums[i * channels + channel], residual[i]);
    return Vector<Out, N>::from(values);
  }
};
