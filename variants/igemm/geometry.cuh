// What the description of an igemm kernel works out for it.
#pragma once

#include "variants/common/sliding_window.cuh"

namespace convtune::igemm {

constexpr int fragment_bytes = 512;  // 16 columns of one step's weights

// A deconv's phases either are merged into the columns of one product, with a common window, or go to
// different blocks, each with a window of its own.
struct GridAxis : SlidingWindow {
  Int block_phases;     // 1, or all
  Flag all_taps_exist;  // every block phase fills the window

  constexpr Int merged_phases() const { return phases / block_phases; }

  constexpr SlidingWindow of_phase(Int phase) const {
    SlidingWindow window = *this;
    if (block_phases == 1) return window;
    const auto [transposed, filter, stride, dilation, pad] = layer_axis;
    const Int tap_step = stride * spacing / dilation;
    window.origin = window.taps = 0;
    for (Int first = 0; first < tap_step && first < filter; ++first) {
      const Int count = (filter - first + tap_step - 1) / tap_step;
      const Int lead = phase + pad - (first + (count - 1) * tap_step) * dilation;
      if (lead % stride == 0) window.origin = lead / stride, window.taps = count;
    }
    return window;
  }
};

struct Grid : Triple<GridAxis> {};

// How pixel_fragments.cuh loads a pixel's channels.
struct PixelLoads {
  Int channels;  // adjacent in one load: 1 in nchw
  Int steps;
  Int lane_pixels;  // adjacent in one lane, for vectors in nchw
};

struct PointwiseLayout {
  Int store_columns, passes;
  Flag one_round;
  Flag joined_input, joined_output;  // its pixels are evenly spaced, in nchw within an item
  Int shared_bytes;
};

struct ProductLayout {
  Triple<Int> tile, patch;  // a box's points, and their inputs
  Int lead;                 // rows start so many inputs early, where that aligns their loads
  Int pitch;                // products lie as [column][position]
  Int strip;                // rows of points that one thread sums
  // Along one axis, a box may leave the sums of so many points unfinished, for the next. It has no halo
  // there.
  Triple<Int> carried;
  Int shared_bytes;

  // The boxes before a block's first that it needs those sums of.
  constexpr Int warming_boxes() const {
    return (carried.d + tile.d - 1) / tile.d + (carried.h + tile.h - 1) / tile.h;
  }
};

// A box's inputs along one axis lie in segments, so that adjacent points read adjacent places whatever the
// step: one segment for each residue of the step or, if a large dilation makes that smaller, for each tap.
struct PatchAxis {
  Int tile;  // points
  Flag segment_per_tap;
  Int segments, segment_length, inputs;
};

struct TiledBox {
  Flag flat;  // a plain 1x1 conv, seen as one long row
  Int items;  // of the batch
  Triple<PatchAxis> patch;
};

struct TiledLayout {
  Int chunks;           // of one split
  Flag phase_per_tile;  // each of a warp's tiles of 16 columns is one merged phase
  Flag has_zero_weights;
  Int slab_taps;

  Int load_channels;
  Flag async_patch;
  Int item_pitch;  // bytes, as the others
  Triple<Int> pitch;
  Int patch_ring;

  Flag staged_output;
  Int store_width;
  Int store_pixels;  // 2: a lane sums adjacent pixels, instead of those of pixel_of_quad(), and stores both
  Int staging_pitch, staging_slice_pitch;  // in floats
  Int place_words;                         // of an entry in the table of outputs
  Int sum_width;                           // of a thread that adds up the splits

  Int shared_bytes;
  Int blocks_per_sm;  // 0 if it does not fit
};

constexpr int sum_threads = 128;

}  // namespace convtune::igemm
