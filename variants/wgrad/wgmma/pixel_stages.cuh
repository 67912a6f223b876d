// The stages of an nhwc layer. A slab has a swizzled row of some channels for each pixel. Items count
// first, and then width, depth and height, so that runs of adjacent rows are long even in a small image.
#pragma once

#include "device/kernel/tensor_core.cuh"
#include "variants/wgrad/wgmma/tiles.cuh"

// A template, so that a layer of the other layout does not compile it.
template <int patch_row_bytes = tiling.patch.row_bytes, int gradient_row_bytes = tiling.gradient.row_bytes>
class PixelStages {
 public:
  static INLINE void copy(const TensorMap& input, const TensorMap& gradient, const Panel& panel,
                          const Tile& tile, char* stage, PhaseBarrier& full) {
    const auto [z, y, x] = tile.point;
    const int column = panel.group * layer::k_per_group + panel.column;
    UNROLL
    for (int slab = 0; slab < tiling.gradient.count; ++slab) {
      copy_slab(stage + slab * tiling.gradient.bytes, gradient, column + slab * slab_columns, tile.item,
                tile.point, full);
    }
    const int channel = panel.group * layer::c_per_group + panel.channel;
    UNROLL
    for (int slab = 0; slab < tiling.patch.count; ++slab) {
      copy_slab(stage + patch_start + slab * tiling.patch.bytes, input,
                channel + slab / tiling.planes * slab_channels, tile.item,
                {panel.input_at<0>(z), panel.input_at<1>(y),
                 panel.input_at<2>(x) + slab % tiling.planes * layer::dilation.w},
                full);
    }
  }

  // No copy writes the gradient's rows that fill up the last step.
  static INLINE void prepare() {
    constexpr int cells = (tiling.steps * step_points - tile_points) * gradient_row_bytes / 16;
    if constexpr (cells > 0) {
      NO_UNROLL
      for (u32 i = threadIdx.x; i < tiling.stages * tiling.gradient.count * cells; i += block_threads) {
        const u32 slab = i / cells % tiling.gradient.count, stage = i / cells / tiling.gradient.count;
        store_operand(shared().stages + stage * tiling.stage_bytes + slab * tiling.gradient.bytes +
                          tile_points * gradient_row_bytes + i % cells * 16,
                      Vector<u32, 4>{});
      }
      publish_operands();
    }
  }

  static INLINE auto gradient_at(const Turn& turn, int step) {
    return SlabMatrix<tiling.gradient.bytes, gradient_row_bytes>(shared().stages) + turn.offset() +
           step * step_points * gradient_row_bytes;
  }

  // A lane names eight channels at one point.
  INLINE PixelStages(const Panel& /*panel*/, int first_row) {
    UNROLL
    for (int product = 0; product < config::products; ++product) {
      const Row row =
          Row::held(smaller(first_row + product * product_rows + (lane_index() & 8), held_rows - 8));
      const auto [d, h, w] = row.taps();
      rows_[product] =
          patch_start +
          (row.channel / slab_channels * tiling.planes + w % tiling.planes) * tiling.patch.bytes +
          d * along<0>.tap_bytes + h * along<1>.tap_bytes + w / tiling.planes * along<2>.tap_bytes +
          row.channel % slab_channels * element_bytes;
    }
  }

  template <int step>
  INLINE void load(const Tile& tile, const Turn& turn, Fragment (&fragments)[config::products]) const {
    const u32 number = step * step_points + ((threadIdx.x & 7) | (threadIdx.x >> 1 & 8));
    UIndex rest = tiling.strip > 1 ? number - step / larger(line_steps, 1) * line_points : number;
    const int item = take(rest, tiling.items), x = take(rest, along<2>.tile), z = take(rest, along<0>.tile);
    const Triple<int> point{z, tiling.strip > 1 ? step / larger(line_steps, 1) : static_cast<int>(rest), x};
    const bool exists =
        (tiling.strip > 1 || (step + 1) * step_points <= tile_points || number < tile_points) &
        tile.has(point);
    const u32 offset = turn.offset() + item * tiling.item_bytes + point.d * along<0>.point_bytes +
                       point.h * along<1>.point_bytes + point.w * along<2>.point_bytes;
    UNROLL
    for (int product = 0; product < config::products; ++product) {
      const void* const cell = shared().stages + swizzled<patch_row_bytes>(offset + rows_[product]);
      load_matrices<4, true>(fragments[product].words, exists ? cell : shared().zeros);
    }
  }

  // For GradientSums: the cells that hold a strand of columns.
  static constexpr int strand_columns = cell_elements, strand_cells = tile_points;
  static INLINE u32 gradient_cell(u32 stage, u32 column, u32 cell) {
    return swizzled<gradient_row_bytes>(stage + column / slab_columns * tiling.gradient.bytes +
                                        column % slab_columns * element_bytes + cell * gradient_row_bytes);
  }

 private:
  static constexpr int slab_channels = patch_row_bytes / element_bytes,
                       slab_columns = gradient_row_bytes / element_bytes;

  static INLINE void copy_slab(char* slab, const TensorMap& map, int channel, int item, const Triple<int>& at,
                               PhaseBarrier& full) {
    if constexpr (tiling.items > 1) return copy_box(slab, map, {channel, item, at.w, at.d, at.h}, full);
    copy_box(slab, map, {channel, at.w, at.d, at.h, item}, full);
  }

  u32 rows_[config::products];
};
