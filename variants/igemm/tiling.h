// How igemm.tiled cuts a layer's grid into boxes, and lays out a box's inputs in shared memory.
#pragma once

#include <array>

#include "variants/igemm/views.h"

namespace convtune::igemm {

// A box's inputs along one axis lie in segments, so that adjacent points read adjacent places whatever the
// step: one segment for each residue of the step or, if a large dilation makes that smaller, for each tap.
struct PatchAxis {
  int64_t tile = 1;
  bool segment_per_tap = false;
  int64_t segments = 1, segment_length = 1;
  int64_t inputs = 1;

  PatchAxis() = default;
  PatchAxis(const AxisView& view, int64_t tile_points);
};

struct Tiling {
  Views views;
  bool flat = false;  // a plain 1x1 conv, seen as one long row
  int64_t items = 1;  // of the batch, in a box
  std::array<PatchAxis, 3> patch;
  int64_t boxes = 0;  // at the layer's own size

  int64_t points() const { return items * patch[0].tile * patch[1].tile * patch[2].tile; }
  int64_t patch_inputs() const { return items * patch[0].inputs * patch[1].inputs * patch[2].inputs; }
  int64_t product(int64_t AxisView::*field) const { return volume(triple_of(views, field)); }

  // Merged phases share one window, so a phase with fewer taps gets zeros for the others. The share of real
  // taps.
  double merged_tap_share(const Problem& problem) const;

  // Bytes between items, then along depth, height and width. They are padded so that any eight consecutive
  // points, even across the end of a row, fall in different banks.
  std::array<int64_t, 4> pitches(int64_t channel_bytes) const;
  // The most taps, up to `most`, that split the window into equal runs with the same offsets within each.
  int64_t taps_in_slab(int64_t most) const;
  void describe(Derived& derived, int64_t channel_bytes) const;
};

// The cheapest boxes of at most `capacity` points. The reference lasts until a call for another Problem.
const Tiling& choose_tiling(const Problem& problem, int merged_axes, int64_t capacity);

}  // namespace convtune::igemm
