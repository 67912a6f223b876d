// A warp of wgrad.patches: its share of a panel, and its products.
#pragma once

#include "variants/wgrad/fragments.cuh"
#include "variants/wgrad/patch_tiles.cuh"

using Inputs = Fragments<tiling.warp_cells, !tiling.pairs_gradient>;
using Gradients = Fragments<config::columns, tiling.pairs_gradient>;
using Summed = Select<sums_input, Inputs, Gradients>;

// A fragment is four sums of each lane: [row of the filter][unit of the input][of the gradient], then the
// biases.
constexpr int weight_fragments = along<1>.box * Inputs::units * Gradients::units;
constexpr int fragments = weight_fragments + (tiling.bias_parts > 0 ? Summed::units : 0);
constexpr int row_cells = along<0>.box * along<2>.box * tiling.input.cells;

struct Share {
  int first_column, first_cell, bundle, point_warp;

  INLINE explicit Share(UIndex warp) {
    first_column = take(warp, config::column_warps) * config::columns * cell_channels;
    first_cell = take(warp, config::row_warps) * tiling.warp_cells;
    bundle = take(warp, config::bundles);
    point_warp = tiling.point_warps == 1 ? 0 : warp;
  }

  // The tap in depth, the tap in the row, and the cell.
  static INLINE Triple<int> cell_at(u32 number) {
    return unflatten<along<0>.box, along<2>.box, tiling.input.cells>(number);
  }

  INLINE bool has_biases() const { return (sums_input ? first_column : first_cell) == 0; }
};

class Multiplier {
 public:
  using Sums = float[fragments][4];
  Sums sums = {};

  INLINE Multiplier(const Panel& panel, const Share& share) : panel_(panel), share_(share) {
    UNROLL
    for (int i = 0; i < Inputs::loads; ++i) {
      const Triple<int> cell = Share::cell_at(smaller(share.first_cell + Inputs::own_cell(i), row_cells - 1));
      cell_offsets_[i] = patch_pixel(0, tap_offset<0>(cell.d), 0, tap_offset<2>(cell.h)) * input_pitch +
                         (share.bundle * tiling.input.cells + cell.w) * cell_channels;
    }
  }

  INLINE void multiply(const In* patch, const In* gradients, const Sizes& sizes, const Position tile) {
    const int rows =
        divides_output<1>(tiling.strip) ? tiling.strip : smaller(sizes.out.h - tile.at.h, tiling.strip);
    UNROLL_BY(unrolled_steps)
    for (int first = 0; first < tiling.steps; first += tiling.point_warps) {
      const int step = first + share_.point_warp;
      if (tiling.steps % tiling.point_warps != 0 && step >= tiling.steps) break;
      const Corners corners(patch, sizes, tile, step);
      Gradients strip[tiling.strip];
      // Down the input's rows, so that only a filter's height of the strip is needed at a time.
      UNROLL
      for (int y = 0; y < along<1>.length; ++y) {
        if (y < tiling.strip) load_gradients(strip[y], gradients, y, step);
        UNROLL
        for (int residue = 0; residue < along<1>.residues; ++residue)
          multiply_row(corners, residue * along<1>.length + y, rows, strip);
      }
    }
  }

 private:
  static constexpr int input_pitch = tiling.input.pitch * cell_channels;
  static constexpr int unrolled_steps = larger(smaller(96 / (tiling.strip * fragments), 4), 1);

  // How many pixels of the patch a tap lies beyond the first.
  template <int axis>
  static INLINE constexpr int tap_offset(int tap) {
    constexpr int stride = layer::stride[axis], dilation = layer::dilation[axis];
    return tap * dilation % stride * along<axis>.length + tap * dilation / stride;
  }

  static INLINE constexpr int patch_pixel(int item, int z, int y, int x) {
    return ((item * along<0>.patch() + z) * along<1>.patch() + y) * along<2>.patch() + x;
  }

  // The first taps of a lane's points. One that does not exist reads the input of one that does. Its own
  // might hold an Inf that no term of the sum meets, and its gradient of 0 would make NaN of that.
  struct Corners {
    const In* of[Inputs::own_points];
    u32 mask[2] = {Inputs::full_mask(), Inputs::full_mask()};

    INLINE Corners(const In* patch, const Sizes& sizes, const Position& tile, int step) {
      constexpr bool has_whole_rows = strips == 1 || divides_output<1>();
      bool exists[Inputs::own_points];
      UNROLL
      for (int i = 0; i < Inputs::own_points; ++i) {
        exists[i] = true;
        const auto within = [&](bool is_known, Index own, Index last) {
          exists[i] &= is_known || own <= last;
          return static_cast<int>(is_known ? own : smaller(own, last));
        };
        const Position point =
            point_at(within(has_whole_steps, step * step_points + Inputs::own_point(i), strip_points - 1));
        of[i] = patch +
                input_pitch *
                    patch_pixel(within(has_whole_items, point.item, sizes.n - tile.item - 1),
                                within(divides_output<0>(), point.at.d, sizes.out.d - tile.at.d - 1),
                                within(has_whole_rows, point.at.h, sizes.out.h - tile.at.h - tiling.strip),
                                within(divides_output<2>(), point.at.w, sizes.out.w - tile.at.w - 1));
      }
      if (sums_input && tiling.bias_parts > 0 && !has_whole_tiles) Inputs::make_mask(mask, exists);
    }
  };

  INLINE void load_gradients(Gradients& row, const In* gradients, int y, int step) {
    constexpr Side side = tiling.gradient;
    const int first = share_.bundle * side.cells * cell_channels + share_.first_column;
    if constexpr (side.lines.are_rows && !side.is_unpacked()) {
      const Triple<int> half = unflatten<1, strip_rows, along<2>.tile>(
          step * step_points + Gradients::matrix_half() * step_points / 2);
      row.load_lines(
          gradients + ((y * strip_rows + half.h) * side.lines.of_row + first) * side.lines.pitch + half.w,
          side.lines.pitch);
    } else {
      constexpr int pitch = side.pitch * cell_channels;
      const In* const pixels = gradients + (y * tiling.steps + step) * step_points * pitch + first;
      row.load([&](int which, int load) {
        return pixels + Gradients::own_point(which) * pitch + Gradients::own_cell(load) * cell_channels;
      });
    }
    if (tiling.bias_parts > 0 && !sums_input && adds_biases()) {
      const u32 all[2] = {Gradients::full_mask(), Gradients::full_mask()};
      add_to_biases(row, all);
    }
  }

  // A row of the patch is loaded once for all the rows of the filter that meet it.
  INLINE void multiply_row(const Corners& corners, int patch_row, int rows, const Gradients* strip) {
    bool is_met = false;
    UNROLL
    for (int r = 0; r < along<1>.box; ++r) is_met |= inside(patch_row - tap_offset<1>(r), tiling.strip);
    if (!is_met) return;
    Inputs inputs;
    inputs.load([&](int which, int load) {
      return corners.of[which] + cell_offsets_[load] + patch_pixel(0, 0, patch_row, 0) * input_pitch;
    });
    UNROLL
    for (int r = 0; r < along<1>.box; ++r) {
      const int y = patch_row - tap_offset<1>(r);
      if (!inside(y, tiling.strip) || y >= rows) continue;
      UNROLL
      for (int i = 0; i < Inputs::units * Gradients::units; ++i) {
        const u32 *const input = inputs.unit(i / Gradients::units), *const gradient =
                                                                        strip[y].unit(i % Gradients::units);
        mma<In>(sums[r * Inputs::units * Gradients::units + i], tiling.pairs_gradient ? gradient : input,
                tiling.pairs_gradient ? input : gradient);
      }
      if (tiling.bias_parts > 0 && sums_input && adds_biases() &&
          inside(panel_.first_tap.h + r - along<1>.first_bias_tap, layer::stride.h))
        add_to_biases(inputs, corners.mask);
    }
  }

  // A branch in each row of a strip would keep the next row's loads from starting.
  INLINE bool adds_biases() const { return tiling.strip > 1 || (panel_.has_biases() && share_.has_biases()); }

  template <class Operand>
  INLINE void add_to_biases(const Operand& operand, const u32* mask) {
    if constexpr (tiling.bias_parts > 0 && is_same<Operand, Summed>) {
      UNROLL
      for (int i = 0; i < Summed::units; ++i) operand.add_points(sums[weight_fragments + i], i, mask);
    }
  }

  const Panel& panel_;
  const Share& share_;
  int cell_offsets_[Inputs::loads];
};
