// How large a layer's input can be after the steps before its op.
#pragma once

#include "device/kernel/memory.cuh"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/fp8_scales.cuh"

namespace convtune {

// From `at` on, or `neutral` if there is no such vector.
template <int N>
INLINE Vector<float, N> values_or(const float* values, i64 at, float neutral) {
  Vector<float, N> vector;
  UNROLL
  for (u32& word : vector.words) word = __float_as_uint(neutral);
  if (values != nullptr) vector = load_global<N>(values + at);
  return vector;
}

INLINE float activated_at_most(const Envelope& envelope, float z) {
  const float above = fminf(z, envelope.above), below = fminf(-z * envelope.slope, envelope.below);
  return z > 0 ? above : z < 0 ? below : 0;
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

  template <class Values>
  INLINE float after_steps(const Values& gains, const Values& shifts, const Envelope& envelope) const {
    float largest = 0;
    UNROLL
    for (int i = 0; i < N; ++i) {
      largest = fmaxf(largest, fmaxf(activated_at_most(envelope, fmaf(least[i], gains[i], shifts[i])),
                                     activated_at_most(envelope, fmaf(greatest[i], gains[i], shifts[i]))));
    }
    return largest;
  }
};

// None of n values lies more than sqrt(n) deviations from their mean, which can spare a pass over them.
class NormBound {
 public:
  // Since the norm's vectors were packed, whole layers have passed through the cache.
  static INLINE void prefetch(const Fp8InputArgs& args) {
    const u32 first = 16 * threadIdx.x;
    if (args.most_deviations == 0 || first >= args.channels) return;
    if (args.norm_gains != nullptr) prefetch_to_l2(args.norm_gains + first);
    if (args.norm_shifts != nullptr) prefetch_to_l2(args.norm_shifts + first);
  }

  // Has read all that it needs, so that the caller's next loads cannot hold it up.
  INLINE explicit NormBound(const Fp8InputArgs& args) : args_(args) {
    NO_UNROLL
    for (u32 first = 4 * threadIdx.x; args.most_deviations > 0 && first < args.channels;
         first += 4 * pack_threads) {
      const auto gains = values_or<4>(args.norm_gains, first, 1),
                 shifts = values_or<4>(args.norm_shifts, first, 0);
      UNROLL
      for (int i = 0; i < 4; ++i) {
        bound_ = fmaxf(bound_, fmaf(fabsf(gains[i]), args.most_deviations, fabsf(shifts[i])));
        logarithms_ += static_cast<float>(__float_as_uint(fabsf(gains[i])));
      }
    }
  }

  // For the whole block. Returns 0 unless a scale for it still resolves a fiftieth of a typical channel's
  // deviation.
  INLINE float largest() const {
    constexpr float most_headroom = 4096;
    if (args_.most_deviations == 0) return 0;
    const float bound = largest_in_block(bound_);
    const float logarithms = joined_in_block(logarithms_, [](float a, float b) { return a + b; });
    const float typical_gain =
        __uint_as_float(static_cast<u32>(logarithms / static_cast<float>(args_.channels)));
    if (!(bound <= most_headroom * typical_gain)) return 0;
    return fmaxf(activated_at_most(args_.envelope, bound), activated_at_most(args_.envelope, -bound));
  }

 private:
  const Fp8InputArgs& args_;
  float bound_ = 0, logarithms_ = 0;  // a float's bits are near enough to one
};

INLINE void store_scale(float* place, float scale) {
  if (blockIdx.x == 0 && threadIdx.x == 0) store_global(place, Vector<float, 1>::from(&scale));
}

}  // namespace convtune
