// Scales that follow the data, for a layer of floats that is multiplied in e4m3. An infinity makes its scale
// infinite and so the outputs NaN: it must not saturate unnoticed.
#pragma once

#include "device/kernel/overlap.cuh"
#include "device/kernel/warp.cuh"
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

template <class T>
INLINE void quantize_channel(const Fp8WeightsJob& job, i64 out_channel) {
  const int count = job.channels * job.taps;
  const T* const source = static_cast<const T*>(job.source) + out_channel * count;
  const float scale =
      scale_for(largest_in_block(largest_magnitude<4>(source, 4 * threadIdx.x, 4 * pack_threads, count)));
  if (threadIdx.x == 0) store_global(job.scales + out_channel, Vector<float, 1>::from(&scale));
  const float factor = 1 / scale;
  for (int first = 4 * threadIdx.x; first < count; first += 4 * pack_threads) {
    float values[4];
    if (job.channel_stride == 1) {
      const auto loaded = load_global<4>(source + first);
      UNROLL
      for (int i = 0; i < 4; ++i) values[i] = loaded[i] * factor;
    } else {
      const T* const own =
          source + first / job.channels * job.tap_stride + first % job.channels * job.channel_stride;
      UNROLL
      for (int i = 0; i < 4; ++i) values[i] = load_global<1>(own + i * job.channel_stride)[0] * factor;
    }
    store_global(static_cast<E4M3*>(job.quantized) + out_channel * count + first,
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
