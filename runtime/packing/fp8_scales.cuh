// Scales that follow the data, for a layer of floats that is multiplied in e4m3. An infinity makes its scale
// infinite and so the outputs NaN: it must not saturate unnoticed.
#pragma once

#include "device/kernel/overlap.cuh"
#include "device/kernel/warp.cuh"
#include "ops/geometry.h"
#include "plan/any_type.cuh"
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

template <int N, class T>
INLINE float largest_magnitude(const T* values, i64 first, i64 step, i64 end) {
  return largest_of<N>(values, first, step, end, [](const Vector<T, N>& vector, i64 /*start*/) {
    float largest = 0;
    UNROLL
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, fabsf(vector[i]));
    return largest;
  });
}

// Its reciprocal is finite, even for a tensor of zeros.
INLINE float scale_for(float largest) {
  return fmaxf(largest / static_cast<float>(largest_value(DType::e4m3)), 0x1p-120f);
}

// One output channel's weights, four input channels at a time.
template <class T>
class ChannelWeights {
 public:
  INLINE ChannelWeights(const Fp8WeightsJob& job, i64 out_channel)
      : job_(job), source_(static_cast<const T*>(job.source) + out_channel * job.channels * job.given_taps) {}

  INLINE float largest() const {
    const int count = job_.channels * job_.taps;
    if (!upsamples()) return largest_magnitude<4>(source_, 4 * threadIdx.x, 4 * pack_threads, count);
    float largest = 0;
    for (int first = 4 * threadIdx.x; first < count; first += 4 * pack_threads) {
      float values[4]{};
      add(first, values);
      for (const float value : values) largest = fmaxf(largest, fabsf(value));
    }
    return largest;
  }

  // They are numbered by tap, and then by channel.
  INLINE void add(int first, float (&sums)[4]) const {
    if (!upsamples() && job_.channel_stride == 1) return add_from(source_ + first, sums);
    const int tap = first / job_.channels;
    const T* const own = source_ + first % job_.channels * job_.channel_stride;
    if (!upsamples()) return add_from(own + tap * job_.tap_stride, sums);
    const auto &filter = job_.filter, &factor = job_.factor;
    const GivenTaps d(tap / filter[2] / filter[1], filter[0], factor[0]),
        h(tap / filter[2] % filter[1], filter[1], factor[1]), w(tap % filter[2], filter[2], factor[2]);
    for (int z = d.first; z < d.end; ++z) {
      for (int y = h.first; y < h.end; ++y) {
        NO_UNROLL
        for (int x = w.first; x < w.end; ++x)
          add_from(own + ((z * h.count + y) * w.count + x) * job_.tap_stride, sums);
      }
    }
  }

  INLINE i64 place(i64 out_channel, int first) const {
    if (!upsamples()) return out_channel * job_.channels * job_.taps + first;
    return (i64{first / job_.channels} * job_.out_channels + out_channel) * job_.channels +
           first % job_.channels;
  }

 private:
  INLINE bool upsamples() const { return job_.factor[0] > 0; }

  INLINE void add_from(const T* first, float (&sums)[4]) const {
    const auto adjacent = load_global<4>(first, job_.channel_stride == 1);
    UNROLL
    for (int i = 0; i < 4; ++i)
      sums[i] += job_.channel_stride == 1 ? adjacent[i] : load_global<1>(first + i * job_.channel_stride)[0];
  }

  const Fp8WeightsJob& job_;
  const T* source_;
};

template <class T>
INLINE void quantize_channel(const Fp8WeightsJob& job, i64 out_channel) {
  const ChannelWeights<T> weights(job, out_channel);
  const float scale = scale_for(largest_in_block(weights.largest())), factor = 1 / scale;
  if (threadIdx.x == 0) store_global(job.scales + out_channel, Vector<float, 1>::from(&scale));
  for (int first = 4 * threadIdx.x; first < job.channels * job.taps; first += 4 * pack_threads) {
    float values[4]{};
    weights.add(first, values);
    UNROLL
    for (float& value : values) value *= factor;
    store_global(static_cast<E4M3*>(job.quantized) + weights.place(out_channel, first),
                 Vector<E4M3, 4>::from(values));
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
DEFINE_KERNEL(pack_fp8_largest, convtune::Fp8InputArgs, convtune::pack_threads, 4) {
  using namespace convtune;
  wait_for_earlier_kernels();
  float largest = args.most_deviations > 0 ? bound_after_norm(args) : 0;
  if (largest == 0) {
    largest = largest_in_block(with_type(args.type, [&]<class T>(T) {
      constexpr int width = 16 / sizeof(T);
      return largest_of<width>(
          static_cast<const T*>(args.input), (i64{blockIdx.x} * pack_threads + threadIdx.x) * width,
          i64{args.parts} * pack_threads * width, args.elements,
          [&](const Vector<T, width>& vector, i64 start) { return largest_input(args, vector, start); });
    }));
  }
  if (threadIdx.x == 0) store_global(args.largest + blockIdx.x, Vector<float, 1>::from(&largest));
}

// One block.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, 1) {
  using namespace convtune;
  wait_for_earlier_kernels();
  const float scale =
      scale_for(largest_in_block(largest_magnitude<1>(args.largest, threadIdx.x, pack_threads, args.parts)));
  if (threadIdx.x == 0) store_global(args.scale, Vector<float, 1>::from(&scale));
}
