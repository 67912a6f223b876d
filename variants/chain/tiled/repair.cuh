// The cold path, which keeps an Inf or NaN to the outputs that read it: see variants/common/repair.cuh.
// Here a sum is mended before any later stage sees it, while its inputs are still in shared memory.
#pragma once

#include "variants/chain/tiled/products.cuh"

// From the taps and the channels that the column really has.
template <int s>
INLINE float sum_of_real_terms(const KernelArgs& args, Point point, int column_number) {
  using L = StageLayer<s>;
  constexpr StageDesign d = design.stages[s];
  const Column<s> column(column_number);
  const int first_channel = column.channel / L::k_per_group * L::c_per_group;
  const int column_group = column_number / 8 / d.column_tiles;
  float sum = 0;
  NO_UNROLL
  for (int position = 0; position < d.h.taps * d.w.taps && column.exists; ++position) {
    const int y = position / d.w.taps, x = position % d.w.taps;
    if (!is_weight<L>(0, 0, {0, d.h.tap_at(column.phase_h, y), d.w.tap_at(column.phase_w, x)})) continue;
    const char* const row = window_at<s>(point, column_group) + y * d.h.spacing * d.pitch * chunk_bytes;
    NO_UNROLL
    for (int channel = first_channel; channel < first_channel + L::c_per_group; ++channel) {
      const Depth depth = depth_of<s>(x, channel - first_channel_read<s>(column_group));
      const float input = load_shared<1>(reinterpret_cast<const In*>(row + UnitPlace<s>(depth.unit).bytes()) +
                                         depth.element)[0];
      sum = fmaf(input, packed_weight<s>(args, column_number, y, depth), sum);
    }
  }
  return sum;
}

// Calls visit(its number, the sum) for each of a thread's sums.
template <int s, class Visit>
INLINE void for_each_sum(Sums<s>& sums, Visit visit) {
  UNROLL
  for (int i = 0; i < sums.rows * sums.column_tiles * 4; ++i)
    visit(i, sums.of[i / 4 / sums.column_tiles][i / 4 % sums.column_tiles][i % 4]);
}

template <int s>
INLINE void repair(const KernelArgs& args, const Job<s>& job, Sums<s>& sums) {
  float witness = 0;
  for_each_sum(sums, [&](int, float sum) { witness = fmaf(sum, 0.0f, witness); });
  if (!any_in_warp(witness != 0.0f)) return;
  NO_UNROLL
  for (int number = 0; number < sums.rows * sums.column_tiles * 4; ++number) {
    // Selecting among all of them keeps them in registers, as an index would not.
    float value = 0;
    for_each_sum(sums, [&](int i, float sum) { value = i == number ? sum : value; });
    if (value * 0.0f != 0.0f) {
      const Point point = job.own_points(number / 2 % 2).at(number / 4 / sums.column_tiles);
      value = sum_of_real_terms<s>(
          args, point, column_of<s>(job.column_group, number / 4 % sums.column_tiles) + number % 2);
    }
    for_each_sum(sums, [&](int i, float& sum) { sum = i == number ? value : sum; });
  }
}
