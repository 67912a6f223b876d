// Tiles of outputs, and the inputs that they read.
#pragma once

#include "variants/common/terms.cuh"

// `size` adjacent outputs and the window of inputs that they read. A transposed layer's tiles start on a
// stride phase, so `size` is a multiple of the stride, and the first tile may start before the output.
template <class Axis, int size>
struct Tile {
  static constexpr int shift = layer::transposed ? floor_mod(Axis::pad, Axis::stride) : 0;
  // Inputs before the tile's own that reach into it.
  static constexpr int halo = layer::transposed ? (Axis::span - 1) / Axis::stride : 0;
  static constexpr int window =
      layer::transposed ? size / Axis::stride + halo : (size - 1) * Axis::stride + Axis::span;

  static INLINE Index count(Index outputs) { return ceil_div(static_cast<UIndex>(outputs + shift), size); }
  static INLINE Index first_output(Index tile) { return tile * size - shift; }
  static INLINE Index first_input(Index tile) {
    if constexpr (layer::transposed)
      return tile * (size / Axis::stride) + (Axis::pad - shift) / Axis::stride - halo;
    return tile * size * Axis::stride - Axis::pad;
  }

  // The output in the tile that a tap of an input in the window goes to, or -1.
  static INLINE constexpr int output_of(int input, int tap) {
    const int distance = input - tap * Axis::dilation;
    const int output = layer::transposed              ? (input - halo) * Axis::stride + tap * Axis::dilation
                       : distance % Axis::stride == 0 ? distance / Axis::stride
                                                      : -1;
    return inside(output, size) ? output : -1;
  }
};

// Where a tap lies among a channel's values.
INLINE int tap_offset(int tap_d, int tap_h, int tap_w) {
  return (tap_d * Height::filter + tap_h) * Width::filter + tap_w;
}
