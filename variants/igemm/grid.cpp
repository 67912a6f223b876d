#include "variants/igemm/grid.h"

#include <algorithm>
#include <numeric>

#include "variants/common/sized_window.h"
#include "variants/common/terms.h"

namespace convtune::igemm {
namespace {

SizedWindow shortest_for_all_phases(const SizedWindow& window) {
  SizedWindow best = window.for_all_phases(0);
  for (int64_t shift = 1; shift < window.phases; ++shift) {
    if (const SizedWindow shifted = window.for_all_phases(shift); shifted.taps < best.taps) best = shifted;
  }
  return best;
}

}  // namespace

bool can_merge(const Axis& axis) { return axis.stride == 1 || axis.span() == axis.filter; }

SizedGrid grid_of(const Problem& problem, int merged_axes) {
  SizedGrid grid{};
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = problem.axes[i];
    SizedWindow window(axis, problem.is_transposed());
    const bool merged = i + merged_axes >= 3 && window.phases > 1;
    if (merged) window = shortest_for_all_phases(window);
    grid.points[i] = window.points();
    GridAxis& along = grid.axes[i] = {window, 1, true};
    if (merged || !problem.is_transposed()) continue;
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    along.taps = geometry::terms(problem, axis);
    along.spacing = axis.dilation / common;
    along.origin = axis.pad - (axis.span() - 1);
    along.block_phases = axis.stride;
    along.all_taps_exist = common == 1 && axis.filter % axis.stride == 0;
  }
  return grid;
}

std::vector<int64_t> tile_lengths(int64_t points, int64_t most) {
  std::vector<int64_t> lengths;
  for (int64_t length = 1; length <= std::min(points, most); ++length) {
    if (length % 8 == 0 || geometry::even_size(points, length) == length) lengths.push_back(length);
  }
  return lengths;
}

Expr count_boxes(const Grid& grid, const Triple<int64_t>& tile, const Extents& extents) {
  Expr boxes = 1;
  for (int i = 0; i < 3; ++i) boxes = boxes * grid[i].tiles(extents.out[i], tile[i]);
  return boxes;
}

}  // namespace convtune::igemm
