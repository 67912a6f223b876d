// A warp's cells of one tensor at the points of a step, as operands of mma.sync. A product takes one `unit`
// of each tensor: a pair of cells as its rows, and a single cell as its columns.
#pragma once

#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/layer.cuh"
#include "variants/wgrad/patch_tiling.cuh"

using convtune::wgrad::cell_channels;

template <int cells, bool is_paired>
struct Fragments {
  static constexpr int units = is_paired ? cells / 2 : cells, unit_words = is_paired ? 4 : 2;
  static constexpr int unit_channels = (is_paired ? 2 : 1) * cell_channels;
  // ldmatrix transposes only 16-bit values. It takes two cells at once, and a lane names one point of one.
  // Floats come one by one, and a lane reads two points of each cell.
  static constexpr bool by_matrices = sizeof(In) == 2;
  static constexpr int own_points = by_matrices ? 1 : 2, loads = by_matrices ? ceil_div(cells, 2) : cells;

  // A matrix has one cell at half of the step's points.
  static INLINE int matrix_half() { return lane_index() / (is_paired ? 16 : 8) % 2; }
  static INLINE int matrix_cell(int load) {
    return 2 * load + (2 * load + 1 < cells ? lane_index() / (is_paired ? 8 : 16) % 2 : 0);
  }

  static INLINE int own_point(int which) {
    return by_matrices ? lane_index() % 8 + matrix_half() * 8 : lane_index() % 4 + which * 4;
  }
  static INLINE int own_cell(int load) { return by_matrices ? matrix_cell(load) : load; }

  // The channel of a unit that one of a lane's four sums belongs to.
  static INLINE int channel_of_sum(int sum) {
    return is_paired ? lane_index() / 4 + sum / 2 * cell_channels : lane_index() % 4 * 2 + sum % 2;
  }

  u32 words[2 * cells];

  INLINE const u32* unit(int number) const { return words + number * unit_words; }

  // From pixels of adjacent channels. cell_at(which, load) is own_cell(load) at own_point(which).
  template <class CellAt>
  INLINE void load(CellAt cell_at) {
    UNROLL
    for (int i = 0; i < loads; ++i) {
      if constexpr (by_matrices) {
        load_two_cells<true>(i, cell_at(0, i));
      } else {
        UNROLL
        for (int which = 0; which < 2; ++which)
          words[word_of(i, which)] = load_shared<1>(cell_at(which, i) + lane_index() / 4).words[0];
      }
    }
  }

  // From a line for each channel. `half` is the first channel at the first point of matrix_half().
  INLINE void load_lines(const In* half, int pitch) {
    UNROLL
    for (int i = 0; 2 * i < cells; ++i)
      load_two_cells<false>(i, half + (matrix_cell(i) * cell_channels + lane_index() % 8) * pitch);
  }

  // For add_points(): a word for each half of the step, from whether each own_point() counts.
  static INLINE void make_mask(u32* mask, const bool* counts) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (by_matrices) {
        const int lane = lane_index() % 4 * 2 + half * (is_paired ? 16 : 8);
        const float own = counts[0] ? 1 : 0;
        mask[half] = pack<In>(shuffle(own, lane), shuffle(own, lane + 1));
      } else {
        mask[half] = counts[half] ? ~0u : 0;
      }
    }
  }
  static INLINE u32 full_mask() {
    if constexpr (by_matrices) return pack<In>(1.0f, 1.0f);
    return ~0u;
  }

  // The sums of a unit's channels over the points. A product would cut floats to tf32, so each lane adds its
  // own.
  INLINE void add_points(float* sums, int number, const u32* mask) const {
    if constexpr (!by_matrices) {
      UNROLL
      for (int i = 0; i < unit_words; ++i)
        sums[is_paired ? i % 2 * 2 : 0] += __uint_as_float(unit(number)[i] & mask[is_paired ? i / 2 : i]);
    } else if constexpr (is_paired) {
      mma<In>(sums, unit(number), mask);
    } else {
      const u32 rows[4] = {mask[0], mask[0], mask[1], mask[1]};
      mma<In>(sums, rows, unit(number));
    }
  }

  // After the last add_points(). Then they lie as a product's sums do, in the lanes that holds_points()
  // names.
  static INLINE void settle_points(float* sums) {
    if constexpr (!by_matrices) {
      const float first = sum_across_lanes<4>(sums[0]);
      sums[0] = is_paired ? first : shuffle(first, 4 * channel_of_sum(0));
      sums[is_paired ? 2 : 1] =
          is_paired ? sum_across_lanes<4>(sums[2]) : shuffle(first, 4 * channel_of_sum(1));
    }
  }
  static INLINE bool holds_points(int sum) {
    return is_paired ? sum % 2 == 0 && lane_index() % 4 == 0 : sum < 2 && lane_index() < 4;
  }

 private:
  static INLINE int word_of(int cell, int half) {
    return is_paired ? cell / 2 * 4 + half * 2 + cell % 2 : cell * 2 + half;
  }

  template <bool transposed>
  INLINE void load_two_cells(int load, const In* row) {
    if (2 * load + 1 < cells) return load_matrices<4, transposed>(words + 4 * load, row);
    load_matrices<2, transposed>(words + 4 * load, row);
  }
};
