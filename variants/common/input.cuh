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

// The channel of the element that lies so far from the input's start. Each axis spans less than the stride of
// the one before it: the host refuses any other view where a step needs the channel.
template <class L>
INLINE Index input_channel_at(const Strides& strides, UIndex element) {
  constexpr Layout layout = L::is_reduce ? Layout::nhwc : L::layout;
  const UIndex group = layout == Layout::gnhwc ? element / strides.group : 0;
  const auto within = [&](UIndex stride) { element %= stride; };
  if constexpr (layout == Layout::gnhwc) within(strides.group);
  if constexpr (layout == Layout::nchw || L::has_views) within(strides.n);
  if constexpr (layout != Layout::nchw) {
    if constexpr (L::has_views && L::rank > 2) within(strides.d);
    if constexpr (L::has_views && L::rank > 1) within(strides.h);
    within(strides.w);
  }
  return group * L::c_per_group + element / strides.channel;
}

// A step's value for the channel of each of N adjacent elements, which may straddle pixels or planes.
template <int N, class L>
INLINE Vector<float, N> load_by_channel(const float* values, const KernelArgs& args, Index offset,
                                        bool valid) {
  const Strides strides = own_strides(input_strides<L>(extents_of<L>(args)));
  const auto* const start = static_cast<const typename L::In*>(args.input_start);
  const UIndex element = static_cast<UIndex>(input_of<L>(args) - start) + offset;
  const Index first = input_channel_at<L>(strides, element);
  // Such a vector starts at a multiple of N.
  constexpr bool one_access = Vector<typename L::In, N>::access_bytes == N * sizeof(*start);
  constexpr Index per_pixel = L::layout == Layout::gnhwc ? L::c_per_group : L::c;
  constexpr bool interleaved = L::is_reduce ? L::taps == 1 : L::layout != Layout::nchw;
  if constexpr (one_access && interleaved && per_pixel % N == 0) return load_global<N>(values + first, valid);
  const bool one_channel = one_access && !interleaved && strides.channel % N == 0;
  Vector<float, N> vector;
  UNROLL
  for (int i = 0; i < N; ++i) {
    vector.words[i] =
        i > 0 && one_channel
            ? vector.words[0]
            : load_global<1>(values + input_channel_at<L>(strides, element + i), valid).words[0];
  }
  return vector;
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
    Vector<float, N> parameters{};
    if constexpr (has_vector<StepKey::in_act, L>)
      parameters = load_by_channel<N, L>(vector_of<StepKey::in_act>(args), args, offset_in(offset), valid);
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i) {
      const float sum = L::has_add ? raw[i] + added[i] : raw[i];
      values[i] = valid ? take_step<StepKey::in_act, In, L>(sum, parameters[i]) : 0.0f;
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
