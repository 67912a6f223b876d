// Reading the input, with the layer's steps before the op applied.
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

// Takes the slowest-varying coordinate off an offset.
INLINE UIndex take_outer(UIndex& offset, UIndex stride) {
  const UIndex coordinate = offset / stride;
  offset %= stride;
  return coordinate;
}

// Where a step's vector has the value for the element that lies so far from the input's start. Each axis
// spans less than the stride of the one before it: the host refuses any other view where a step has a vector.
template <StepKey key, class L>
INLINE Index place_in_vector(const Strides& strides, UIndex element) {
  constexpr Layout layout = L::is_reduce ? Layout::nhwc : L::layout;
  constexpr bool by_item = L::template step<key>.by_item;
  const UIndex group = layout == Layout::gnhwc ? take_outer(element, strides.group) : 0;
  const UIndex item = by_item || layout == Layout::nchw || L::has_views ? take_outer(element, strides.n) : 0;
  if constexpr (layout != Layout::nchw) {
    if constexpr (L::has_views && L::rank > 2) take_outer(element, strides.d);
    if constexpr (L::has_views && L::rank > 1) take_outer(element, strides.h);
    take_outer(element, strides.w);
  }
  return (by_item ? item * L::c : 0) + group * L::c_per_group + element / strides.channel;
}

// A step's value for each of N adjacent elements, which may straddle pixels, planes or items.
template <StepKey key, int N, class L>
INLINE Vector<float, N> load_by_channel(const KernelArgs& args, Index offset, bool valid) {
  const float* const values = vector_of<key>(args);
  const Strides strides = own_strides(input_strides<L>(extents_of<L>(args)));
  const auto* const start = static_cast<const typename L::In*>(args.input_start);
  const UIndex element = static_cast<UIndex>(input_of<L>(args) - start) + offset;
  const Index first = place_in_vector<key, L>(strides, element);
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
            : load_global<1>(values + place_in_vector<key, L>(strides, element + i), valid).words[0];
  }
  return vector;
}

// What the steps after `add` need for N values. Whatever the layer lacks costs no register.
template <int N, class L = layer>
struct Prologue {
  Vector<float, N> scales{}, shifts{}, parameters{};

  Prologue() = default;

  // load.operator()<key>() gives the values of a step that has a vector.
  template <class Load>
  INLINE explicit Prologue(Load load) {
    if constexpr (has_vector<StepKey::in_scale, L>) scales = load.template operator()<StepKey::in_scale>();
    if constexpr (has_vector<StepKey::in_shift, L>) shifts = load.template operator()<StepKey::in_shift>();
    if constexpr (has_vector<StepKey::in_act, L>) parameters = load.template operator()<StepKey::in_act>();
  }

  INLINE float apply(int i, float value) const {
    constexpr bool scaled = L::template has<StepKey::in_scale>, shifted = L::template has<StepKey::in_shift>;
    if constexpr (scaled) value = shifted ? fmaf(value, scales[i], shifts[i]) : value * scales[i];
    if constexpr (shifted && !scaled) value += shifts[i];
    return take_step<StepKey::in_act, typename L::In, L>(value, parameters[i]);
  }
};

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
    const Prologue<N, L> prologue(
        [&]<StepKey key>() { return load_by_channel<key, N, L>(args, offset_in(offset), valid); });
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i)
      values[i] = valid ? prologue.apply(i, L::has_add ? raw[i] + added[i] : raw[i]) : 0.0f;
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
