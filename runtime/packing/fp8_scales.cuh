// Scales that follow the data, for a layer of floats that is multiplied in e4m3. An infinity makes its scale
// infinite and so the outputs NaN: it must not saturate unnoticed.
#pragma once

#include "device/kernel/overlap.cuh"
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

// Among the vectors of N values that start at `first`, `step` apart. measure(vector, its start) is one's own.
template <int N, class T, class Measure>
INLINE float largest_of(const T* values, i64 first, i64 step, i64 end, Measure measure) {
  constexpr int in_flight = 4;
  float largest = 0;
  NO_UNROLL
  for (; first < end; first += in_flight * step) {
    Vector<T, N> loaded[in_flight];
    UNROLL
    for (int i = 0; i < in_flight; ++i)
      loaded[i] = load_global<N>(values + first + i * step, first + i * step < end);
    UNROLL
    for (int i = 0; i < in_flight; ++i) {
      if (first + i * step < end) largest = fmaxf(largest, measure(loaded[i], first + i * step));
    }
  }
  return largest;
}

// Its reciprocal is finite, even for a tensor of zeros.
INLINE float scale_for(float largest) {
  return fmaxf(largest / static_cast<float>(largest_value(DType::e4m3)), 0x1p-120f);
}

using WeightRun = float[fp8_weights_run];

// One output channel's weights, in runs of input channels. They are numbered by tap, and then by channel.
template <class T>
class ChannelWeights {
 public:
  INLINE ChannelWeights(const Fp8WeightsJob& job, i64 out_channel)
      : job_(job), source_(static_cast<const T*>(job.source) + out_channel * job.channels * job.given_taps) {}

  // Some runs that lie a block's runs apart. Those beyond the end are zeros.
  template <int count>
  INLINE void read(int first, WeightRun (&runs)[count]) const {
    if (!upsamples() && job_.channel_stride == 1) {
      UNROLL
      for (int i = 0; i < count; ++i, first += step) {
        const auto run = load_global<fp8_weights_run>(source_ + first, first < size());
        UNROLL
        for (int j = 0; j < fp8_weights_run; ++j) runs[i][j] = run[j];
      }
      return;
    }
    UNROLL
    for (int i = 0; i < count; ++i, first += step) {
      UNROLL
      for (float& value : runs[i]) value = 0;
      if (first < size()) add(first, runs[i]);
    }
  }

  INLINE int size() const { return job_.channels * job_.taps; }

  INLINE i64 place(i64 out_channel, int first) const {
    if (!upsamples()) return out_channel * size() + first;
    return (i64{first / job_.channels} * job_.out_channels + out_channel) * job_.channels +
           first % job_.channels;
  }

  static constexpr int step = fp8_weights_run * pack_threads;

 private:
  INLINE bool upsamples() const { return job_.factor[0] > 0; }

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

  INLINE void add_from(const T* first, WeightRun& sums) const {
    const auto adjacent = load_global<fp8_weights_run>(first, job_.channel_stride == 1);
    UNROLL
    for (int i = 0; i < fp8_weights_run; ++i)
      sums[i] += job_.channel_stride == 1 ? adjacent[i] : load_global<1>(first + i * job_.channel_stride)[0];
  }

  const Fp8WeightsJob& job_;
  const T* source_;
};

// Most channels are one batch, which is then read only once.
template <class T>
INLINE void quantize_channel(const Fp8WeightsJob& job, i64 out_channel) {
  constexpr int held = 3, step = ChannelWeights<T>::step;
  const ChannelWeights<T> weights(job, out_channel);
  const int own = fp8_weights_run * threadIdx.x, batches = ceil_div(weights.size(), held * step);
  WeightRun runs[held];
  float largest = 0, factor = 0;
  // The batches are read forwards for their scale, and then stored backwards.
  NO_UNROLL
  for (int turn = 1 - batches; turn < batches; ++turn) {
    const int first = (batches - 1 - larger(turn, -turn)) * held * step + own;
    weights.read(first, runs);
    UNROLL
    for (int i = 0; i < held * fp8_weights_run; ++i)
      largest = fmaxf(largest, fabsf(runs[i / fp8_weights_run][i % fp8_weights_run]));
    if (turn < 0) continue;
    if (turn == 0) {
      const float scale = scale_for(largest_in_block(largest));
      if (threadIdx.x == 0) store_global(job.scales + out_channel, Vector<float, 1>::from(&scale));
      factor = 1 / scale;
    }
    UNROLL
    for (int i = 0; i < held; ++i) {
      if (first + i * step >= weights.size()) break;
      UNROLL
      for (float& value : runs[i]) value *= factor;
      store_global(static_cast<E4M3*>(job.quantized) + weights.place(out_channel, first + i * step),
                   Vector<E4M3, fp8_weights_run>::from(runs[i]));
    }
  }
}

INLINE float value_or(const float* values, i64 at, float neutral) {
  return values != nullptr ? load_global<1>(values + at)[0] : neutral;
}

INLINE float activated_at_most(const Envelope& envelope, float z) {
  return z > 0 ? fminf(z, envelope.above) : z < 0 ? fminf(-z * envelope.slope, envelope.below) : 0;
}

// Of adjacent inputs, after their steps.
template <class T, int N>
INLINE float largest_input(const Fp8InputArgs& args, const Vector<T, N>& vector, i64 start) {
  const auto place_of = [&](i64 element) {
    return element / args.run % args.channels +
           (args.item_elements > 0 ? element / args.item_elements * args.channels : 0);
  };
  const bool has_vectors = args.gains != nullptr || args.shifts != nullptr;
  const i64 first = has_vectors ? place_of(start) : 0;
  float largest = 0;
  if (has_vectors && args.run > 1 && args.run % N != 0) {  // it may straddle planes
    NO_UNROLL
    for (int i = 0; i < N; ++i) {
      const i64 at = place_of(start + i);
      const float x = load_global<1>(static_cast<const T*>(args.input) + start + i)[0];
      largest = fmaxf(largest, activated_at_most(args.envelope, fmaf(x, value_or(args.gains, at, 1),
                                                                     value_or(args.shifts, at, 0))));
    }
    return largest;
  }
  UNROLL
  for (int i = 0; i < N; ++i) {
    const i64 at = first + (args.run == 1 ? i : 0);
    largest = fmaxf(largest, activated_at_most(args.envelope, fmaf(vector[i], value_or(args.gains, at, 1),
                                                                   value_or(args.shifts, at, 0))));
  }
  return largest;
}

// None of n values lies more than sqrt(n) deviations from their mean, which can spare a pass over them.
// Returns 0 unless a scale for that bound still resolves a fiftieth of a typical channel's deviation.
INLINE float bound_after_norm(const Fp8InputArgs& args) {
  constexpr float most_headroom = 4096;
  float bound = 0, logarithms = 0;  // a float's bits are near enough to one
  for (i64 i = threadIdx.x; i < args.channels; i += pack_threads) {
    const float gain = fabsf(value_or(args.norm_gains, i, 1));
    bound = fmaxf(bound, fmaf(gain, args.most_deviations, fabsf(value_or(args.norm_shifts, i, 0))));
    logarithms += static_cast<float>(__float_as_uint(gain));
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
    return largest_of<width>(
        static_cast<const T*>(args.input), (i64{blockIdx.x} * pack_threads + threadIdx.x) * width,
        i64{args.parts} * pack_threads * width, args.elements,
        [&](const Vector<T, width>& vector, i64 start) { return largest_input(args, vector, start); });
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
  const convtune::Fp8WeightsJob job = args.jobs[number];
  wait_for_earlier_kernels();
  with_type(job.type,
            [&]<class T>(T) { convtune::quantize_channel<T>(job, blockIdx.x - args.first_block[number]); });
}

// Block: one part of the input.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, 4) {
  using namespace convtune;
  wait_for_earlier_kernels();
  float largest = args.most_deviations > 0 ? bound_after_norm(args) : 0;
  if (largest > 0 && blockIdx.x > 0) return;
  if (largest == 0) largest = joined_parts(args, largest_in_part(args));
  const float scale = scale_for(largest);
  if (largest >= 0 && threadIdx.x == 0) store_global(args.scale, Vector<float, 1>::from(&scale));
}
