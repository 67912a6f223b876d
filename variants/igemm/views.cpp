#include "variants/igemm/views.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace convtune::igemm {
namespace {

AxisView conv_view(const Axis& axis) {
  return {.points = axis.out,
          .step = axis.stride,
          .spacing = axis.dilation,
          .window = axis.filter,
          .origin = -axis.pad};
}

AxisView block_phase_view(const Axis& axis) {
  const int64_t common = std::gcd(axis.stride, axis.dilation), tap_step = axis.stride / common;
  return {.points = ceil_div(axis.out, axis.stride),
          .spacing = axis.dilation / common,
          .window = ceil_div(axis.filter, tap_step),
          .origin = axis.pad - (axis.span() - 1),
          .block_phases = axis.stride,
          .all_taps_exist = common == 1 && axis.filter % tap_step == 0};
}

// Shifting the outputs against the grid can shorten the window that the phases share.
AxisView merged_view(const Axis& axis) {
  AxisView best{.window = std::numeric_limits<int64_t>::max(), .merged_phases = axis.stride};
  for (int64_t shift = 0; shift < axis.stride; ++shift) {
    const int64_t first = ceil_div(axis.pad - shift - (axis.filter - 1), axis.stride);
    const int64_t window = ceil_div(axis.pad - shift, axis.stride) - first + 1;
    if (window >= best.window) continue;
    best.points = ceil_div(axis.out + shift, axis.stride);
    best.window = window;
    best.origin = first;
    best.shift = shift;
  }
  return best;
}

}  // namespace

bool can_merge(const Axis& axis) { return axis.stride == 1 || axis.span() == axis.filter; }

Views view_layer(const Problem& problem, int merged_axes) {
  Views views;
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = problem.axes[i];
    const bool merged = i + merged_axes >= 3 && axis.stride > 1;
    views[i] = !problem.is_transposed() ? conv_view(axis)
               : merged                 ? merged_view(axis)
                                        : block_phase_view(axis);
  }
  return views;
}

std::vector<int64_t> tile_lengths(int64_t points, int64_t most) {
  std::vector<int64_t> lengths;
  for (int64_t length = 1; length <= std::min(points, most); ++length) {
    if (length % 8 == 0 || ceil_div(points, ceil_div(points, length)) == length) lengths.push_back(length);
  }
  return lengths;
}

Expr count_boxes(const Views& views, const Triple& tile, const Extents& extents) {
  Expr boxes = 1;
  for (int i = 0; i < 3; ++i)
    boxes = boxes * ceil_div(extents.out[i] + views[i].shift, views[i].phases() * tile[i]);
  return boxes;
}

void describe_views(Derived& derived, const Views& views, const Triple& tile) {
  add_triple(derived, "step", triple_of(views, &AxisView::step));
  add_triple(derived, "spacing", triple_of(views, &AxisView::spacing));
  add_triple(derived, "window", triple_of(views, &AxisView::window));
  add_triple(derived, "origin", triple_of(views, &AxisView::origin));
  add_triple(derived, "shift", triple_of(views, &AxisView::shift));
  add_triple(derived, "block_phases", triple_of(views, &AxisView::block_phases));
  add_triple(derived, "merged_phases", triple_of(views, &AxisView::merged_phases));
  add_triple(derived, "all_taps_exist", triple_of(views, &AxisView::all_taps_exist));
  add_triple(derived, "tile", tile);
}

}  // namespace convtune::igemm
