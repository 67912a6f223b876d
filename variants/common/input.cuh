// Reading the input, with the layer's `add` and `in_act` applied.
#pragma once

#include "variants/common/steps.cuh"

template <class L = layer>
INLINE auto* input_of(const KernelArgs& args) {
  return static_cast<const typename L::In*>(args.input);
}

// The arguments, with the input starting `offset` elements later. A constant offset from there becomes part
// of the load instruction, whereas a sum of two Index values costs two more instructions a load.
template <class L = layer>
INLINE KernelArgs input_from(KernelArgs args, typename L::InOffset offset) {
  args.input = kept(input_of<L>(args) + offset_in(offset));
  if constexpr (L::has_add)
    args.add =
        kept(static_cast<const typename L::In*>(args.add) + offset_in_operand<StepKey::add, L>(offset));
  return args;
}

// N adjacent elements, rounded back to the input's type. Zeros unless `valid`: padding stays zero.
template <int N, class L = layer>
INLINE auto load_input(const KernelArgs& args, typename L::InOffset offset, bool valid = true) {
  using In = typename L::In;
  const auto raw = load_global<N>(input_of<L>(args) + offset_in(offset), valid);
  if constexpr (L::plain_input) {
    return raw;
  } else {
    Vector<In, N> added{};
    if constexpr (L::has_add)
      added = load_global<N>(static_cast<const In*>(args.add) + offset_in_operand<StepKey::add, L>(offset),
                             valid);
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i) {
      const float sum = L::has_add ? raw[i] + added[i] : raw[i];
      values[i] = valid ? take_step<StepKey::in_act, In, L>(sum, 0.0f) : 0.0f;
    }
    return Vector<In, N>::from(values);
  }
}

// Brings N adjacent elements to shared memory: asynchronously where the hardware can, else through registers.
// Either way they are there after commit_copies(), wait_copies() and a barrier.
template <int N, class L = layer>
INLINE void stage_input(typename L::In* shared, const KernelArgs& args, typename L::InOffset offset,
                        bool valid = true) {
  constexpr int bytes = N * sizeof(*shared);
  if constexpr (L::plain_input && (bytes == 4 || bytes == 8 || bytes == 16)) {
    copy_async<bytes>(shared, input_of<L>(args) + offset_in(offset), valid);
  } else {
    store_shared(shared, load_input<N, L>(args, offset, valid));
  }
}
