// Scales that follow the data, for a layer of floats that is multiplied in e4m3. An infinity makes its scale
// infinite and so the outputs NaN: it must not saturate unnoticed.
#pragma once

#include "device/kernel/overlap.cuh"
#include "device/kernel/predicated.cuh"
#include "device/kernel/warp.cuh"
#include "plan/any_type.cuh"
#include "plan/given_taps.cuh"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/pack_batch_args.h"

namespace convtune {

// All threads get it.
template <class Join>
INLINE float joined_in_block(float own, Join join) {
  __shared__ float of_warps[pack_threads / warp_size];
  UNROLL
  for (int distance = warp_size / 2; distance > 0; distance /= 2) own = join(own, shuffle_xor(own, distance));
  __syncthreads();  // all have read those of an earlier call
  if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = own;
  __syncthreads();
  float all = 0;
  UNROLL
  for (const float other : of_warps) all = join(all, other);
  return all;
}

INLINE float largest_in_block(float own) {
  return joined_in_block(own, [](float a, float b) { return fmaxf(a, b); });
}

// Its reciprocal is finite, even for a tensor of zeros.
INLINE float scale_for(float largest) {
  return fmaxf(largest / static_cast<float>(largest_value(DType::e4m3)), 0x1p-120f);
}

using WeightRun = float[fp8_weights_run];
constexpr int block_weights = fp8_weights_run * pack_threads;

INLINE float largest_in_run(const WeightRun& run) {
  float largest = 0;
  UNROLL
  for (const float value : run) largest = fmaxf(largest, fabsf(value));
  return largest;
}

// Stores the channel's scale, and gives its reciprocal.
INLINE float choose_scale(const Fp8WeightsJob& job, i64 out_channel, float own_largest) {
  const float scale = scale_for(largest_in_block(own_largest));
  if (threadIdx.x == 0) store_global(job.scales + out_channel, Vector<float, 1>::from(&scale));
  return 1 / scale;
}

INLINE void store_run(const Fp8WeightsJob& job, i64 place, WeightRun& run, float factor) {
  UNROLL
  for (float& value : run) value *= factor;
  store_global(static_cast<E4M3*>(job.quantized) + place, Vector<E4M3, fp8_weights_run>::from(run));
}

// One output channel's weights, in runs of input channels. They are numbered by tap, and then by channel.
template <class T>
class ChannelWeights {
 public:
  INLINE ChannelWeights(const Fp8WeightsJob& job, i64 out_channel)
      : job_(job), source_(static_cast<const T*>(job.source) + out_channel * job.channels * job.given_taps) {}

  INLINE int size() const { return job_.channels * job_.taps; }

  INLINE i64 place(i64 out_channel, int first) const {
    if (!upsamples()) return out_channel * size() + first;
    return (i64{first / job_.channels} * job_.out_channels + out_channel) * job_.channels +
           first % job_.channels;
  }

  INLINE void add(int first, WeightRun& sums) const {
    const int tap = first / job_.channels;
    const T* const own = source_ + first % job_.channels * job_.channel_stride;
    const auto along = [&](int axis, int own_tap) {
      return GivenTaps(own_tap, job_.filter[axis], job_.factor[axis]);
    };
    if (!upsamples()) return add_from(own + tap * job_.tap_stride, sums);
    const int row = tap / job_.filter[2];
    for_each_given_tap(along(0, row / job_.filter[1]), along(1, row % job_.filter[1]),
                       along(2, tap % job_.filter[2]),
                       [&](int given) { add_from(own + given * job_.tap_stride, sums); });
  }

 private:
  INLINE bool upsamples() const { return job_.factor[0] > 0; }

  INLINE void add_from(const T* first, WeightRun& sums) const {
    const auto adjacent = load_global<fp8_weights_run>(first, job_.channel_stride == 1);
    UNROLL
    for (int i = 0; i < fp8_weights_run; ++i)
      sums[i] += job_.channel_stride == 1 ? adjacent[i] : load_global<1>(first + i * job_.channel_stride)[0];
  }

  const Fp8WeightsJob& job_;
  const T* source_;
};

template <class T>
INLINE void quantize_in_two_passes(const Fp8WeightsJob& job, i64 out_channel) {
  const ChannelWeights<T> weights(job, out_channel);
  const auto for_each_run = [&](auto visit) {
    NO_UNROLL
    for (int first = fp8_weights_run * threadIdx.x; first < weights.size(); first += block_weights) {
      WeightRun run{};
      weights.add(first, run);
      visit(first, run);
    }
  };
  float largest = 0;
  for_each_run([&](int /*first*/, const WeightRun& run) { largest = fmaxf(largest, largest_in_run(run)); });
  const float factor = choose_scale(job, out_channel, largest);
  for_each_run(
      [&](int first, WeightRun& run) { store_run(job, weights.place(out_channel, first), run, factor); });
}

// Most channels keep their order and fit the block's registers, and then wait for memory only once.
template <class T>
INLINE void quantize_channel(const Fp8WeightsJob& job, i64 out_channel) {
  constexpr int held = 3;
  const int size = job.channels * job.taps, own = fp8_weights_run * threadIdx.x;
  if (job.factor[0] > 0 || job.channel_stride != 1 || size > held * block_weights)
    return quantize_in_two_passes<T>(job, out_channel);
  const i64 first = out_channel * size + own;
  Vector<T, fp8_weights_run> loaded[held];
  UNROLL
  for (int i = 0; i < held; ++i) {
    loaded[i] = load_global_if<fp8_weights_run>(
        own + i * block_weights < size, static_cast<const T*>(job.source) + first + i * block_weights);
  }
  WeightRun runs[held];
  float largest = 0;
  UNROLL
  for (int i = 0; i < held; ++i) {
    UNROLL
    for (int j = 0; j < fp8_weights_run; ++j) runs[i][j] = loaded[i][j];
    largest = fmaxf(largest, largest_in_run(runs[i]));
  }
  const float factor = choose_scale(job, out_channel, largest);
  UNROLL
  for (int i = 0; i < held; ++i) {
    if (own + i * block_weights < size) store_run(job, first + i * block_weights, runs[i], factor);
  }
}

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
  const i64 places = args.is_planar ? 1 : args.channels / N, lines = args.sheet_elements / N / places;
  const i64 shares = smaller(lines, larger(threads / (sheets * places), warp_size / places + 1));
  float largest = 0;
  NO_UNROLL
  for (i64 job = i64{blockIdx.x} * pack_threads + threadIdx.x; job < sheets * shares * places;
       job += threads) {
    const i64 sheet = job / (shares * places), own = job % (shares * places) * N;
    const i64 channel = args.is_planar ? sheet % args.constants : sheet * args.channels + own % args.channels;
    float gains[N], shifts[N];
    UNROLL
    for (int i = 0; i < N; ++i) {
      gains[i] = values_or<1>(args.gains, channel + (args.is_planar ? 0 : i), 1)[0];
      shifts[i] = values_or<1>(args.shifts, channel + (args.is_planar ? 0 : i), 0)[0];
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
  for (i64 first = 4 * threadIdx.x; first < args.channels; first += 4 * pack_threads) {
    const auto gains = values_or<4>(args.norm_gains, first, 1),
               shifts = values_or<4>(args.norm_shifts, first, 0);
    UNROLL
    for (int i = 0; i < 4; ++i) {
      bound = fmaxf(bound, fmaf(fabsf(gains[i]), args.most_deviations, fabsf(shifts[i])));
      logarithms += static_cast<float>(__float_as_uint(fabsf(gains[i])));
    }
  }
  bound = largest_in_block(bound);
  logarithms = joined_in_block(logarithms, [](float a, float b) { return a + b; });
  const float typical_gain =
      __uint_as_float(static_cast<u32>(logarithms / static_cast<float>(args.channels)));
  if (!(bound <= most_headroom * typical_gain)) return 0;
  return fmaxf(activated_at_most(args.envelope, bound), activated_at_most(args.envelope, -bound));
}

INLINE float largest_in_part(const Fp8InputArgs& args) {
  return largest_in_block(with_type(args.type, [&]<class T>(T) {
    constexpr int width = 16 / sizeof(T);
    return args.sheet_elements % width == 0 ? largest_input<T, width>(args) : largest_input<T, 1>(args);
  }));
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

// Block: one output channel of one layer.
DEFINE_KERNEL(pack_fp8_weights, convtune::Fp8WeightsArgs, convtune::pack_threads, 4) {
  const int number = convtune::job_of(args, blockIdx.x);
  const convtune::Fp8WeightsJob& job = args.jobs[number];
  wait_for_earlier_kernels();
  with_type(job.type,
            [&]<class T>(T) { convtune::quantize_channel<T>(job, blockIdx.x - args.first_block[number]); });
}

// Block: one part of the input.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, 2) {
  using namespace convtune;
  wait_for_earlier_kernels();
  float largest = args.most_deviations > 0 ? bound_after_norm(args) : 0;
  if (largest > 0 && blockIdx.x > 0) return;
  if (largest == 0) largest = joined_parts(args, largest_in_part(args));
  const float scale = scale_for(largest);
  if (largest >= 0 && threadIdx.x == 0) store_global(args.scale, Vector<float, 1>::from(&scale));
}
