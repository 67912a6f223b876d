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

struct TiledLayout {
  TiledLayout(const Target& target, const TiledParams& params);

  const Tiling& tiling;
  int64_t column_blocks, panels;
  int64_t chunks;       // of one split
  bool phase_per_tile;  // each of a warp's tiles of 16 columns is one merged phase
  int64_t slab_taps, slabs, slab_bytes;

  int64_t load_channels, load_rounds;
  bool async_patch;
  int64_t patch_bytes, patch_ring;

  bool staged_output;
  int64_t store_width, store_pixels = 1;
  int64_t staging_pitch, staging_slice_pitch;  // in floats
  int64_t place_words;                         // of an entry in the table of outputs

  int64_t table_bytes, shared_bytes, registers;
  int64_t blocks_per_sm;  // 0 if it does not fit

 private:
  void lay_out_slabs(const Problem& problem, const TiledParams& params);
  void lay_out_patches(const Problem& problem, const TiledParams& params);
  void lay_out_output(const Target& target, const TiledParams& params);
  void count_resources(const Target& target, const TiledParams& params);
};

double estimate_cycles(const Target& target, const TiledParams& params, const TiledLayout& layout);

}  // namespace convtune::igemm
