// The mean and the variance of the output, taken as it is stored. Each multiplying warp has totals of its own
// in the workspace, as [item][warp][strand], and a second kernel joins them. Every order is fixed.
//
// A thread sums some vectors in f32 around their own mean, and all that follows is in double. Sums of
// 16-bit values that lie close together are exact, so a mean far above the spread costs no precision.
#pragma once

#include "variants/wgmma/kernel/shared.cuh"

constexpr bool has_moments = layer::spec.moment_groups > 0;
constexpr Index moment_groups = larger(layer::spec.moment_groups, 1),
                group_channels = layer::k / moment_groups;
constexpr int strand_width = strand_channels(group_channels), vector_strands = moments_width / strand_width;
constexpr Index strands = layer::k / strand_width;

struct alignas(16) Totals {
  double plain, squared;
};
static_assert(sizeof(Totals) == strand_sums_bytes);

INLINE Totals& own_totals(const KernelArgs& args, i64 item, Index strand) {
  const u32 warp = blockIdx.x * multiplier_warps + threadIdx.x / warp_size;
  return static_cast<Totals*>(
      args.workspace)[(item * gridDim.x * multiplier_warps + warp) * strands + strand];
}

INLINE void clear_totals(const KernelArgs& args, Index items) {
  NO_UNROLL
  for (i64 i = lane_index(); i < i64{items} * strands; i += warp_size)
    own_totals(args, i / strands, i % strands) = {};
}

// Some vectors of one thread, which all have the same channels.
template <int count>
class MomentSums {
 public:
  template <int width>
  INLINE void take(int i, bool exists, const Vector<Out, width>& stored) {
    exist_[i] = exists;
    UNROLL
    for (int word = 0; word < Vector<Out, width>::word_count; ++word)
      vectors_[i].words[word] = stored.words[word];
  }

  INLINE Totals of_strand(int strand) const {
    float values = 0;
    UNROLL
    for (const bool exists : exist_) values += exists ? strand_width : 0.0f;
    const float sum = total(strand, [](float value) { return value; });
    const float centre = sum * fast_reciprocal(fmaxf(values, 1));  // any number near the mean serves
    const float squares = total(strand, [&](float value) { return (value - centre) * (value - centre); });
    return {sum, squares + double{centre} * (2.0 * sum - double{values} * centre)};
  }

 private:
  template <class Term>
  INLINE float total(int strand, Term term) const {
    float all = 0;
    UNROLL
    for (int i = 0; i < count; ++i) {
      float own = term(vectors_[i][strand * strand_width]);
      UNROLL
      for (int j = 1; j < strand_width; ++j) own += term(vectors_[i][strand * strand_width + j]);
      if (exist_[i]) all += own;
    }
    return all;
  }

  Vector<Out, moments_width> vectors_[count];
  bool exist_[count];
};

// A thread's totals of some runs of channels. The lanes that lie `spacing` apart have the same channels.
// Beside other warps' products a shuffle takes long, so all runs cross the lanes together.
template <int runs, int spacing>
class LaneTotals {
 public:
  template <int count>
  INLINE void take(int run, const MomentSums<count>& sums) {
    UNROLL
    for (int i = 0; i < vector_strands; ++i) totals_[run * vector_strands + i] = sums.of_strand(i);
  }

  // channel_of(run) is its first, or beyond the layer's.
  template <class ChannelOf>
  INLINE void add_to_totals(const KernelArgs& args, Index item, ChannelOf channel_of) {
    halve<spacing, size>();
    __syncwarp();  // another lane may have added to these totals, or cleared them
    UNROLL
    for (int i = 0; i < ceil_div(size, sharers); ++i) {
      const u32 own = i * sharers + lane_index() / spacing;
      const Index channel = channel_of(own / vector_strands);
      if (own >= size || channel >= layer::k) continue;
      Totals& totals = own_totals(args, item, channel / strand_width + own % vector_strands);
      // Atomics only because they wait for no answer.
      atomicAdd(&totals.plain, totals_[i].plain);
      atomicAdd(&totals.squared, totals_[i].squared);
    }
  }

 private:
  static constexpr int size = runs * vector_strands, sharers = warp_size / spacing;

  // Of two lanes, one goes on with the even totals of both, and the other with the odd ones.
  template <int distance, int count>
  INLINE void halve() {
    if constexpr (distance < warp_size) {
      const bool keeps_odd = (lane_index() & distance) != 0;
      UNROLL
      for (int i = 0; i < count; i += 2) {
        const Totals even = totals_[i], odd = totals_[smaller(i + 1, count - 1)];
        const Totals kept = keeps_odd ? odd : even, given = keeps_odd ? even : odd;
        totals_[i / 2] = {kept.plain + shuffle_xor(given.plain, distance),
                          kept.squared + shuffle_xor(given.squared, distance)};
      }
      halve<2 * distance, ceil_div(count, 2)>();
    }
  }

  Totals totals_[size]{};
};

// Block: one item and group. `warps` is how many had totals.
KERNEL_OF(wgmma_join_moments, joining_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, float* moments,
          i64 warps) {
  if constexpr (has_moments) {
    constexpr u32 group_strands = group_channels / strand_width;
    const u32 parts = group_strands * warps;
    const i64 first =
        blockIdx.x / moment_groups * warps * strands + blockIdx.x % moment_groups * group_strands;
    wait_for_earlier_kernels();
    Totals sum{};
    UNROLL_BY(8)
    for (u32 part = threadIdx.x; part < parts; part += joining_threads) {
      const i64 place = first + i64{part / group_strands} * strands + part % group_strands;
      const u32* const words = static_cast<const u32*>(args.workspace) + place * 4;
      const auto totals = __builtin_bit_cast(Totals, load_global<4>(words));
      sum.plain += totals.plain, sum.squared += totals.squared;
    }
    UNROLL
    for (int distance = 1; distance < warp_size; distance *= 2)
      sum.plain += shuffle_xor(sum.plain, distance), sum.squared += shuffle_xor(sum.squared, distance);
    constexpr int joining_warps = joining_threads / warp_size;
    Totals* const of_warps =
        shared_as<SharedArray<Totals, joining_warps>, joining_warps * sizeof(Totals)>().data();
    if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    UNROLL
    for (int warp = 1; warp < joining_warps; ++warp)
      sum.plain += of_warps[warp].plain, sum.squared += of_warps[warp].squared;
    const double count = static_cast<double>(sizes_of(args).out.volume()) * group_channels;
    const double mean = sum.plain / count, variance = sum.squared / count - mean * mean;
    moments[blockIdx.x] = static_cast<float>(mean);
    moments[gridDim.x + blockIdx.x] = variance < 0 ? 0.0f : static_cast<float>(variance);
  }
}
