// The mean and the variance of the output, taken as it is stored. Each multiplying warp has totals of its own
// in the workspace, as [item][strand][warp], and a second kernel joins them. Every order is fixed.
//
// A warp sums some vectors in f32 around their own mean, and adds those sums to its totals in double. Sums of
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

// `strand` counts on through the items.
INLINE Totals& own_totals(const KernelArgs& args, i64 strand) {
  const u32 warp = blockIdx.x * multiplier_warps + threadIdx.x / warp_size;
  return static_cast<Totals*>(args.workspace)[strand * gridDim.x * multiplier_warps + warp];
}

INLINE void clear_totals(const KernelArgs& args, Index items) {
  NO_UNROLL
  for (i64 strand = lane_index(); strand < i64{items} * strands; strand += warp_size)
    own_totals(args, strand) = {};
}

// Some vectors of one thread, which all have the same channels. So have the lanes that lie `spacing` apart.
template <int count, int spacing>
class MomentSums {
 public:
  template <int width>
  INLINE void take(int i, bool exists, const Vector<Out, width>& stored) {
    exist_[i] = exists;
    UNROLL
    for (int word = 0; word < Vector<Out, width>::word_count; ++word)
      vectors_[i].words[word] = exists ? stored.words[word] : 0;
  }

  INLINE void add_to_totals(const KernelArgs& args, Index item, Index channel) const {
    float values = 0;
    UNROLL
    for (const bool exists : exist_) values += exists ? strand_width : 0.0f;
    values = across_lanes(values);
    const float share = 1 / values;
    constexpr int sharers = warp_size / spacing;
    UNROLL
    for (int first = 0; first < vector_strands; first += sharers) {
      // All that share the channels get every sum, and each adds those of one strand.
      const int own = first + lane_index() / spacing;
      float own_sum = 0, own_squares = 0;
      UNROLL
      for (int strand = first; strand < smaller(first + sharers, vector_strands); ++strand) {
        const float sum = sum_of(strand), squares = squares_of(strand, sum * share);
        if (strand == own) own_sum = sum, own_squares = squares;
      }
      __syncwarp();  // another lane may have added to these totals, or cleared them
      if (own >= vector_strands || values == 0) continue;
      const double centre = own_sum * share;
      Totals& totals = own_totals(args, i64{item} * strands + channel / strand_width + own);
      // Atomics only because they wait for no answer.
      atomicAdd(&totals.plain, double{own_sum});
      atomicAdd(&totals.squared, own_squares + centre * (2.0 * own_sum - values * centre));
    }
  }

 private:
  static INLINE float across_lanes(float value) {
    UNROLL
    for (int distance = spacing; distance < warp_size; distance *= 2) value += shuffle_xor(value, distance);
    return value;
  }

  INLINE float sum_of(int strand) const {
    float sum = 0;
    UNROLL
    for (int i = 0; i < count * strand_width; ++i)
      sum += vectors_[i % count][strand * strand_width + i / count];
    return across_lanes(sum);
  }

  INLINE float squares_of(int strand, float centre) const {
    float squares = 0;
    UNROLL
    for (int i = 0; i < count * strand_width; ++i) {
      const float distance =
          vectors_[i % count][strand * strand_width + i / count] - (exist_[i % count] ? centre : 0.0f);
      squares = fmaf(distance, distance, squares);
    }
    return across_lanes(squares);
  }

  Vector<Out, moments_width> vectors_[count];
  bool exist_[count];
};

// Block: one item and group. `warps` is how many had totals.
KERNEL_OF(wgmma_join_moments, joining_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, float* moments,
          i64 warps) {
  if constexpr (has_moments) {
    const i64 parts = group_channels / strand_width * warps;
    wait_for_earlier_kernels();
    Totals sum{};
    UNROLL_BY(8)
    for (i64 part = threadIdx.x; part < parts; part += joining_threads) {
      const u32* const words = static_cast<const u32*>(args.workspace) + (blockIdx.x * parts + part) * 4;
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
