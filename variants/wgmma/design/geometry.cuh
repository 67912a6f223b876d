// What the description of a wgmma kernel works out for it. docs/kernels/wgmma.md has the words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgmma {

// The values of config::sharing: what a block's multiplying warpgroups have in common.
constexpr int share_weights = 0, share_patches = 1, take_turns = 2;

// An output's terms along an axis are dealt out to `pieces` patches in turn, and a patch's to its planes.
struct TileAxis {
  Int tile;    // points
  Int patch;   // pixels of a plane
  Int pieces;  // one for each term, or, where terms share a patch, for each residue of the stride
  Int planes;  // along the width, the residues lie side by side in one patch instead
  Int taps;    // the most in one patch
  Int stage_taps;
  Flag is_ragged;     // some patches have fewer
  Int merged_phases;  // as columns: 1, or all of a deconv's, or the stacked planes of a conv
  Int shift;          // of its outputs against the points, which gives merged phases one window
};

// A patch's pixels lie as [plane][h][item][d][w], so a tap is the same offset for all of a tile's points.
// A product takes runs of eight adjacent pixels. Some of those may be halo, and their sums are dropped.
struct Tiling {
  Int joined_axes;       // of a pointwise layer: 3 sees an item as one row, and 4 the batch
  Flag window_is_depth;  // a patch embedding, seen as a pointwise layer with its taps as further channels
  Flag planar_output;
  Int items;
  Triple<TileAxis> axes;
  // A unit is the points of one product. In pixels of the patch:
  Int run_pitch, unit_pitch;
  Int plane_pixels;
};

// The values of Loads::kind.
constexpr int copy_pixels = 0, copy_slabs = 1, turn_rows = 2, gather_pixels = 3, gather_pairs = 4,
              rewrite_pixels = 5;
// Of the depth, in a slot of rows that are to be turned.
constexpr int slice_bytes = 64;

struct Loads {
  Int kind;
  Int box_width;     // of a copy
  Int width;         // elements in a vector
  Int row_vectors;   // that cover a row of the patch, wherever it starts
  Int registers;     // of a thread, for loads in flight
  Flag keeps_zeros;  // the steps before the op leave the padding as it is
};

// The order of a warpgroup's columns among the rows of its weights, which leaves each thread adjacent ones to
// store. Row (o * middle + m) * inner + i has the column (m * outer + o) * inner + i, and so on in periods.
struct ColumnOrder {
  Int inner, middle, outer;

  constexpr Int period() const { return inner * middle * outer; }
};

struct Pipeline {
  Flag column_rows;  // the 64 rows of a product are columns, else points
  Int patch_bytes, patch_slots, weight_slots;
  Int raw_bytes, raw_slots;  // of rows that are to be turned; a patch that is rewritten is its own
  Flag resident_weights;     // a block keeps to one panel, and loads it once
  Flag skips_planes;         // of padding alone
  Flag overlaps_runs;        // of short sums
  Int lead;                  // stages by which a warpgroup starts before the next
  Int band;                  // panels that take a tile of points one after another
  Int staged_passes;         // that shared memory holds at once; 0 if outputs are stored from registers
  Int store_width;
  ColumnOrder columns;
  Flag weights_are_matrix;  // of [k, c], as a pointwise layer's caller has them. A tensor map orders them
  Int loader_registers, multiplier_registers;  // 0 if all keep what they start with
  Int shared_bytes;
};

// The tensor cores' sums of e4m3 are added to f32 ones after at most so many products of 32 terms.
constexpr int longest_short_sum = 4;

// For a layer's moments. A strand is the adjacent channels of a vector that lie in one group.
constexpr int moments_width = 8, strand_sums_bytes = 16, joining_threads = 256;
constexpr Int strand_channels(Int group_channels) {
  return group_channels % moments_width == 0 ? moments_width : group_channels & -group_channels;
}

// A warpgroup's sums pass through shared memory in squares of so many points and columns at most.
constexpr int staging_side = 64;
constexpr Int staging_floats(Int width) {
  const Int slice = width < staging_side ? width : staging_side;
  return staging_side * ((slice + 15) / 16 * 16 + 8);
}

}  // namespace convtune::wgmma
