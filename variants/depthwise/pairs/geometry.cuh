// What the description of depthwise.pairs works out for its kernel.
#pragma once

#include "variants/depthwise/common/axis_tile.cuh"

namespace convtune::depthwise {

struct PairsGeometry {
  AxisTiles axes;
  Int threads = 0, blocks_per_sm = 0;
  Int items = 0;                       // of the batch, side by side in a row
  Int quads = 0;                       // of input pixels under a group of 4 outputs
  Int pitch = 0;                       // elements from one staged pixel to the next
  Int skew = 0;                        // staged pixels before the tile's first
  Int item_pixels = 0;                 // staged for each item
  Int first_pixel = 0, end_pixel = 0;  // the other staged pixels are padding for every block
  Int first_row = 0, end_row = 0;      // and so are the other input rows
  Int step_rows = 0, steps = 0;
  Int input_slots = 0, output_slots = 0;  // rows in the rings
  Int shared_bytes = 0;

  // The output rows that are complete before a step.
  constexpr Int rows_complete(Int step) const {
    if (step <= 0 || step == steps) return step <= 0 ? 0 : axes.height.outputs;
    return axes.height.complete_outputs(first_row + step * step_rows);
  }
};

}  // namespace convtune::depthwise
