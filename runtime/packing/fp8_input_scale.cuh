// Finds the scale at which a layer's input fits e4m3.
#pragma once

#include "device/kernel/overlap.cuh"
#include "plan/any_type.cuh"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/fp8_scales.cuh"
#include "runtime/packing/item_constants.cuh"

namespace convtune {

// From `at` on, or `neutral` if there is no such vector.
INLINE Vector<float, 4> values_or(const float* values, i64 at, float neutral) {
  const u32 bits = __float_as_uint(neutral);
  return values != nullptr ? load_global<4>(values + at) : Vector<float, 4>{{bits, bits, bits, bits}};
}

INLINE float activated_at_most(const Envelope& envelope, float z) {
  return z > 0 ? fminf(z, envelope.above) : z < 0 ? fminf(-z * envelope.slope, envelope.below) : 0;
}

// The least and the greatest at each place of some vectors. They start as NaN, which any number replaces.
template <int N>
struct Extremes {
  float least[N], greatest[N];

  // The vectors lie `step` apart.
  template <class T>
  INLINE Extremes(const T* values, i64 first, i64 step, i64 end) {
    constexpr int in_flight = 8;
    UNROLL
    for (int i = 0; i < N; ++i) least[i] = greatest[i] = __uint_as_float(0x7fc00000);
    NO_UNROLL
    for (; first < end; first += in_flight * step) {
      Vector<T, N> loaded[in_flight];
      UNROLL
      for (int v = 0; v < in_flight; ++v)
        loaded[v] = load_global<N>(values + (first + v * step < end ? first + v * step : first));
      UNROLL
      for (int i = 0; i < in_flight * N; ++i) {
        least[i % N] = fminf(least[i % N], loaded[i / N][i % N]);
        greatest[i % N] = fmaxf(greatest[i % N], loaded[i / N][i % N]);
      }
    }
  }
};

// Of the thread's inputs, after their steps. It keeps to one place in the lines of a sheet, so that only the
// extremes need take the steps.
template <class T, int N>
INLINE float largest_input(const Fp8InputArgs& args) {
  const i64 threads = i64{args.parts} * pack_threads, sheets = args.elements / args.sheet_elements;
  const i64 places = args.is_planar ? 1 : args.vectors.channels / N, lines = args.sheet_elements / N / places;
  const i64 shares = smaller(lines, larger(threads / (sheets * places), warp_size / places + 1));
  float largest = 0;
  NO_UNROLL
  for (i64 job = i64{blockIdx.x} * pack_threads + threadIdx.x; job < sheets * shares * places;
       job += threads) {
    const i64 sheet = job / (shares * places), own = job % (shares * places) * N;
    const i64 item = args.is_planar ? sheet / args.vectors.channels : sheet;
    const u32 channel = (args.is_planar ? sheet : own) % args.vectors.channels;
    float gains[N], shifts[N];
    UNROLL
    for (int i = 0; i < N; ++i) {
      const ItemConstants constants(args.vectors, item, channel + (args.is_planar ? 0 : i));
      gains[i] = constants.scale, shifts[i] = constants.shift;
    }
    const Extremes<N> seen(static_cast<const T*>(args.input) + sheet * args.sheet_elements, own,
                           shares * places * N, args.sheet_elements);
    UNROLL
    for (int i = 0; i < N; ++i) {
      largest = fmaxf(largest,
                      fmaxf(activated_at_most(args.envelope, fmaf(seen.least[i], gains[i], shifts[i])),
                            activated_at_most(args.envelope, fmaf(seen.greatest[i], gains[i], shifts[i]))));
    }
  }
  return largest;
}

// None of n values lies more than sqrt(n) deviations from their mean, which can spare a pass over them.
// Returns 0 unless a scale for that bound still resolves a fiftieth of a typical channel's deviation.
INLINE float bound_after_norm(const Fp8InputArgs& args) {
  constexpr float most_headroom = 4096;
  float bound = 0, logarithms = 0;  // a float's bits are near enough to one
  NO_UNROLL
  for (i64 first = 4 * threadIdx.x; first < args.vectors.channels; first += 4 * pack_threads) {
    const auto gains = values_or(args.norm_gains, first, 1), shifts = values_or(args.norm_shifts, first, 0);
    UNROLL
    for (int i = 0; i < 4; ++i) {
      bound = fmaxf(bound, fmaf(fabsf(gains[i]), args.most_deviations, fabsf(shifts[i])));
      logarithms += static_cast<float>(__float_as_uint(fabsf(gains[i])));
    }
  }
  bound = largest_in_block(bound);
  logarithms = joined_in_block(logarithms, [](float a, float b) { return a + b; });
  const float typical_gain =
      __uint_as_float(static_cast<u32>(logarithms / static_cast<float>(args.vectors.channels)));
  if (!(bound <= most_headroom * typical_gain)) return 0;
  return fmaxf(activated_at_most(args.envelope, bound), activated_at_most(args.envelope, -bound));
}

INLINE float largest_in_part(const Fp8InputArgs& args) {
  return largest_in_block(with_type(args.type, [&]<class T>(T) {
    constexpr int width = 16 / sizeof(T);
    return args.sheet_elements % width == 0 ? largest_input<T, width>(args) : largest_input<T, 1>(args);
  }));
}

INLINE void make_vectors(const ModulationArgs& args) {
  NO_UNROLL
  for (i64 item = blockIdx.x; item < args.items; item += gridDim.x) {
    NO_UNROLL
    for (u32 channel = threadIdx.x; channel < args.channels; channel += pack_threads)
      ItemConstants(args, item, channel).store(args, item * args.channels + channel);
  }
}

// Gives the largest of all parts to a block that finds them all done, as the last one does, and -1 to others.
// A counter would have to start at 0, which takes a launch, and a second kernel would cost as much. So each
// part is marked with 64 arbitrary bits instead, and no launch leaves its marks behind.
INLINE float joined_parts(const Fp8InputArgs& args, float own) {
  constexpr u64 done = 0xffc93a5e7fb1d647;
  volatile Fp8InputPart* const parts = args.of_parts;
  if (threadIdx.x == 0) {
    parts[blockIdx.x].largest = own;
    __threadfence();
    parts[blockIdx.x].mark = done;
    __threadfence();
  }
  __syncthreads();
  bool lacks_one = false;
  for (int i = threadIdx.x; i < args.parts; i += pack_threads) lacks_one |= parts[i].mark != done;
  if (__syncthreads_or(lacks_one) != 0) return -1;
  __threadfence();
  for (int i = threadIdx.x; i < args.parts; i += pack_threads) {
    own = fmaxf(own, parts[i].largest);
    parts[i].mark = 0;
  }
  return largest_in_block(own);
}

}  // namespace convtune

// Block: one part of the input.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, 2) {
  using namespace convtune;
  // Since they were packed, whole layers have passed through the cache.
  if (const u32 first = 16 * threadIdx.x; args.most_deviations > 0 && first < args.vectors.channels) {
    if (args.norm_gains != nullptr) prefetch_to_l2(args.norm_gains + first);
    if (args.norm_shifts != nullptr) prefetch_to_l2(args.norm_shifts + first);
  }
  wait_for_earlier_kernels();
  if (args.vectors.new_scale != nullptr) make_vectors(args.vectors);
  float largest = args.most_deviations > 0 ? bound_after_norm(args) : 0;
  if (largest > 0 && blockIdx.x + 1 < gridDim.x) return;
  if (largest == 0) largest = joined_parts(args, largest_in_part(args));
  const float scale = scale_for(largest);
  if (largest >= 0 && threadIdx.x == 0) store_global(args.scale, Vector<float, 1>::from(&scale));
}
