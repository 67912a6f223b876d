// Quantises weights to e4m3, with a scale for each output channel.
// Warp: one such channel. A whole block would spend most of its instructions on finding it, and on the scale.
#pragma once

#include "device/kernel/overlap.cuh"
#include "device/kernel/predicated.cuh"
#include "plan/any_type.cuh"
#include "plan/given_taps.cuh"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/fp8_scales.cuh"

namespace convtune {

using WeightRun = float[fp8_weights_run];
constexpr int warp_weights = fp8_weights_run * warp_size;

INLINE float largest_in_run(const WeightRun& run) {
  float largest = 0;
  UNROLL
  for (const float value : run) largest = fmaxf(largest, fabsf(value));
  return largest;
}

// Stores the channel's scale, and gives its reciprocal.
INLINE float choose_scale(const Fp8WeightsJob& job, i64 out_channel, float own_largest) {
  const float scale = scale_for(joined_in_warp(own_largest, [](float a, float b) { return fmaxf(a, b); }));
  if (lane_index() == 0) store_global(job.scales + out_channel, Vector<float, 1>::from(&scale));
  return 1 / scale;
}

INLINE const u32* places_of(const Fp8WeightsJob& job) {
  return reinterpret_cast<const u32*>(job.cell_places);
}

// The cell of the run that starts at this number in krsc or rsck.
INLINE u32 cell_of(const Fp8WeightsJob& job, u64 number) {
  return load_global_if<1>(job.cell_places != nullptr, places_of(job) + number / pack_cell_bytes).words[0];
}

INLINE void store_run(const Fp8WeightsJob& job, u64 number, u32 cell, WeightRun& run, float factor,
                      bool exists = true) {
  UNROLL
  for (float& value : run) value *= factor;
  const u64 place =
      job.cell_places != nullptr ? u64{cell} * pack_cell_bytes + number % pack_cell_bytes : number;
  store_global_if(exists, static_cast<E4M3*>(job.quantized) + place,
                  Vector<E4M3, fp8_weights_run>::from(run));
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
    if (doubles_3x3()) {
      NO_UNROLL
      for (u32 own = lane_index(); own < runs; own += warp_size) visit_doubled(own * fp8_weights_run, visit);
      return;
    }
    const u32 rows = upsamples() ? job_.filter[0] * job_.filter[1] : job_.taps;
    NO_UNROLL
    for (u32 own = lane_index(); own < rows * runs; own += warp_size) {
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

  INLINE bool doubles_3x3() const {
    return job_.channel_stride == 1 && job_.filter[0] == 1 && job_.filter[1] == 4 && job_.filter[2] == 4 &&
           job_.factor[1] == 2 && job_.factor[2] == 2;
  }
  INLINE i64 number_in_rsck(i64 tap, int channel) const {
    return (tap * job_.out_channels + out_channel_) * job_.channels + channel;
  }

  // Nearly every upsampler is this one. Its loads then wait together, and its sums need no loops.
  template <class Visit>
  INLINE void visit_doubled(int channel, Visit visit) const {
    Vector<T, fp8_weights_run> given[9];
    UNROLL
    for (int i = 0; i < 9; ++i)
      given[i] = load_global<fp8_weights_run>(source_ + i * job_.tap_stride + channel);
    UNROLL
    for (int tap = 0; tap < 16; ++tap) {
      const GivenTaps h(tap / 4, 4, 2), w(tap % 4, 4, 2);
      WeightRun sums;
      UNROLL
      for (int i = 0; i < fp8_weights_run; ++i) {
        const auto of_row = [&](i64 y) {
          return w.first + 1 < w.end ? given[3 * y + w.first][i] + given[3 * y + w.end - 1][i]
                                     : given[3 * y + w.first][i];
        };
        sums[i] = h.first + 1 < h.end ? of_row(h.first) + of_row(h.end - 1) : of_row(h.first);
      }
      visit(number_in_rsck(tap, channel), sums);
    }
  }

  template <class Visit>
  INLINE void visit_sums(u32 row, int channel, Visit visit) const {
    const GivenTaps d = along(0, row / job_.filter[1]), h = along(1, row % job_.filter[1]);
    NO_UNROLL
    for (int x = 0; x < job_.filter[2]; ++x) {
      WeightRun sums{};
      for_each_given_tap(d, h, along(2, x), [&](int given) { add(given, channel, sums); });
      visit(number_in_rsck(row * job_.filter[2] + x, channel), sums);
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
      [&](u64 number, WeightRun& run) { store_run(job, number, cell_of(job, number), run, factor); });
}

// For weights that keep their order. Most channels fit the warp's registers, and are read only once.
template <class T>
INLINE void quantize_in_order(const Fp8WeightsJob& job, i64 out_channel) {
  constexpr int held = 36 / sizeof(T), span = held * warp_weights;
  const int size = job.channels * job.taps, own = fp8_weights_run * lane_index();
  const i64 start = out_channel * size + own;
  Vector<T, fp8_weights_run> loaded[held];
  u32 cells[held];
  const auto load = [&](int first) {
    const T* const source = static_cast<const T*>(job.source) + start + first;
    const u32* const places = places_of(job) + static_cast<u64>(start + first) / pack_cell_bytes;
    const int rest = size - own - first, placed = job.cell_places != nullptr ? rest : 0;
    UNROLL
    for (int i = 0; i < held; ++i) {
      loaded[i] = load_global_if<fp8_weights_run>(i * warp_weights < rest, source + i * warp_weights);
      cells[i] =
          load_global_if<1>(i * warp_weights < placed, places + i * warp_weights / pack_cell_bytes).words[0];
    }
  };
  float largest = 0;
  int first = 0;
  NO_UNROLL
  for (;; first += span) {
    load(first);
    UNROLL
    for (int i = 0; i < held * fp8_weights_run; ++i)
      largest = fmaxf(largest, fabsf(loaded[i / fp8_weights_run][i % fp8_weights_run]));
    if (first + span >= size) break;
  }
  const float factor = choose_scale(job, out_channel, largest);
  NO_UNROLL
  for (;; load(first -= span)) {
    UNROLL
    for (int i = 0; i < held; ++i) {
      WeightRun run;
      UNROLL
      for (int j = 0; j < fp8_weights_run; ++j) run[j] = loaded[i][j];
      store_run(job, start + first + i * warp_weights, cells[i], run, factor,
                i * warp_weights < size - own - first);
    }
    if (first == 0) break;
  }
}

}  // namespace convtune

DEFINE_KERNEL(pack_fp8_weights, convtune::Fp8WeightsArgs, convtune::pack_threads, 2) {
  using namespace convtune;
  const int number = job_of(args, blockIdx.x);
  const Fp8WeightsJob job = args.jobs[number];
  const u32 out_channel = (blockIdx.x - args.first_block[number]) * fp8_block_channels + warp_index();
  wait_for_earlier_kernels();
  if (out_channel >= static_cast<u32>(job.out_channels)) return;
  with_type(job.type, [&]<class T>(T) {
    job.factor[0] == 0 && job.channel_stride == 1 ? quantize_in_order<T>(job, out_channel)
                                                  : quantize_in_two_passes<T>(job, out_channel);
  });
}
