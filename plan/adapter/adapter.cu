// What a library's bare convolution lacks of a layer: its steps, and other types, layouts and strides.
// Those are arguments, so one compilation serves every layer, and the build can make it.
// Thread: one element of the destination after another, or adapter_vector adjacent ones.
#include "device/kernel/overlap.cuh"
#include "plan/activation.cuh"
#include "plan/adapter/walk.h"
#include "plan/any_type.cuh"
#include "plan/kernel_args.h"
#include "plan/window.cuh"

using namespace convtune;

template <int N>
struct Values {
  float at[N];

  // at[i] = change(at[i], i)
  template <class Change>
  INLINE void each(Change change) {
    UNROLL
    for (int i = 0; i < N; ++i) at[i] = change(at[i], i);
  }
};

struct Place {
  i64 rank;
  i64 at[most_walk_axes] = {};

  INLINE Place(const Walk& walk, u64 number) : rank(walk.rank) {
    UNROLL
    for (int a = 0; a < most_walk_axes; ++a) {
      const u64 rest = a + 1 < rank ? number / walk.extents[a] : 0;
      at[a] = number - rest * walk.extents[a];
      number = rest;
    }
  }

  INLINE i64 offset_in(const WalkedTensor& tensor) const {
    i64 offset = 0;
    UNROLL
    for (int a = 0; a < most_walk_axes && a < rank; ++a) offset += at[a] * tensor.strides[a];
    return offset;
  }
};

// In a vector, the stride of the fastest axis is 1 or 0.
template <int N>
INLINE Values<N> load_values(const void* data, const WalkedTensor& tensor, const Place& place) {
  Values<N> values{};
  const i64 offset = place.offset_in(tensor);
  if (N == 1 || tensor.strides[0] == 0) {
    values.each([value = load_value(data, tensor.type, offset)](float, int) { return value; });
  } else {
    with_type(tensor.type, [&]<class T>(T) {
      values.each([vector = load_global<N>(static_cast<const T*>(data) + offset)](float, int i) {
        return vector[i];
      });
    });
  }
  return values;
}

template <int code = 0, int N>
INLINE void activate_each(Act act, const Values<N>& parameters, Values<N>& values) {
  if constexpr (code < activation_count) {
    if (act != static_cast<Act>(code)) return activate_each<code + 1>(act, parameters, values);
    values.each([&](float z, int i) { return activate<static_cast<Act>(code), float>(z, parameters.at[i]); });
  }
}

template <int N>
INLINE void take_step(const WalkedStep& step, const KernelArgs& args, const Place& place, Values<N>& values) {
  Values<N> operand{};
  operand.each([&](float, int) { return step.act.number; });
  if (step.operand.exists) operand = load_values<N>(args.operand(step.key), step.operand, place);
  switch (step.effect) {
    case Effect::sum:
      return values.each([&](float z, int i) { return fmaf(operand.at[i], step.act.number, z); });
    case Effect::product: return values.each([&](float z, int i) { return z * operand.at[i]; });
    case Effect::activation: return activate_each(step.act.kind, operand, values);
  }
}

// Of the element that has this number in a dense input.
INLINE i64 input_offset(const SumsOrigin& origin, u64 number) {
  i64 offset = 0;
  NO_UNROLL
  for (int a = 0; number > 0; number /= origin.input_extents[a++])
    offset += number % origin.input_extents[a] * origin.input_strides[a];
  return offset;
}

INLINE float sum_in_f32(const SumsOrigin& origin, const KernelArgs& args, i64 number) {
  const Geometry& g = origin.geometry;
  const naive::Position at = naive::output_position(g, number);
  const i64 a_step = origin.weight_strides[0], b_step = origin.weight_strides[1],
            k_per_group = g.k / g.groups;
  const bool transposed = g.op == Op::deconv;
  const i64 first =
      transposed ? at.channel / k_per_group * (g.c / g.groups) * a_step + at.channel % k_per_group * b_step
                 : at.channel * a_step;
  float sum = 0;
  naive::for_each_term(g, at, [&](i64 input, i64 channel, i64 tap) {
    if (sum != sum) return;  // so that an input full of NaN takes few loads
    const i64 weight = first + channel * (transposed ? a_step : b_step) + tap * origin.weight_strides[2];
    sum = fmaf(load_value(args.input, origin.numbers.type, input_offset(origin, input)),
               load_value(args.weights, origin.numbers.type, weight), sum);
  });
  return sum;
}

template <int N>
INLINE void finish(const Walk& walk, const KernelArgs& args, const Place& place, Values<N> values) {
  NO_UNROLL
  for (int i = 0; i < walk.step_count; ++i) take_step(walk.steps[i], args, place, values);
  if (walk.value_type != walk.destination.type)
    values.each([&](float z, int) { return rounded_to(walk.value_type, z); });
  const i64 offset = place.offset_in(walk.destination);
  with_type(walk.destination.type, [&]<class T>(T) {
    store_global(static_cast<T*>(args.output) + offset, Vector<T, N>::from(values.at));
  });
}

template <int N>
INLINE bool are_finite(const Values<N>& values) {
  float zero = 0;
  UNROLL
  for (const float value : values.at) zero = fmaf(value, 0.0f, zero);
  return zero == 0;
}

template <int N>
INLINE void adapt(const void* source, const KernelArgs& args, const Walk& walk, const SumsOrigin& origin) {
  const i64 leap = i64{gridDim.x} * adapter_threads * N;
  wait_for_earlier_kernels();
  NO_UNROLL
  for (i64 first = (i64{blockIdx.x} * adapter_threads + threadIdx.x) * N; first < walk.count; first += leap) {
    const Place place(walk, first);
    const Values<N> values = load_values<N>(source, walk.source, place);
    if (!origin.numbers.exists || are_finite(values)) {
      finish(walk, args, place, values);
      continue;
    }
    // A library's sum that is not finite may have overflowed its 16 bits, or have met an Inf beside its taps.
    // This path starts afresh, so that the usual one keeps nothing in registers for it.
    NO_UNROLL
    for (i64 number = first; number < first + N; ++number) {
      const Place own(walk, number);
      Values<1> sum = load_values<1>(source, walk.source, own);
      if (!are_finite(sum)) sum.at[0] = sum_in_f32(origin, args, own.offset_in(origin.numbers));
      finish(walk, args, Place(walk, kept(number)), sum);
    }
  }
}

#define ADAPTER(name, N)                                                                    \
  KERNEL_OF(name, adapter_threads, 4, const void* source, KERNEL_ARGUMENT(KernelArgs) args, \
            KERNEL_ARGUMENT(Walk) walk, KERNEL_ARGUMENT(SumsOrigin) origin) {               \
    adapt<N>(source, args, walk, origin);                                                   \
  }

ADAPTER(adapt_elements, 1)
ADAPTER(adapt_vectors, adapter_vector)

// From the caller's weights, of shape [a, b, taps], to [a, b, taps] or [a, taps, b].
KERNEL_OF(adapt_weights, adapter_threads, 4, KERNEL_ARGUMENT(KernelArgs) args, i64 count, i64 b_count,
          i64 taps, i64 taps_last, i64 value_type, i64 packed_type) {
  wait_for_earlier_kernels();
  for (i64 i = i64{blockIdx.x} * adapter_threads + threadIdx.x; i < count;
       i += i64{gridDim.x} * adapter_threads) {
    const i64 b = taps_last ? i / taps % b_count : i % b_count,
              tap = taps_last ? i % taps : i / b_count % taps;
    const i64 offset = i / (b_count * taps) * args.weight_strides[0] + b * args.weight_strides[1] +
                       tap * args.weight_strides[2];
    const float value = rounded_to(static_cast<DType>(value_type),
                                   load_value(args.weights, static_cast<DType>(args.weight_dtype), offset));
    with_type(static_cast<DType>(packed_type), [&]<class T>(T) {
      store_global(static_cast<T*>(args.output) + i, Vector<T, 1>::from(&value));
    });
  }
}
