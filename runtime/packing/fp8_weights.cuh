// Quantises weights to e4m3, with a scale for each output channel.
#pragma once

#include "device/kernel/overlap.cuh"
#include "device/kernel/predicated.cuh"
#include "plan/any_type.cuh"
#include "plan/given_taps.cuh"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/fp8_scales.cuh"

namespace convtune {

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

// Where the run goes that starts at this number in krsc or rsck.
INLINE i64 place_of(const Fp8WeightsJob& job, u64 number, bool exists = true) {
  if (job.cell_places == nullptr) return number;
  const auto* const places = reinterpret_cast<const u32*>(job.cell_places);
  return i64{load_global_if<1>(exists, places + number / pack_cell_bytes).words[0]} * pack_cell_bytes +
         number % pack_cell_bytes;
}

INLINE void store_run(const Fp8WeightsJob& job, i64 place, WeightRun& run, float factor) {
  UNROLL
  for (float& value : run) value *= factor;
  store_global(static_cast<E4M3*>(job.quantized) + place, Vector<E4M3, fp8_weights_run>::from(run));
}

// One output channel's weights, in runs of input channels.
template <class T>
class ChannelWeights {
 public:
  INLINE ChannelWeights(const Fp8WeightsJob& job, i64 out_channel)
      : job_(job),
        out_channel_(out_channel),
        source_(static_cast<const T*>(job.source) + out_channel * job.channels * job.given_taps) {}

  // Calls visit(its first number, run) for each of the thread's. Dividing costs more than summing, so a
  // thread takes a whole row of a deconv's taps.
  template <class Visit>
  INLINE void for_each_run(Visit visit) const {
    const u32 runs = job_.channels / fp8_weights_run;
    const u32 rows = upsamples() ? job_.filter[0] * job_.filter[1] : job_.taps;
    NO_UNROLL
    for (u32 own = threadIdx.x; own < rows * runs; own += pack_threads) {
      const u32 row = own / runs, channel = own % runs * fp8_weights_run;
      if (upsamples()) {
        visit_sums(row, channel, visit);
      } else {
        WeightRun run{};
        add(row, channel, run);
        visit((out_channel_ * job_.taps + row) * job_.channels + channel, run);
      }
    }
  }

 private:
  INLINE bool upsamples() const { return job_.factor[0] > 0; }
  INLINE GivenTaps along(int axis, int tap) const { return {tap, job_.filter[axis], job_.factor[axis]}; }

  template <class Visit>
  INLINE void visit_sums(u32 row, int channel, Visit visit) const {
    const GivenTaps d = along(0, row / job_.filter[1]), h = along(1, row % job_.filter[1]);
    NO_UNROLL
    for (int x = 0; x < job_.filter[2]; ++x) {
      WeightRun sums{};
      for_each_given_tap(d, h, along(2, x), [&](int given) { add(given, channel, sums); });
      const i64 tap = row * job_.filter[2] + x;
      visit((tap * job_.out_channels + out_channel_) * job_.channels + channel, sums);
    }
  }

  INLINE void add(int given_tap, int channel, WeightRun& sums) const {
    const T* const first = source_ + (given_tap * job_.tap_stride + channel * job_.channel_stride);
    if (job_.channel_stride == 1) {
      const auto adjacent = load_global<fp8_weights_run>(first);
      UNROLL
      for (int i = 0; i < fp8_weights_run; ++i) sums[i] += adjacent[i];
    } else {
      UNROLL
      for (int i = 0; i < fp8_weights_run; ++i) sums[i] += load_global<1>(first + i * job_.channel_stride)[0];
    }
  }

  const Fp8WeightsJob& job_;
  const i64 out_channel_;
  const T* source_;
};

template <class T>
INLINE void quantize_in_two_passes(const Fp8WeightsJob& job, i64 out_channel) {
  const ChannelWeights<T> weights(job, out_channel);
  float largest = 0;
  weights.for_each_run([&](u64 number, const WeightRun& run) {
    if (job.cell_places != nullptr) prefetch_to_l2(job.cell_places + number / pack_cell_bytes);
    largest = fmaxf(largest, largest_in_run(run));
  });
  const float factor = choose_scale(job, out_channel, largest);
  weights.for_each_run(
      [&](u64 number, WeightRun& run) { store_run(job, place_of(job, number), run, factor); });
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
  i64 places[held];
  UNROLL
  for (int i = 0; i < held; ++i) {
    const bool exists = own + i * block_weights < size;
    loaded[i] = load_global_if<fp8_weights_run>(
        exists, static_cast<const T*>(job.source) + first + i * block_weights);
    places[i] = place_of(job, first + i * block_weights, exists);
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
    if (own + i * block_weights < size) store_run(job, places[i], runs[i], factor);
  }
}

INLINE void prefetch_in_block(const void* start, i64 first_byte, int bytes) {
  constexpr int per_request = 64;
  NO_UNROLL
  for (int i = per_request * threadIdx.x; i < bytes; i += per_request * pack_threads)
    prefetch_to_l2(static_cast<const char*>(start) + first_byte + i);
}

// A block asks the memory for nothing while it finds its scale and stores. So each fetches for a later one.
INLINE void prefetch_for(const Fp8WeightsArgs& args, u32 block) {
  if (block >= gridDim.x) return;
  const int number = job_of(args, block);
  const Fp8WeightsJob& job = args.jobs[number];
  const i64 out_channel = block - args.first_block[number];
  const int size = job.channels * job.given_taps, bytes = size * (job.type == DType::f32 ? 4 : 2);
  prefetch_in_block(job.source, out_channel * bytes, bytes);
  if (job.cell_places != nullptr && job.factor[0] == 0)
    prefetch_in_block(job.cell_places + out_channel * size / pack_cell_bytes, 0,
                      size / pack_cell_bytes * sizeof(int));
}

}  // namespace convtune

// Block: one output channel of one layer.
DEFINE_KERNEL(pack_fp8_weights, convtune::Fp8WeightsArgs, convtune::pack_threads, 4) {
  const int number = convtune::job_of(args, blockIdx.x);
  const convtune::Fp8WeightsJob& job = args.jobs[number];
  constexpr int blocks_at_once = 512;  // roughly, on a large card
  convtune::prefetch_for(args, blockIdx.x + blocks_at_once);
  wait_for_earlier_kernels();
  with_type(job.type,
            [&]<class T>(T) { convtune::quantize_channel<T>(job, blockIdx.x - args.first_block[number]); });
}
