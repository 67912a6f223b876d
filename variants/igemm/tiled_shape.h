// What follows from a config of igemm.tiled: its loops, its shared memory, its registers and its rough time.
#pragma once

#include "variants/igemm/tiling.h"

namespace convtune::igemm {

struct TiledParams {
  int pixels, columns;                    // of a warp
  int pixel_warps, column_warps, slices;  // of a block
  int depth;                              // mma steps that a warp takes through a chunk's channels
  int stages, splits, merged_axes;

  int64_t warps() const { return pixel_warps * column_warps * slices; }
  int64_t block_pixels() const { return pixel_warps * pixels; }
  int64_t block_columns() const { return column_warps * columns; }
  int64_t chunk_bytes() const { return 32 * slices * depth; }  // of one input
};

struct TiledShape : TiledLayout {
  TiledShape(const Target& target, const TiledParams& params);

  const Tiling& tiling;
  int64_t panels, slabs, slab_bytes, load_rounds;

 private:
  void lay_out_slabs(const Problem& problem, const TiledParams& params);
  void lay_out_patches(const Target& target, const TiledParams& params);
  void lay_out_output(const Target& target, const TiledParams& params);
  void count_resources(const Target& target, const TiledParams& params);
};

double estimate_cycles(const Target& target, const TiledParams& params, const TiledShape& shape);

}  // namespace convtune::igemm
