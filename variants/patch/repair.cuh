// What the patch kernels watch, and how a warp finds its outputs and their weights again.
#pragma once

#include "variants/common/repair.cuh"
#include "variants/patch/product.cuh"

constexpr bool needs_repair = three_products || input_path.has_zero_weights;

// An input that is not finite spoils a whole row of each product that it enters, so one column can tell. All
// products get the same inputs, unless phases skip some.
INLINE void watch_sums(Witness& witness, const Sums& sums) {
  UNROLL
  for (int point = 0; point < config::strip; ++point) {
    UNROLL
    for (int product = 0; product < (three_products || phase_count > 1 ? products : 1); ++product) {
      const float* const own = sums[point][product];
      witness.watch(own[0], own[2]);
      if constexpr (three_products) witness.watch(own[1], own[3]);
    }
  }
}

// Goes over the outputs of a warp's jobs in one tile.
template <class Method>
INLINE void repair_tile(const KernelArgs& args, const Shape& shape, UIndex tile_number, ColdThread self) {
  const int slice = self.block % columns.blocks * config::column_warps + self.warp() % config::column_warps;
  const int pixel_warp = self.warp() / config::column_warps;
  const Repairer repairer(args, {shape.n, shape.in, shape.out}, shape.input, shape.output);
  const Corner corner = output_corner(tile_corner(shape, tile_number));
  NO_UNROLL
  for (UIndex i = self.lane();; i += warp_size) {
    UIndex rest = i;
    const int in_slice = take(rest, config::columns), point = take(rest, config::strip);
    const int in_job = take(rest, strips_per_job);
    const int number = (rest * config::pixel_warps + pixel_warp) * strips_per_job + in_job;
    if (number >= strips_per_tile) break;

    const Column column = packed_column(slice, in_slice);
    if (!column.exists) continue;
    const Triple<int> strip = unflatten<tile.d, tile.h, strips_per_row>(number);
    const Dims at{corner.d + strip.d * window.d.phases + column.phase.d,
                  corner.h + strip.h * window.h.phases + column.phase.h,
                  corner.w + (strip.w * config::strip + point) * window.w.phases + column.phase.w};
    repairer.repair({corner.n, at, column.channel}, [&](int channel, Triple<int> tap) {
      return packed_index<Method>(slice, in_slice, term_of(column, channel, tap));
    });
  }
}

template <class Method>
INLINE void repair_tiles(const KernelArgs& args) {
  const ColdThread self;
  const Shape shape(extents_of(args));
  const UIndex tile_count = shape.n * shape.tiles().volume();
  NO_UNROLL
  for (UIndex number = self.block / columns.blocks; number < tile_count; number += gridDim.x / columns.blocks)
    repair_tile<Method>(args, shape, number, self);
}
