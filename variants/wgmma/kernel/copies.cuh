// A patch of an nhwc input, by the tensor memory accelerator.
#pragma once

#include "variants/wgmma/kernel/shared.cuh"

// Each pixel is a row of channels.
INLINE void copy_planes(const TensorMap& input, const Tile& tile, const Patch& patch, char* slot,
                        PhaseBarrier& full) {
  full.arrive_expecting(along<2>.planes * patch_rows * patch_width * row_bytes);
  const int channel = tile.panel.group * layer::c_per_group + patch.first_depth, item = tile.item;
  const int z = patch.d.first_input(), y = patch.h.first_input();
  UNROLL
  for (int plane = 0; plane < along<2>.planes; ++plane) {
    UNROLL
    for (int first = 0; first < patch_width; first += loads.box_width) {
      const int x = patch.w.first_input() + plane * Axis<2>::input_step + first * point_step<2>;
      copy_box(slot + plane * plane_bytes + first * row_bytes, input, {channel, x, z, item, y}, full);
    }
  }
}
