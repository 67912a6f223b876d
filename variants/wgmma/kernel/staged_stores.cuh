// Sums pass through shared memory, which puts them in the output's order and lets a cluster add them up.
#pragma once

#include "variants/wgmma/kernel/outputs.cuh"

class StagedStores {
 public:
  INLINE StagedStores(const Outputs& outputs, int warpgroup) : outputs_(outputs), warpgroup_(warpgroup) {}

  INLINE void store_alone(const Sums::Values& sums) const {
    NO_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      for_each_constant<0, passes>([&]<int each>() {
        if (pass == each) stage<each>(sums);
      });
      sync_warpgroup(warpgroup_);
      drain(pass);
      if (pass + 1 < passes) sync_warpgroup(warpgroup_);
    }
  }

  // All passes are staged at once, since the cluster's barrier would wait for the stores of earlier ones.
  INLINE void store_with_cluster(const Sums::Values& sums) const {
    for_each_constant<0, passes>([&]<int each>() { stage<each>(sums); });
    sync_cluster();
    UNROLL
    for (int pass = 0; pass < passes; ++pass) drain(pass);
    leave_cluster();
  }

 private:
  // A pass takes a slice of one product. It is staged with the outputs' innermost axis along the staging's
  // rows, whose pitch leaves the writes without bank conflicts.
  static constexpr int slice = smaller(product_width, staging_side), slices = ceil_div(product_width, slice);
  static constexpr int pass_points = pipeline.column_rows ? slice : product_rows;
  static constexpr int pass_columns = pipeline.column_rows ? product_rows : slice;
  static constexpr bool rows_stay_rows = tiling.planar_output == pipeline.column_rows;
  static constexpr int pitch = rows_stay_rows ? round_up(slice, 16) + 8 : product_rows + 4;

  static constexpr int passes = products * slices;

  INLINE float* staging(int pass) const {
    return shared().staging.data() + warpgroup_ * staging_floats(product_width) * pipeline.staged_passes +
           pass % larger(pipeline.staged_passes, 1) * staging_floats(product_width);
  }

  template <int pass>
  INLINE void stage(const Sums::Values& sums) const {
    constexpr int first = pass % slices * slice;
    const u32 row = own_row(), across = lane_index() % 4 * 2;
    float* const own = staging(pass) + (rows_stay_rows ? row * pitch + across : across * pitch + row);
    UNROLL
    for (int i = 0; i < smaller(slice, product_width - first) / 2; i += 2) {
      const float* const pair = sums[pass / slices] + first / 2 + i;
      const int down = i / 2 % 2 * 8, further = i / 4 * 8;
      if constexpr (rows_stay_rows) {
        store_shared(own + down * pitch + further, Vector<float, 2>::from(pair));
      } else {
        own[further * pitch + down] = pair[0], own[(further + 1) * pitch + down] = pair[1];
      }
    }
  }

  // Adds up the splits in a fixed order.
  template <int N>
  static INLINE void read_staged(const float* at, float* sums) {
    UNROLL
    for (int split = 0; split < config::splits; ++split) {
      const auto part = config::splits > 1 ? load_shared_of_block<N>(split, at) : load_shared<N>(at);
      UNROLL
      for (int i = 0; i < N; ++i) sums[i] = split == 0 ? part[i] : sums[i] + part[i];
    }
  }

  struct Staged {
    u32 point, column;  // in the pass
    bool exists;
    float sums[store_width];
  };

  // In a planar output, the phases that are merged along a row take turns.
  static constexpr int row_phases = tiling.planar_output ? along<2>.merged_phases : 1;
  static constexpr int line_vectors =
      (tiling.planar_output ? pass_points * row_phases : pass_columns) / store_width;
  static constexpr int lines = tiling.planar_output ? pass_columns / row_phases : pass_points;

  INLINE Staged read_vector(const float* from, u32 round) const {
    // Written so, the compiler sees that a thread keeps its place in the line.
    constexpr bool keeps_place = warpgroup_size % line_vectors == 0;
    const u32 number = round * warpgroup_size + thread_in_warpgroup();
    const u32 line = keeps_place
                         ? round * (warpgroup_size / line_vectors) + thread_in_warpgroup() / line_vectors
                         : number / line_vectors;
    const u32 at = (keeps_place ? thread_in_warpgroup() : number) % line_vectors * store_width;
    Staged staged{line, at, line < lines, {}};
    if constexpr (tiling.planar_output)
      staged.point = at / row_phases, staged.column = line * row_phases + at % row_phases;
    if (lines * line_vectors % (warpgroup_size * config::splits) != 0 && !staged.exists) return staged;
    if constexpr (row_phases > 1) {
      UNROLL
      for (int i = 0; i < store_width; ++i)
        read_staged<1>(from + (staged.column + i) * pitch + staged.point, staged.sums + i);
    } else if constexpr (store_width == 8) {
      read_staged<4>(from + line * pitch + at / 2, staged.sums);
      read_staged<4>(from + line * pitch + at / 2 + 32, staged.sums + 4);
    } else {
      read_staged<store_width>(from + line * pitch + at, staged.sums);
    }
    return staged;
  }

  INLINE void drain(u32 pass) const {
    const u32 product = pass / slices, first_across = pass % slices * slice;
    constexpr int rounds = ceil_div(lines * line_vectors, warpgroup_size * config::splits);
    constexpr int batch = common_divisor(rounds, store_width == 8 || config::splits > 1 ? 4 : 8);
    const u32 first_point = pipeline.column_rows ? first_across : 0;
    const u32 first_column = pipeline.column_rows ? product * product_rows : first_across;
    NO_UNROLL
    for (int first = 0; first < rounds; first += batch) {
      Staged staged[batch];
      Output outputs[batch];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        staged[i] = read_vector(staging(pass), (first + i) * config::splits + own_split());
        const u32 point = first_point + staged[i].point, column = first_column + staged[i].column;
        const bool exists = staged[i].exists & (point < unit_points) & (column < config::columns);
        outputs[i] = outputs_.with_residual(
            outputs_.locate(pipeline.column_rows ? 0 : product, point, column, exists));
      }
      MomentSums<batch> moments;
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const u32 column = first_column + staged[i].column;
        const auto stored = outputs_.store(
            outputs[i], pipeline.column_rows && !tiling.planar_output ? column : column % config::columns,
            staged[i].sums);
        if constexpr (has_moments) moments.take(i, outputs[i].exists, stored);
      }
      if constexpr (has_moments) {
        LaneTotals<1, has_moments ? line_vectors : 1> totals;
        totals.take(0, moments);
        outputs_.add_moments(totals, first_column + staged[0].column);
      }
    }
  }

  const Outputs& outputs_;
  const int warpgroup_;
};
