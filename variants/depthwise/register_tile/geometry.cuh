// What the description of a kernel on register tiles works out for it.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::depthwise {

struct ThreadTile {
  Int channels = 1;
  Int prefetch = 1;                         // input rows
  Int load_columns = 1, store_columns = 1;  // in a vector
  Flag whole_filter = true;                 // fits the registers; otherwise one row of it does
  Int held_taps = 1, held_pieces = 1;       // of those weights; a piece is 16 bytes
};

struct WarpShape {
  Int channel_lanes;
};

}  // namespace convtune::depthwise
