// How igemm.tiled cuts a layer's grid into boxes, and lays out a box's inputs in shared memory.
#pragma once

#include <array>

#include "variants/igemm/grid.h"

namespace convtune::igemm {

struct Tiling : TiledBox {
  SizedGrid grid;
  int64_t boxes = 0;  // at the layer's own size

  int64_t points() const { return items * patch.d.tile * patch.h.tile * patch.w.tile; }
  int64_t patch_inputs() const { return items * patch.d.inputs * patch.h.inputs * patch.w.inputs; }

  // Merged phases share one window, so a phase with fewer taps gets zeros for the others. The share of real
  // taps.
  double merged_tap_share(const Problem& problem) const;

  // Bytes between items, then along depth, height and width. They are padded so that any eight consecutive
  // points, even across the end of a row, fall in different banks.
  std::array<int64_t, 4> pitches(int64_t channel_bytes) const;
  // The most taps, up to `most`, that split the window into equal runs with the same offsets within each.
  int64_t taps_in_slab(int64_t most) const;
};

// The cheapest boxes of at most `capacity` points. The reference lasts until a call for another Problem.
const Tiling& choose_tiling(const Target& target, int merged_axes, int64_t capacity);

}  // namespace convtune::igemm
