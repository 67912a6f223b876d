// The end of every layer: y = act(sum * scale + bias + residual).
#pragma once

#include "plan/activation.cuh"
#include "variants/common/layer.cuh"

template <class L = layer>
INLINE auto* output_of(const KernelArgs& args) {
  return static_cast<typename L::Out*>(args.output);
}

// The constants of N adjacent output channels. Load it early, so that its latency hides behind the main loop.
// Whatever the layer lacks costs no register.
template <int N, class L = layer>
struct Epilogue {
  Vector<float, N> bias{}, scale{}, slope{};

  Epilogue() = default;

  // With `aligned`, first_channel is a multiple of N. Channels outside the layer get zeros.
  INLINE Epilogue(const KernelArgs& args, Index first_channel, bool aligned = true) {
    if constexpr (L::has_bias) bias = load_vector(args.bias, first_channel, aligned);
    if constexpr (L::has_scale) scale = load_vector(args.scale, first_channel, aligned);
    if constexpr (L::act == Act::prelu_per_channel) slope = load_vector(args.slopes, first_channel, aligned);
  }

  // Finishes a sum of the i-th channel.
  INLINE float apply(int i, float sum, float residual = 0.0f) const {
    if constexpr (L::has_scale) sum *= scale[i];
    if constexpr (L::has_bias) sum += bias[i];
    if constexpr (L::has_residual) sum += residual;
    return activate<L::act, typename L::Out>(
        sum, L::act == Act::prelu ? __uint_as_float(L::slope_bits) : slope[i]);
  }

 private:
  static INLINE Vector<float, N> load_vector(const float* values, Index first, bool aligned) {
    if (aligned && L::k % N == 0) return load_global<N>(values + first, inside(first, L::k));
    Vector<float, N> vector;
    UNROLL
    for (int i = 0; i < N; ++i)
      vector.words[i] = load_global<1>(values + first + i, inside(first + i, L::k)).words[0];
    return vector;
  }
};

// Zeros if the layer has no residual.
template <int N, class L = layer>
INLINE auto load_residual(const KernelArgs& args, typename L::OutOffset offset, bool valid = true) {
  return load_global<N>(
      static_cast<const typename L::Out*>(args.residual) + offset_in_operand<StepKey::residual, L>(offset),
      L::has_residual && valid);
}

// Finishes and stores N adjacent outputs: of N adjacent channels, or, given an Epilogue<1>, all of one
// channel.
template <int N, int channels, class L>
INLINE void store_outputs(const KernelArgs& args, typename L::OutOffset offset, const float* sums,
                          const Epilogue<channels, L>& epilogue) {
  static_assert(channels == N || channels == 1);
  const auto residual = load_residual<N, L>(args, offset);
  float values[N];
  UNROLL
  for (int i = 0; i < N; ++i) values[i] = epilogue.apply(i % channels, sums[i], residual[i]);
  store_global(output_of<L>(args) + offset_in(offset), Vector<typename L::Out, N>::from(values));
}
