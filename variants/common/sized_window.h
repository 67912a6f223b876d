#pragma once

#include "ops/problem.h"
#include "variants/common/sliding_window.cuh"

namespace convtune {

// A window with the layer's extents, which a size-generic kernel must not see.
struct SizedWindow : SlidingWindow {
  int64_t in = 1, out = 1;

  SizedWindow() = default;
  // A conv's. For a deconv, the caller then says where the window lies.
  SizedWindow(const Axis& axis, bool transposed)
      : SlidingWindow{.layer_axis = {transposed, axis.filter, axis.stride, axis.dilation, axis.pad},
                      .taps = axis.filter,
                      .step = transposed ? 1 : axis.stride,
                      .spacing = axis.dilation,
                      .origin = -axis.pad,
                      .phases = transposed ? axis.stride : 1,
                      .shift = 0},
        in(axis.in),
        out(axis.out) {}

  int64_t points() const { return ceil_div(out + shift, phases); }

  // One window for all of a deconv's phases. Shifting the outputs against the grid can shorten it.
  SizedWindow for_all_phases(int64_t new_shift) const {
    const auto& [transposed, filter, stride, dilation, pad] = layer_axis;
    SizedWindow window = *this;
    window.origin = ceil_div(pad - new_shift - (filter - 1) * dilation, stride);
    window.taps = ceil_div(pad - new_shift, stride) - window.origin + 1;
    window.spacing = 1;
    window.shift = new_shift;
    return window;
  }
};

// Whether each output reads the input at its own place, and no other.
inline bool is_pointwise(const Axis& axis) {
  return axis.filter == 1 && axis.stride == 1 && axis.pad == 0 && axis.in == axis.out;
}

}  // namespace convtune
