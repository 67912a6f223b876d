// The end of every layer: y = act(sum * scale + bias + residual).
#pragma once

#include "variants/common/steps.cuh"

template <class L = layer>
INLINE auto* output_of(const KernelArgs& args) {
  return static_cast<typename L::Out*>(args.output);
}

// The constants of N adjacent output channels. Load it early, so that its latency hides behind the main loop.
// Whatever the layer lacks costs no register.
template <int N, class L = layer>
struct Epilogue {
  Vector<float, N> vectors[most_vectors]{};  // by vector_number

  // Calls visit.operator()<key>() for each step that has one.
  template <class Visit>
  static INLINE void for_each_vector(Visit visit) {
    for_each_step_after<L>([&]<StepKey key>() {
      if constexpr (has_vector<key, L>) visit.template operator()<key>();
    });
  }

  Epilogue() = default;

  // With `aligned`, first_channel is a multiple of N. Channels outside the layer get zeros.
  INLINE Epilogue(const KernelArgs& args, Index first_channel, bool aligned = true) {
    for_each_vector([&]<StepKey key>() {
      vectors[vector_number<key>] = load_vector(vector_of<key>(args), first_channel, aligned);
    });
  }

  // Finishes a sum of the i-th channel.
  INLINE float apply(int i, float sum, float residual = 0.0f) const {
    for_each_step_after<L>([&]<StepKey key>() {
      if constexpr (has_vector<key, L>) {
        sum = take_step<key, typename L::Out, L>(sum, vectors[vector_number<key>][i]);
      } else {
        static_assert(key == StepKey::residual || declaration_of(key).effect == Effect::activation);
        sum = take_step<key, typename L::Out, L>(sum, residual);
      }
    });
    return sum;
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

// N adjacent outputs: of N adjacent channels, or, given an Epilogue<1>, all of one channel.
template <int N, int channels, class L>
INLINE auto finished(const float* sums, const Vector<typename L::Out, N>& residual,
                     const Epilogue<channels, L>& epilogue) {
  static_assert(channels == N || channels == 1);
  float values[N];
  UNROLL
  for (int i = 0; i < N; ++i) values[i] = epilogue.apply(i % channels, sums[i], residual[i]);
  return Vector<typename L::Out, N>::from(values);
}

template <int N, int channels, class L>
INLINE void store_outputs(const KernelArgs& args, typename L::OutOffset offset, const float* sums,
                          const Epilogue<channels, L>& epilogue) {
  const auto outputs = finished<N>(sums, load_residual<N, L>(args, offset), epilogue);
  store_global(output_of<L>(args) + offset_in(offset), outputs);
}
