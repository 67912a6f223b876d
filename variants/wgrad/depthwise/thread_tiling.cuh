// What the description of wgrad.depthwise works out for its kernel.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad {

// A dilated axis is split by residue: a tile's points lie `spacing` apart, and its inputs a dilation apart.
struct TileAxis {
  Int points, spacing;
  Int advance;  // inputs from one point to the next
  Int inputs;

  template <class T>
  constexpr T tiles(T extent) const {
    return (extent + points * spacing - 1) / (points * spacing) * spacing;
  }
  template <class T>
  constexpr T first_point(T tile) const {
    return tile / spacing * points * spacing + tile % spacing;
  }
};

struct ThreadTiling {
  TileAxis height, width;
  Int channels;                       // of a thread
  Int input_vector, gradient_vector;  // columns of one load
  Int point_lanes;                    // the threads of a block that share their channels
  Int blocks;                         // on an SM
  Int shared_bytes;
};

}  // namespace convtune::wgrad
