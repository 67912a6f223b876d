// How igemm.tiled finds its outputs and their weights again.
#pragma once

#include "variants/igemm/tile_output.cuh"

constexpr bool needs_repair = three_products || layout.has_zero_weights;

INLINE void repair_element(const KernelArgs& args, const Extents& e, const OutputElement& element) {
  const Triple<int> phase{axes.d.phase_of(element.at.d), axes.h.phase_of(element.at.h),
                          axes.w.phase_of(element.at.w)};
  // An axis has all its phases in the columns, or all in the blocks.
  UIndex group = element.channel;
  const Index in_group = take(group, layer::k_per_group);
  const UIndex column = Column::number_of(
      in_group, {phase.d % merged_phases.d, phase.h % merged_phases.h, phase.w % merged_phases.w});
  const int phase_number =
      (phase.d % axes.d.block_phases * axes.h.block_phases + phase.h % axes.h.block_phases) *
          axes.w.block_phases +
      phase.w % axes.w.block_phases;
  const UIndex first_panel = (group * block_phases + phase_number) * column_blocks + column / block_columns;

  Repairer(args, e).repair(element, [&](UIndex channel, Triple<int> filter_tap) {
    const u32 tap = (axes.d.of_phase(phase.d).position_of(phase.d, filter_tap.d) * axes.h.taps +
                     axes.h.of_phase(phase.h).position_of(phase.h, filter_tap.h)) *
                        axes.w.taps +
                    axes.w.of_phase(phase.w).position_of(phase.w, filter_tap.w);
    const int depth = take(channel, step_channels), step = take(channel, config::depth);
    const int slice = take(channel, config::slices), chunk = take(channel, chunks);
    const UIndex panel = channel * (Panel::count / config::splits) + first_panel;
    const UIndex slab = panel * slabs + chunk * chunk_slabs + tap / slab_taps;
    const int in_slab = slice * slab_steps + tap % slab_taps * config::depth + step;
    const int column_warp = column % block_columns / config::columns;
    return packed_index<lane_run, column_tiles>(
        slab * slab_fragments + in_slab * step_fragments + column_warp * column_tiles,
        column % config::columns, depth);
  });
}

// Goes over a warp's outputs. The warps of its other slices have the same, and take their share.
INLINE void repair_warp_tile(const KernelArgs& args) {
  const ColdThread self;
  const Tile tile(args, self.block);
  const WarpPlace warp(self.warp());
  NO_UNROLL
  for (u32 i = warp.slice * warp_size + self.lane(); i < config::pixels * config::columns;
       i += config::slices * warp_size) {
    const int pixel = warp.first_pixel + i / config::columns;
    if (pixel >= tile_pixels) break;
    const Column column(tile.group, tile.first_column + warp.first_column + i % config::columns);
    const Point point = point_in_tile(pixel);
    const Dims at{axes.d.output_at(tile.first.z + point.z, tile.phase.d + column.phase.d),
                  axes.h.output_at(tile.first.y + point.y, tile.phase.h + column.phase.h),
                  axes.w.output_at(tile.first.x + point.x, tile.phase.w + column.phase.w)};
    repair_element(args, tile.extents, {tile.first.item + point.item, at, column.channel});
  }
}
