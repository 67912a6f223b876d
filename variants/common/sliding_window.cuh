// One axis of either op, as a window that slides over a grid of points. Host and kernels share this file.
//
// A conv's grid is its output. A deconv's has one point for every `stride` outputs, and each output phase is
// a conv at stride 1 with its own share of the taps, so no inserted zero is ever multiplied.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune {

// Point q reads the inputs q * step + origin + position * spacing for position < taps, and gives the outputs
// q * phases + phase - shift.
struct SlidingWindow {
  struct {
    Flag transposed;
    Int filter, stride, dilation, pad;
  } layer_axis;
  Int taps, step, spacing, origin;
  Int phases, shift;

  constexpr Int span() const { return (taps - 1) * spacing + 1; }
  constexpr Int inputs_under(Int points) const { return (points - 1) * step + span(); }

  // How many tiles of `points` cover the outputs.
  template <class Number>
  constexpr Number tiles(const Number& outputs, Int points) const {
    return (outputs + (shift + phases * points - 1)) / (phases * points);
  }
  template <class Number>
  constexpr Number first_input(Number point) const {
    return point * step + origin;
  }
  template <class Number>
  constexpr Number output_at(Number point, Int phase = 0) const {
    return point * phases + phase - shift;
  }

  // The filter's tap at a position of the window. It is outside the filter where the phase has none.
  constexpr Int tap_at(Int phase, Int position) const {
    if (!layer_axis.transposed) return position;
    const Int distance = phase - shift + layer_axis.pad - (origin + position * spacing) * layer_axis.stride;
    return distance % layer_axis.dilation == 0 ? distance / layer_axis.dilation : -1;
  }

  // The inverse of tap_at(), for a tap that the phase has.
  constexpr Int position_of(Int phase, Int tap) const {
    if (!layer_axis.transposed) return tap;
    const Int input = (phase - shift + layer_axis.pad - tap * layer_axis.dilation) / layer_axis.stride;
    return (input - origin) / spacing;
  }
};

}  // namespace convtune
