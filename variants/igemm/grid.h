// Any layer as a plain convolution over a grid of points.
#pragma once

#include <functional>
#include <vector>

#include "variants/igemm/common.h"
#include "variants/plan_builder.h"

namespace convtune::igemm {

// With the layer's extents, which a size-generic kernel must not see.
struct SizedGrid {
  Grid axes;
  Triple<int64_t> points;

  // Over the axes, of one of GridAxis's members.
  template <class Member>
  int64_t product(Member member) const {
    return std::invoke(member, axes.d) * std::invoke(member, axes.h) * std::invoke(member, axes.w);
  }
};

// Whether the phases can share a window.
bool can_merge(const Axis& axis);
// A deconv's phases are merged on the last `merged_axes` axes.
SizedGrid grid_of(const Problem& problem, int merged_axes);

// The box lengths worth trying: those that cut the axis evenly, and multiples of 8, which keep accesses
// aligned.
std::vector<int64_t> tile_lengths(int64_t points, int64_t most);
// The boxes of `tile` points that cover one item of the batch.
Expr count_boxes(const Grid& grid, const Triple<int64_t>& tile, const Extents& extents);

}  // namespace convtune::igemm
