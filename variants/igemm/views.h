// Any layer seen as a plain convolution over a grid of points.
//
// A conv's grid is its output. A deconv's grid has one point for every `stride` outputs, and each output
// phase is a convolution with its own share of the taps, so no inserted zero is ever multiplied. On each axis
// the phases either go to different blocks, or are merged into the columns of one product with a common
// window.
#pragma once

#include <array>
#include <vector>

#include "variants/igemm/common.h"
#include "variants/plan_builder.h"

namespace convtune::igemm {

// Point q reads inputs q * step + origin + u * spacing for u < window, and gives outputs
// q * phases + phase - shift.
struct AxisView {
  int64_t points = 1;
  int64_t step = 1, spacing = 1, window = 1;
  int64_t origin = 0;  // with block phases, the kernel finds each one's own
  int64_t shift = 0;
  int64_t block_phases = 1, merged_phases = 1;
  bool all_taps_exist = true;  // every block phase fills the window

  int64_t phases() const { return block_phases * merged_phases; }
};

using Views = std::array<AxisView, 3>;

// Whether the phases can share a window.
bool can_merge(const Axis& axis);
// A deconv's phases are merged on the last `merged_axes` axes.
Views view_layer(const Problem& problem, int merged_axes);

// The box lengths worth trying: those that cut the axis evenly, and multiples of 8, which keep accesses
// aligned.
std::vector<int64_t> tile_lengths(int64_t points, int64_t most);
// The boxes of `tile` points that cover one item of the batch.
Expr count_boxes(const Views& views, const Triple& tile, const Extents& extents);
// Adds what view.cuh and columns.cuh read.
void describe_views(Derived& derived, const Views& views, const Triple& tile);

template <class OnAxis, class Value>
Triple triple_of(const std::array<OnAxis, 3>& axes, Value OnAxis::*field) {
  return {axes[0].*field, axes[1].*field, axes[2].*field};
}

}  // namespace convtune::igemm
