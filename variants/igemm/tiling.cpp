#include "variants/igemm/tiling.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "variants/common/sized_window.h"
#include "variants/common/terms.h"

namespace convtune::igemm {
namespace {

Tiling uncut(const Target& target, int merged_axes) {
  const Problem& problem = target.problem;
  Tiling tiling{};
  tiling.flat = !problem.is_transposed() && std::ranges::all_of(problem.axes, is_pointwise) &&
                target.is_contiguous(Like::input, Dim::d, Dim::w) &&
                target.is_contiguous(Like::output, Dim::d, Dim::w);
  tiling.grid = grid_of(problem, merged_axes);
  if (tiling.flat) tiling.grid.points = {1, 1, problem.out_pixels()};
  return tiling;
}

PatchAxis patch_axis(const GridAxis& axis, int64_t tile) {
  const int64_t span = axis.span(), segments = std::min(axis.step, span),
                inputs = (tile - 1) * segments + span;
  if (axis.taps * tile < inputs) return {tile, true, axis.taps, tile, axis.taps * tile};
  return {tile, false, segments, tile + (span - 1) / axis.step, inputs};
}

// In products of one point. Rows cost extra in nchw, where each is a separate piece of memory.
double tiling_cost(const Problem& problem, const Tiling& tiling, int64_t capacity) {
  const double taps = tiling.grid.product(&GridAxis::taps);
  const PatchAxis& row = tiling.patch.w;
  double cost = capacity * (taps + 1) + 1.5 * tiling.patch_inputs();
  if (problem.input().layout == Layout::nchw) cost += 24.0 * tiling.patch_inputs() / row.inputs;
  if (problem.output().layout == Layout::nchw)
    cost += 16.0 * tiling.points() / row.tile + 1.0 * capacity / widest_dividing(row.tile, 8);
  return cost * tiling.boxes;
}

Tiling cheapest_tiling(const Target& target, int merged_axes, int64_t capacity) {
  const Problem& problem = target.problem;
  Tiling tiling = uncut(target, merged_axes), best{};
  const Grid& axes = tiling.grid.axes;
  const Triple<int64_t>& points = tiling.grid.points;
  double least_cost = std::numeric_limits<double>::infinity();
  for (const int64_t w : tile_lengths(points.w, capacity)) {
    for (const int64_t h : tile_lengths(points.h, capacity / w)) {
      const int64_t d = geometry::even_size(points.d, capacity / (w * h));
      tiling.items = geometry::even_size(problem.n, capacity / (w * h * d));
      tiling.patch = {patch_axis(axes.d, d), patch_axis(axes.h, h), patch_axis(axes.w, w)};
      tiling.boxes = ceil_div(problem.n, tiling.items) * ceil_div(points.d, d) * ceil_div(points.h, h) *
                     ceil_div(points.w, w);
      if (const double cost = tiling_cost(problem, tiling, capacity); cost < least_cost) {
        least_cost = cost;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace

double Tiling::merged_tap_share(const Problem& problem) const {
  double share = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const GridAxis& along = grid.axes[axis];
    if (along.merged_phases() > 1)
      share *= 1.0 * problem.axes[axis].filter / (along.taps * along.merged_phases());
  }
  return share;
}

std::array<int64_t, 4> Tiling::pitches(int64_t channel_bytes) const {
  constexpr int64_t all_banks = 128;
  std::array<int64_t, 4> bytes{0, 0, 0, channel_bytes + 16};
  int64_t unpadded = bytes[3];  // the pitch if the points were dense
  for (int axis = 2; axis >= 0; --axis) {
    unpadded *= patch[axis].tile;
    bytes[axis] = bytes[axis + 1] * patch[axis].segments * patch[axis].segment_length;
    bytes[axis] += (unpadded % all_banks + all_banks - bytes[axis] % all_banks) % all_banks;
  }
  return bytes;
}

int64_t Tiling::taps_in_slab(int64_t most) const {
  const GridAxis& row = grid.axes.w;
  for (const int64_t taps : {grid.product(&GridAxis::taps), grid.axes.h.taps * row.taps, row.taps}) {
    if (taps <= most) return taps;
  }
  for (int64_t taps = most; taps > 1; --taps) {
    if (row.taps % taps == 0 && (patch.w.segment_per_tap || taps * row.spacing % row.step == 0)) return taps;
  }
  return 1;
}

const Tiling& choose_tiling(const Target& target, int merged_axes, int64_t capacity) {
  // Thousands of configs share each answer.
  thread_local Problem last_problem;
  thread_local std::map<std::tuple<Sizing, int, int64_t>, Tiling> known;
  if (target.problem != last_problem) {
    known.clear();
    last_problem = target.problem;
  }
  const auto [entry, is_new] = known.try_emplace({target.sizing, merged_axes, capacity});
  if (is_new) entry->second = cheapest_tiling(target, merged_axes, capacity);
  return entry->second;
}

}  // namespace convtune::igemm
