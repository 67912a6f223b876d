// All that follows from a config and need not be searched: stages, slots, registers and the grid.
#pragma once

#include <optional>

#include "variants/wgmma/design/tile_shape.h"

namespace convtune::wgmma {

struct Design : TileShape {
  Block block;
  Pipeline pipeline;
  int64_t chunks, panels;
  int64_t tap_bytes, stage_bytes;
  int64_t planes_per_weights;  // the patches that share their stages: 1, unless planes are stacked
  int64_t most_blocks;         // of a persistent grid

  int64_t patches_per_tile() const {
    return chunks * tiling.axes.d.pieces * tiling.axes.h.pieces * tiling.axes.w.pieces;
  }
  int64_t panel_bytes() const {
    return patches_per_tile() / planes_per_weights * tiling.axes.h.taps * tiling.axes.w.taps * tap_bytes;
  }
  int64_t stage_taps() const { return tiling.axes.h.stage_taps * tiling.axes.w.stage_taps; }
  double epilogue_cycles(const Problem& problem) const;  // of one warpgroup
};

// Nothing if the block does not fit an SM.
std::optional<Design> design_of(const Target& target, const Form& form, const Block& block);

double estimate_cycles(const Target& target, const Form& form, const Design& design);

}  // namespace convtune::wgmma
