// What the description of depthwise.toeplitz works out for its kernel.
#pragma once

#include "variants/depthwise/common/axis_tile.cuh"

namespace convtune::depthwise {

// Pitches are in elements, and a block is 16 bytes of a row.
struct ToeplitzGeometry {
  AxisTiles axes;
  Int threads = 0, blocks_per_sm = 0;
  Int strips = 0;        // of each item's outputs
  Int input_strips = 0;  // with the halo
  Int strip_rows = 0;    // input rows from one strip to the next
  Int skew = 0;          // staged columns before the tile's first
  Int band_blocks = 0;
  Int first_block = 0, end_block = 0;  // the other blocks of a row are padding, and cost nothing
  Int strip_pitch = 0, item_pitch = 0, output_pitch = 0;
  Int store_vector = 1;
  Flag bands_in_registers = false;
  // A loop over strips runs past both ends of the filter, and meets rows of zeros there.
  Int zero_rows = 0, table_rows = 0, table_words = 0;
  Int shared_bytes = 0;

  constexpr Int channel_words() const { return axes.depth.filter * table_rows * table_words; }
};

}  // namespace convtune::depthwise
