// Which taps of which inputs the outputs of a reduce op sum.
#pragma once

#include "variants/common/terms.cuh"
#include "variants/reduce/geometry.cuh"

using namespace convtune::reduce;

// The output in the tile that a tap of an input in the window goes to, or -1.
template <class Axis>
INLINE constexpr int output_of_tap(Tile tile, int input, int tap) {
  const int distance = input - tap * Axis::dilation;
  const int output = layer::transposed ? (input - tile.halo) * Axis::stride + tap * Axis::dilation
                     : distance % Axis::stride == 0 ? distance / Axis::stride
                                                    : -1;
  return inside(output, tile.size) ? output : -1;
}

// Where a tap lies among a channel's values.
INLINE int tap_offset(int tap_d, int tap_h, int tap_w) {
  return (tap_d * Height::filter + tap_h) * Width::filter + tap_w;
}
