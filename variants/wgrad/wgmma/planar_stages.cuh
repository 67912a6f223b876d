// The stages of an nchw layer. The gradient has a swizzled row of points for each column, as a product wants
// it. The patch lies as it does in the input, and threads pick their elements, at any stride and shift.
#pragma once

#include "variants/wgrad/wgmma/tiles.cuh"

// A template, so that a layer of the other layout does not compile it.
template <int gradient_row_bytes = tiling.gradient.row_bytes>
class PlanarStages {
 public:
  static INLINE void copy(const TensorMap& input, const TensorMap& gradient, const Panel& panel,
                          const Tile& tile, char* stage, PhaseBarrier& full) {
    const auto [z, y, x] = tile.point;
    const int column = panel.group * layer::k_per_group + panel.column;
    UNROLL
    for (int slab = 0; slab < tiling.gradient.count; ++slab) {
      copy_box(stage + slab * tiling.gradient.bytes, gradient,
               {x + slab * slab_points, column, y, z, tile.item}, full);
    }
    const int channel = panel.group * layer::c_per_group + panel.channel;
    UNROLL
    for (int plane = 0; plane < tiling.planes; ++plane) {
      copy_box(stage + patch_start + plane * tiling.patch.bytes, input,
               {panel.input_at<2>(x + plane * plane_points) - shift_of(panel), panel.input_at<1>(y),
                panel.input_at<0>(z), channel, tile.item},
               full);
    }
  }

  static INLINE void prepare() {}

  static INLINE auto gradient_at(const Turn& turn, int step) {
    const auto [item, point] = start_of(step);
    const int row = (item * along<0>.tile + point.d) * along<1>.tile + point.h;
    return RowMatrix<gradient_row_bytes>(shared().stages) + turn.offset() +
           (point.w / slab_points * tiling.gradient.bytes + row * row_bytes +
            point.w % slab_points * element_bytes);
  }

  INLINE PlanarStages(const Panel& panel, int first_row) {
    UNROLL
    for (int i = 0; i < 2 * config::products; ++i) {
      const int number = first_row + i / 2 * product_rows + i % 2 * 8 + lane_index() / 4;
      const Row row = Row::held(smaller(number, held_rows - 1));
      const auto [d, h, w] = row.taps();
      rows_[i] = patch_start + row.channel * tiling.channel_bytes + d * along<0>.tap_bytes +
                 h * along<1>.tap_bytes + w * along<2>.tap_bytes + shift_of(panel) * element_bytes +
                 lane_point() * along<2>.point_bytes;
    }
  }

  template <int step>
  INLINE void load(const Tile& tile, const Turn& turn, Fragment (&fragments)[config::products]) const {
    constexpr Triple<int> start = start_of(step).point;
    constexpr int offset = start.w / plane_points * tiling.patch.bytes +
                           start.w % plane_points * along<2>.point_bytes +
                           start_of(step).item * tiling.item_bytes + start.d * along<0>.point_bytes +
                           start.h * along<1>.point_bytes;
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int point = start.w + half * step_points / 2 + lane_point();
      const u32 mask = (tile.has({start.d, start.h, point}) ? 0xffff : 0) |
                       (tile.has({start.d, start.h, point + word_points - 1}) ? 0xffff0000 : 0);
      const char* const first =
          shared().stages + turn.offset() + offset + half * step_points / 2 * along<2>.point_bytes;
      UNROLL
      for (int i = 0; i < 2 * config::products; ++i)
        fragments[i / 2].words[2 * half + i % 2] =
            word_at(reinterpret_cast<const In*>(first + rows_[i])) & mask;
    }
  }

  // For GradientSums: the cells that hold a strand of columns.
  static constexpr int strand_columns = 1, strand_cells = tile_points / cell_elements;
  static INLINE u32 gradient_cell(u32 stage, u32 column, u32 cell) {
    constexpr u32 row_cells = gradient_row_bytes / 16;
    return swizzled<gradient_row_bytes>(stage + cell / row_cells / tile_rows * tiling.gradient.bytes +
                                        cell / row_cells % tile_rows * row_bytes +
                                        column * gradient_row_bytes + cell % row_cells * 16);
  }

 private:
  static constexpr int slab_points = gradient_row_bytes / element_bytes;
  static constexpr int plane_points = along<2>.tile / tiling.planes, word_points = 4 / element_bytes;
  static constexpr int tile_rows = tile_points / along<2>.tile,
                       row_bytes = config::columns * gradient_row_bytes;

  struct Start {
    int item;
    Triple<int> point;
  };
  static INLINE constexpr Start start_of(int step) {
    const int first = step * step_points, row = first % line_points / along<2>.tile;
    return {row / along<0>.tile, {row % along<0>.tile, first / line_points, first % along<2>.tile}};
  }

  // A copy starts at a multiple of 16 bytes, so many elements early.
  static INLINE int shift_of(const Panel& panel) { return panel.input_at<2>(0) & (cell_elements - 1); }
  static INLINE int lane_point() { return lane_index() % 4 * word_points; }

  static INLINE u32 word_at(const In* first) {
    constexpr bool is_aligned_pair =
        layer::stride.w == 1 && layer::pad.w % 2 == 0 && (layer::filter.w == 1 || layer::dilation.w % 2 == 0);
    if constexpr (word_points == 1 || is_aligned_pair) return load_shared<word_points>(first).words[0];
    return __byte_perm(load_shared<1>(first).words[0], load_shared<1>(first + layer::stride.w).words[0],
                       0x5410);
  }

  u32 rows_[2 * config::products];
};
