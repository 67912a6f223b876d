// The end of every layer: y = act(sum * scale + bias + residual) * gate + late_residual.
#pragma once

#include "variants/common/steps.cuh"

template <class L = layer>
INLINE auto* output_of(const KernelArgs& args) {
  return static_cast<typename L::Out*>(args.output);
}

// What one output takes from other tensors.
struct Addends {
  float residual, late_residual, gate;

  // NOLINTNEXTLINE(google-explicit-constructor): users' kernels pass the residual alone, as a float
  INLINE Addends(float early = 0.0f, float late = 0.0f, float factor = 1.0f)
      : residual(early), late_residual(late), gate(factor) {}
};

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
      vectors[vector_number<key>] =
          load_vector<is_one_value<key, L>>(vector_of<key>(args), first_channel, aligned);
    });
  }

  // Finishes a sum of the i-th channel, or takes the steps before `end`.
  template <StepKey end = StepKey::end>
  INLINE float apply(int i, float sum, Addends addends = {}) const {
    using Result = Select<is_8_bit(L::out_type), float, typename L::Out>;  // a scale may enlarge any error
    for_each_step_after<L>([&]<StepKey key>() {
      if constexpr (key >= end) {
        return;
      } else if constexpr (has_vector<key, L>) {
        sum = take_step<key, Result, L>(sum, vectors[vector_number<key>][i]);
      } else {
        static_assert(declaration_of(key).operand == Like::output || key == StepKey::act);
        sum = take_step<key, Result, L>(sum, key == StepKey::residual ? addends.residual
                                             : key == StepKey::gate   ? addends.gate
                                                                      : addends.late_residual);
      }
    });
    return sum;
  }

 private:
  template <bool is_one>
  static INLINE Vector<float, N> load_vector(const float* values, Index first, bool aligned) {
    constexpr Index count = L::k * L::shuffled_phases;
    if (!is_one && aligned && count % N == 0) return load_global<N>(values + first, inside(first, count));
    Vector<float, N> vector;
    UNROLL
    for (int i = 0; i < N; ++i)
      vector.words[i] =
          load_global<1>(is_one ? values : values + first + i, inside(first + i, count)).words[0];
    return vector;
  }
};

template <class Out, int N>
struct AllResiduals {
  Vector<Out, N> residual, late_residual, gate;

  INLINE Addends operator[](int i) const { return {residual[i], late_residual[i], gate[i]}; }

  static INLINE AllResiduals from(const Addends* addends) {
    float early[N], late[N], gates[N];
    UNROLL
    for (int i = 0; i < N; ++i)
      early[i] = addends[i].residual, late[i] = addends[i].late_residual, gates[i] = addends[i].gate;
    return {Vector<Out, N>::from(early), Vector<Out, N>::from(late), Vector<Out, N>::from(gates)};
  }
};

// Of N adjacent outputs. Its [i] is what Epilogue::apply() takes.
template <int N, class L = layer>
using Residuals = Select<L::has_last_steps, AllResiduals<typename L::Out, N>, Vector<typename L::Out, N>>;

template <StepKey key, class L = layer>
INLINE auto* residual_at(const KernelArgs& args, typename L::OutOffset offset) {
  const void* const start = key == StepKey::residual ? args.residual : args.operand(key);
  return static_cast<const typename L::Out*>(start) + offset_in_operand<key, L>(offset);
}

// The arguments, with the residuals starting `offset` elements later. `keep` is applied to each address.
template <class Keep>
INLINE KernelArgs residuals_from(KernelArgs args, OutOffset offset, Keep keep) {
  for_each_step_after([&]<StepKey key>() {
    if constexpr (key == StepKey::residual) {
      args.residual = keep(residual_at<key>(args, offset));
    } else if constexpr (declaration_of(key).operand == Like::output) {
      args.operands[static_cast<int>(key)] = keep(residual_at<key>(args, offset));
    }
  });
  return args;
}

// load(address) gives N adjacent values. What the layer lacks is zero.
template <int N, class L = layer, class Load>
INLINE Residuals<N, L> load_residuals_by(const KernelArgs& args, typename L::OutOffset offset, Load load) {
  Vector<typename L::Out, N> residual{}, late{}, gate{};
  if constexpr (L::template has<StepKey::residual>)
    residual = load(residual_at<StepKey::residual, L>(args, offset));
  if constexpr (L::template has<StepKey::late_residual>)
    late = load(residual_at<StepKey::late_residual, L>(args, offset));
  if constexpr (L::template has<StepKey::gate>) gate = load(residual_at<StepKey::gate, L>(args, offset));
  if constexpr (L::has_last_steps) {
    return {residual, late, gate};
  } else {
    return residual;
  }
}

template <int N, class L = layer>
INLINE Residuals<N, L> load_residual(const KernelArgs& args, typename L::OutOffset offset,
                                     bool valid = true) {
  return load_residuals_by<N, L>(args, offset,
                                 [&](const auto* address) { return load_global<N>(address, valid); });
}

// N adjacent outputs: of N adjacent channels, or, given an Epilogue<1>, all of one channel.
template <int N, int channels, class L>
INLINE auto finished(const float* sums, const Residuals<N, L>& residual,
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
