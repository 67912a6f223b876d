// For products whose rows are points, and an output in nhwc: a thread stores straight from its registers.
#pragma once

#include "variants/wgmma/kernel/outputs.cuh"

constexpr int lane_run = larger(store_width, 2);

INLINE void store_directly(const Outputs& outputs, const Sums::Values& sums) {
  constexpr int rows = 2 * products, vectors = rows * config::columns / 4 / store_width;
  // Loads in flight together. Short sums have left their registers to them.
  constexpr int batch = !layer::has_residuals ? 1 : has_short_sums && !layer::has_last_steps ? 16 : 8;
  const auto column_of = [&](int in_lane) {
    return (in_lane / lane_run * 4 + lane_index() % 4) * lane_run + in_lane % lane_run;
  };
  // Of a lane, for moments. Those that are added together must differ in their channels.
  constexpr int runs = larger(vectors / rows, 1), run_columns = 4 * moments_width;
  constexpr int joint_runs =
      smaller(smaller(moments_width / vector_strands, runs), larger(layer::k_per_group / run_columns, 1));
  MomentSums<rows> moments;
  LaneTotals<joint_runs, 4> totals;
  UNROLL
  for (int first = 0; first < vectors; first += batch) {
    Output batched[batch];
    UNROLL
    for (int i = first; i < smaller(first + batch, vectors); ++i)
      batched[i - first] = outputs.with_residual(
          outputs.locate(i % rows / 2, own_row() + i % 2 * 8, column_of(i / rows * store_width)));
    UNROLL
    for (int i = first; i < smaller(first + batch, vectors); ++i) {
      float values[store_width];
      UNROLL
      for (int j = 0; j < store_width; ++j) {
        const int in_lane = i / rows * store_width + j;
        values[j] = sums[i % rows / 2][in_lane / 2 * 4 + i % 2 * 2 + in_lane % 2];
      }
      const u32 column = column_of(i / rows * store_width);
      const auto stored = outputs.store(batched[i - first], column, values);
      if constexpr (has_moments) {
        moments.take(i % rows, batched[i - first].exists, stored);
        if (i % rows < rows - 1) continue;
        const int run = i / rows, joint = run % joint_runs;
        totals.take(joint, moments);
        if (joint < joint_runs - 1 && run < runs - 1) continue;
        outputs.add_moments(totals, column - joint * run_columns);
        totals = {};
      }
    }
  }
}
