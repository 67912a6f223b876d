// The stages of an nhwc layer. A slab has a swizzled row of some channels for each pixel.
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
      copy_box(stage + slab * tiling.gradient.bytes, gradient,
               {column + slab * slab_columns, x, y, z, tile.item}, full);
    }
    const int channel = panel.group * layer::c_per_group + panel.channel;
    UNROLL
    for (int slab = 0; slab < tiling.patch.count; ++slab) {
      copy_box(stage + patch_start + slab * tiling.patch.bytes, input,
               {channel + slab / tiling.planes * slab_channels,
                panel.input_at<2>(x) + slab % tiling.planes * layer::dilation.w, panel.input_at<1>(y),
                panel.input_at<0>(z), tile.item},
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
          Row::at<false>(smaller(first_row + product * product_rows + (lane_index() & 8), panel_rows - 8));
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
    constexpr u32 item_points = tile_points / tiling.items;
    const u32 number = step * step_points + (threadIdx.x & 7 | threadIdx.x >> 1 & 8);
    const u32 item = tiling.items == 1 ? 0 : number / item_points;
    const Triple<int> point =
        unflatten<along<0>.tile, along<1>.tile, along<2>.tile>(number - item * item_points);
    const bool exists = ((step + 1) * step_points <= tile_points || number < tile_points) & tile.has(point);
    const u32 offset = turn.offset() + item * tiling.item_bytes + point.d * along<0>.point_bytes +
                       point.h * along<1>.point_bytes + point.w * along<2>.point_bytes;
    UNROLL
    for (int product = 0; product < config::products; ++product) {
      const void* const cell = shared().stages + swizzled<patch_row_bytes>(offset + rows_[product]);
      load_matrices<4, true>(fragments[product].words, exists ? cell : shared().zeros);
    }
  }

  // For one of the bias_threads: eight columns, at every so many points.
  class GradientSums {
   public:
    INLINE explicit GradientSums(u32 thread) : cell_(thread % cells), term_(thread / cells) {}

    INLINE void add(const Turn& turn) {
      constexpr u32 row_cells = gradient_row_bytes / 16;
      const u32 first = turn.offset() + cell_ / row_cells * tiling.gradient.bytes + cell_ % row_cells * 16;
      UNROLL_BY(2)
      for (u32 point = term_; point < tile_points; point += bias_threads / cells) {
        const char* const cell =
            shared().stages + swizzled<gradient_row_bytes>(first + point * gradient_row_bytes);
        const auto values = load_shared<cell_elements>(reinterpret_cast<const In*>(cell));
        UNROLL
        for (int i = 0; i < cell_elements; ++i) sums_[i] += values[i];
      }
    }

    INLINE void store() const {
      if (term_ < tiling.bias_terms)
        store_shared(&shared().bias[term_][cell_ * cell_elements], Vector<float, cell_elements>::from(sums_));
    }

   private:
    static constexpr u32 cells = config::columns / cell_elements;
    const u32 cell_, term_;
    float sums_[cell_elements] = {};
  };

 private:
  static constexpr int slab_channels = patch_row_bytes / element_bytes,
                       slab_columns = gradient_row_bytes / element_bytes;
  u32 rows_[config::products];
};
