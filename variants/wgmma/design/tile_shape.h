// The shape of a tile: how a block's points cover the layer with the least waste and traffic.
#pragma once

#include <optional>

#include "variants/wgmma/design/form.h"
#include "variants/wgmma/design/params.h"

namespace convtune::wgmma {

struct TileShape {
  Tiling tiling;  // all but the axes' stage_taps
  Loads loads;    // all but the registers
  int64_t boxes;  // tiles of points
  int64_t patch_bytes, raw_bytes;
  int64_t store_width;
  // For one chunk of a tile, averaged over the phases.
  double patches, taps;
  double patch_cycles;  // that the loaders take for one
  double store_cycles;  // that memory takes for a tile's outputs
};

// Nothing if no shape fits.
std::optional<TileShape> best_tile_shape(const Target& target, const Form& form, const Block& block);

}  // namespace convtune::wgmma
