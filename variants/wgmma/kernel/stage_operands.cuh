// Where the products of one stage find their operands. A step is 32 bytes of the depth of one tap.
#pragma once

#include "variants/wgmma/kernel/shared.cuh"

constexpr int tap_steps = row_bytes / product_depth_bytes;
constexpr int stage_steps = along<1>.stage_taps * along<2>.stage_taps * tap_steps;
constexpr int stage_runs = ceil_div(stage_steps, longest_short_sum);

class StageOperands {
 public:
  INLINE StageOperands(int warpgroup, u32 patch_turn, u32 weight_turn, int first_row, int first_tap,
                       int first_weight_row = 0)
      : patch_(PatchMatrix(&shared().patches) + shared().patch_ring.slot(patch_turn) * pipeline.patch_bytes +
               (config::sharing == share_weights ? warpgroup * own_units * unit_bytes : 0)),
        stage_(RowMatrix<row_bytes>(&shared().weights) +
               shared().weight_ring.slot(weight_turn) * stage_bytes + first_weight_row * row_bytes +
               (config::sharing == share_patches ? warpgroup * config::columns * row_bytes : 0)),
        first_row_(first_row),
        first_tap_(first_tap) {}

  // The first and the second operand of a product.
  INLINE auto rows(int step, int product) const {
    if constexpr (pipeline.column_rows) {
      return weights(step) + product * product_rows * row_bytes;
    } else {
      return pixels(step) + product * unit_bytes;
    }
  }
  INLINE auto columns(int step) const {
    if constexpr (pipeline.column_rows) {
      return pixels(step);
    } else {
      return weights(step);
    }
  }

 private:
  static constexpr bool slabs = loads.kind == copy_slabs;
  static constexpr int unit_bytes = slabs ? unit_slabs * slab_bytes : tiling.unit_pitch * row_bytes;
  static constexpr int step_bytes = slabs ? 16 * 128 : product_depth_bytes;
  static constexpr int line_bytes = tiling.items * along<0>.patch * patch_width * row_bytes;
  using PatchMatrix =
      Select<slabs, SlabMatrix<slab_bytes>, RowMatrix<row_bytes, tiling.run_pitch * row_bytes>>;

  INLINE PatchMatrix pixels(int step) const {
    const int i = step / tap_steps;
    const u32 row = first_row_ + i / along<2>.stage_taps, tap = first_tap_ + i % along<2>.stage_taps;
    return patch_ + Piece<1>::offset_of(row) * line_bytes + tap % along<2>.planes * plane_bytes +
           Piece<2>::offset_of(tap) * row_bytes + step % tap_steps * step_bytes;
  }
  INLINE RowMatrix<row_bytes> weights(int step) const {
    return stage_ + step / tap_steps * tap_bytes + step % tap_steps * product_depth_bytes;
  }

  const PatchMatrix patch_;
  const RowMatrix<row_bytes> stage_;
  const int first_row_, first_tap_;
};
