// The mean and the variance of each channel that the depthwise stage stores. Every order is fixed.
//
// A thread sums its patch in f32 around the patch's own mean, and all else is in double. Sums of 16-bit
// values that lie close together are exact, so a mean far above the spread costs no precision.
#pragma once

#include "variants/chain/depthwise/block.cuh"

constexpr bool has_moments = Depthwise::spec.moment_groups > 0;
constexpr int patches = config::tile_h / config::rows * (config::tile_w / config::columns);
constexpr int tiles = design.tiles_h * design.tiles_w;

struct alignas(16) Totals {
  double plain = 0, squared = 0;

  INLINE void add(const Totals& other) { plain += other.plain, squared += other.squared; }

  // `place` counts items and channels.
  INLINE void store_as_moments(float* moments, Index place) const {
    constexpr double share = 1.0 / Depthwise::spec.out.volume();
    constexpr Index places = Depthwise::spec.n * Depthwise::k;
    const double mean = plain * share, variance = squared * share - mean * mean;
    moments[place] = static_cast<float>(mean);
    moments[places + place] = variance < 0 ? 0.0f : static_cast<float>(variance);
  }
};
static_assert(sizeof(Totals) == convtune::chain::totals_bytes);

INLINE Totals& totals_of_patch(int patch, int channel) {
  constexpr Region region = design.sums;
  return pixel_in<Totals>(region, patch)[channel];
}

template <int count>
class PatchMoments {
 public:
  INLINE void take(int i, bool exists, const Vector<Out, 2>& stored) {
    exist_[i] = exists;
    values_[i][0] = exists ? stored[0] : 0.0f, values_[i][1] = exists ? stored[1] : 0.0f;
  }

  INLINE void leave_totals(int patch, int first_channel) const {
    float outputs = 0;
    UNROLL
    for (const bool exists : exist_) outputs += exists ? 1.0f : 0.0f;
    UNROLL
    for (int channel = 0; channel < 2; ++channel) {
      float sum = 0, squares = 0;
      UNROLL
      for (int i = 0; i < count; ++i) sum += values_[i][channel];
      const float centre = sum * (1 / fmaxf(outputs, 1.0f));
      UNROLL
      for (int i = 0; i < count; ++i) {
        const float distance = exist_[i] ? values_[i][channel] - centre : 0.0f;
        squares = fmaf(distance, distance, squares);
      }
      totals_of_patch(patch, first_channel + channel) = {
          sum, squares + centre * (2.0 * sum - double{outputs} * centre)};
    }
  }

 private:
  float values_[count][2];
  bool exist_[count];
};

// Of a whole image they are the moments. Otherwise they go to the workspace, as [item, tile, channel].
INLINE void store_totals_of_tile(const Block& block, float* moments) {
  NO_UNROLL
  for (int channel = threadIdx.x; channel < slice && block.has_channel(channel); channel += config::threads) {
    Totals totals;
    UNROLL_BY(8)
    for (int patch = 0; patch < patches; ++patch) totals.add(totals_of_patch(patch, channel));
    const Index place =
        (block.item * tiles + block.tile_number) * Depthwise::k + block.first_channel() + channel;
    if constexpr (tiles == 1) {
      totals.store_as_moments(moments, place);
    } else {
      store_global(static_cast<u32*>(block.args.workspace) + i64{place} * 4,
                   __builtin_bit_cast(Vector<u32, 4>, totals));
    }
  }
}

// Thread: one item and channel.
INLINE void join_tiles(const KernelArgs& args, float* moments) {
  constexpr Index places = Depthwise::spec.n * Depthwise::k;
  const Index place = blockIdx.x * convtune::chain::moments_threads + threadIdx.x;
  wait_for_earlier_kernels();
  if (place >= places) return;
  const u32* const first = static_cast<const u32*>(args.workspace) +
                           (i64{place / Depthwise::k} * tiles * Depthwise::k + place % Depthwise::k) * 4;
  Totals totals;
  UNROLL_BY(16)
  for (i64 tile = 0; tile < tiles; ++tile)
    totals.add(__builtin_bit_cast(Totals, load_global<4>(first + tile * Depthwise::k * 4)));
  totals.store_as_moments(moments, place);
}
