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
INLINE float largest_in_block(float own) {
  __shared__ float of_warps[pack_threads / warp_size];
  UNROLL
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    own = fmaxf(own, shuffle_xor(own, distance));
  __syncthreads();  // all have read those of an earlier call
  if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = own;
  __syncthreads();
  UNROLL
  for (const float other : of_warps) own = fmaxf(own, other);
  return own;
}

// Among the vectors of N values that start at `first`, `step` apart.
template <int N, class T>
INLINE float largest_magnitude(const T* values, i64 first, i64 step, i64 end) {
  constexpr int in_flight = 4;
  float largest = 0;
  NO_UNROLL
  for (; first < end; first += in_flight * step) {
    Vector<T, N> loaded[in_flight];
    UNROLL
    for (int i = 0; i < in_flight; ++i)
      loaded[i] = load_global<N>(values + first + i * step, first + i * step < end);
    UNROLL
    for (int i = 0; i < in_flight * N; ++i) largest = fmaxf(largest, fabsf(loaded[i / N][i % N]));
  }
  return largest;
}

// Its reciprocal is finite, even for a tensor of zeros.
INLINE float scale_for(float largest) {
  return fmaxf(largest / static_cast<float>(largest_value(DType::e4m3)), 0x1p-63f);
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
  const float largest = largest_in_block(with_type(args.type, [&]<class T>(T) {
    constexpr int width = 16 / sizeof(T);
    return largest_magnitude<width>(static_cast<const T*>(args.input),
                                    (i64{blockIdx.x} * pack_threads + threadIdx.x) * width,
                                    i64{args.parts} * pack_threads * width, args.elements);
  }));
  if (threadIdx.x == 0) store_global(args.largest + blockIdx.x, Vector<float, 1>::from(&largest));
}

// One block.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, 1) {
  using namespace convtune;
  wait_for_earlier_kernels();
  const float of_input =
      fmaxf(args.known_largest,
            largest_in_block(largest_magnitude<1>(args.largest, threadIdx.x, pack_threads, args.parts)));
  float bound = 0;
  for (i64 i = threadIdx.x; i < args.vector_length; i += pack_threads) {
    const float gain = args.gains != nullptr ? load_global<1>(args.gains + i)[0] : 1;
    const float shift = args.shifts != nullptr ? load_global<1>(args.shifts + i)[0] : 0;
    bound = fmaxf(bound, fmaf(fabsf(gain), of_input, fabsf(shift)));
  }
  const float scale = scale_for(largest_in_block(bound));
  if (threadIdx.x == 0) store_global(args.scale, Vector<float, 1>::from(&scale));
}
