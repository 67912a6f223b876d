// The geometry of igemm.tiled: which box, columns and channels a block and a warp work on.
#pragma once

#include "variants/igemm/columns.cuh"

constexpr TiledBox box = FROM_HOST(TiledBox);
constexpr TiledLayout layout = FROM_HOST(TiledLayout);
constexpr int threads = config::pixel_warps * config::column_warps * config::slices * warp_size;
constexpr int pixel_tiles = config::pixels / 8, column_tiles = config::columns / 16;
constexpr int block_pixels = config::pixel_warps * config::pixels;
constexpr int block_columns = config::column_warps * config::columns;
constexpr Index column_blocks = ceil_div(group_columns, block_columns);
constexpr int chunk_channels = config::slices * config::depth * step_channels;
constexpr int store_pixels = layout.store_pixels, chunks = layout.chunks, tile_items = box.items;

struct Axis : GridAxis, PatchAxis {
  int pitch;

  // The patch's i-th input: its coordinate, and its bytes into the patch.
  INLINE Index input_at(Index first_point, int phase, unsigned i) const {
    const int distance =
        segment_per_tap ? i % tile * step + i / tile * spacing : i / segments * step + i % segments;
    return of_phase(phase).first_input(first_point) + distance;
  }
  INLINE int input_bytes(unsigned i) const {
    return (segment_per_tap ? i : i % segments * segment_length + i / segments) * pitch;
  }

  // How far a position of the window moves a view of the patch.
  INLINE int window_bytes(unsigned position) const {
    const unsigned distance = position * spacing;
    return (segment_per_tap ? position * tile : distance % step * segment_length + distance / step) * pitch;
  }

  // The phase of an output, whether blocks or columns tell the phases apart.
  INLINE int phase_of(Index output) const { return static_cast<UIndex>(output + shift) % phases; }
};
constexpr Triple<Axis> axes{{grid.d, box.patch.d, layout.pitch.d},
                            {grid.h, box.patch.h, layout.pitch.h},
                            {grid.w, box.patch.w, layout.pitch.w}};

constexpr int tile_pixels = tile_items * axes.d.tile * axes.h.tile * axes.w.tile;
constexpr int window_taps = axes.d.taps * axes.h.taps * axes.w.taps;
constexpr int block_phases = axes.d.block_phases * axes.h.block_phases * axes.w.block_phases;

// A slab is the work between two barriers: some of the taps, for one chunk of channels.
constexpr int slab_taps = layout.slab_taps, chunk_slabs = window_taps / slab_taps;
constexpr int slabs = chunks * chunk_slabs;
constexpr int slab_steps = slab_taps * config::depth;  // of one warp
constexpr int step_fragments = block_columns / 16;
constexpr int slab_fragments = config::slices * slab_steps * step_fragments;

INLINE Triple<int> window_position(UIndex tap) {
  const int w = take(tap, axes.w.taps), h = take(tap, axes.h.taps);
  return {static_cast<int>(tap), h, w};
}

INLINE Triple<int> block_phase(UIndex number) {
  const int w = take(number, axes.w.block_phases), h = take(number, axes.h.block_phases);
  return {static_cast<int>(number), h, w};
}

// Merged phases may have unequal numbers of taps. Where each of a warp's column tiles is one phase, the
// products with the others' padding are left out.
INLINE bool column_tile_has_tap(int column_tile, int tap) {
  if constexpr (!layout.phase_per_tile) return true;
  const Triple<int> phase = Column(0, column_tile).phase, position = window_position(tap);
  return (merged_phases.d == 1 || inside(axes.d.tap_at(phase.d, position.d), axes.d.layer_axis.filter)) &&
         (merged_phases.h == 1 || inside(axes.h.tap_at(phase.h, position.h), axes.h.layer_axis.filter)) &&
         (merged_phases.w == 1 || inside(axes.w.tap_at(phase.w, position.w), axes.w.layer_axis.filter));
}

struct Point {
  Index item, z, y, x;
};

INLINE Point point_in_tile(UIndex pixel) {
  const Index x = take(pixel, axes.w.tile), y = take(pixel, axes.h.tile), z = take(pixel, axes.d.tile);
  return {static_cast<Index>(pixel), z, y, x};
}

// A 1x1 conv has no use for rows, and tiles its planes more evenly without them.
INLINE Extents tiled_extents(const KernelArgs& args) {
  Extents e = extents_of(args);
  if constexpr (box.flat) e.in = {1, 1, e.in.volume()}, e.out = {1, 1, e.out.volume()};
  return e;
}

// The weights that one block needs. Panels that read the same inputs are adjacent, to find them in L2.
struct Panel {
  static constexpr Index count = column_blocks * block_phases * layer::groups * config::splits;

  Index number, first_column, group, split;
  Triple<int> phase;

  INLINE explicit Panel(UIndex panel) : number(panel) {
    first_column = take(panel, column_blocks) * block_columns;
    phase = block_phase(take(panel, block_phases));
    group = take(panel, layer::groups);
    split = take(panel, config::splits);
  }
};

// One block's work: a panel, and a box of the grid.
struct Tile : Panel {
  Extents extents;
  Point first;

  INLINE Tile(const KernelArgs& args, u32 block) : Panel(block % count), extents(tiled_extents(args)) {
    UIndex rest = block / count;
    first.x = take(rest, axes.w.tiles(extents.out.w, axes.w.tile)) * axes.w.tile;
    first.y = take(rest, axes.h.tiles(extents.out.h, axes.h.tile)) * axes.h.tile;
    first.z = take(rest, axes.d.tiles(extents.out.d, axes.d.tile)) * axes.d.tile;
    first.item = rest * tile_items;
  }

  INLINE bool has_tap(int tap) const {
    const Triple<int> position = window_position(tap);
    return (axes.d.all_taps_exist || position.d < axes.d.of_phase(phase.d).taps) &&
           (axes.h.all_taps_exist || position.h < axes.h.of_phase(phase.h).taps) &&
           (axes.w.all_taps_exist || position.w < axes.w.of_phase(phase.w).taps);
  }
};

// One warp's share of a tile.
struct WarpPlace {
  int first_pixel, first_column, slice;

  INLINE explicit WarpPlace(UIndex warp) {
    first_column = take(warp, config::column_warps) * config::columns;
    first_pixel = take(warp, config::pixel_warps) * config::pixels;
    slice = take(warp, config::slices);
  }
};

using Sums = WarpSums<column_tiles, pixel_tiles>;
using Constants = ColumnConstants<Column, block_columns>;
