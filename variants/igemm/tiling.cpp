#include "variants/igemm/tiling.h"

#include <algorithm>
#include <limits>

namespace convtune::igemm {
namespace {

Tiling uncut(const Problem& problem, int merged_axes) {
  Tiling tiling;
  tiling.flat = !problem.is_transposed() && std::ranges::all_of(problem.axes, [](const Axis& axis) {
    return axis.filter == 1 && axis.stride == 1 && axis.pad == 0 && axis.out == axis.in;
  });
  if (tiling.flat) {
    tiling.views[2].points = problem.out_pixels();
  } else {
    tiling.views = view_layer(problem, merged_axes);
  }
  return tiling;
}

int64_t even_length(int64_t points, int64_t most) { return ceil_div(points, ceil_div(points, most)); }

// In products of one point. Rows cost extra in nchw, where each is a separate piece of memory.
double tiling_cost(const Problem& problem, const Tiling& tiling, int64_t capacity) {
  const double taps = tiling.product(&AxisView::window);
  const PatchAxis& row = tiling.patch[2];
  double cost = capacity * (taps + 1) + 1.5 * tiling.patch_inputs();
  if (problem.input().layout == Layout::nchw) cost += 24.0 * tiling.patch_inputs() / row.inputs;
  if (problem.output().layout == Layout::nchw)
    cost += 16.0 * tiling.points() / row.tile + 1.0 * capacity / widest_dividing(row.tile, 8);
  return cost * tiling.boxes;
}

Tiling cheapest_tiling(const Problem& problem, int merged_axes, int64_t capacity) {
  Tiling tiling = uncut(problem, merged_axes), best;
  const auto& [depth, height, width] = tiling.views;
  double least_cost = std::numeric_limits<double>::infinity();
  for (const int64_t w : tile_lengths(width.points, capacity)) {
    for (const int64_t h : tile_lengths(height.points, capacity / w)) {
      const int64_t d = even_length(depth.points, capacity / (w * h));
      tiling.items = even_length(problem.n, capacity / (w * h * d));
      tiling.patch = {PatchAxis(depth, d), PatchAxis(height, h), PatchAxis(width, w)};
      tiling.boxes = ceil_div(problem.n, tiling.items) * ceil_div(depth.points, d) *
                     ceil_div(height.points, h) * ceil_div(width.points, w);
      if (const double cost = tiling_cost(problem, tiling, capacity); cost < least_cost) {
        least_cost = cost;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace

PatchAxis::PatchAxis(const AxisView& view, int64_t tile_points) : tile(tile_points) {
  const int64_t span = (view.window - 1) * view.spacing + 1;
  segments = std::min(view.step, span);
  segment_length = tile + (span - 1) / view.step;
  inputs = (tile - 1) * segments + span;
  if (view.window * tile < inputs) {
    segment_per_tap = true;
    segments = view.window;
    segment_length = tile;
    inputs = view.window * tile;
  }
}

double Tiling::merged_tap_share(const Problem& problem) const {
  double share = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const AxisView& view = views[axis];
    if (view.merged_phases > 1) share *= 1.0 * problem.axes[axis].filter / (view.window * view.merged_phases);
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
  const AxisView& row = views[2];
  for (const int64_t taps : {product(&AxisView::window), views[1].window * row.window, row.window}) {
    if (taps <= most) return taps;
  }
  for (int64_t taps = most; taps > 1; --taps) {
    if (row.window % taps == 0 && (patch[2].segment_per_tap || taps * row.spacing % row.step == 0))
      return taps;
  }
  return 1;
}

void Tiling::describe(Derived& derived, int64_t channel_bytes) const {
  describe_views(derived, views, triple_of(patch, &PatchAxis::tile));
  add_triple(derived, "segment_per_tap", triple_of(patch, &PatchAxis::segment_per_tap));
  add_triple(derived, "segments", triple_of(patch, &PatchAxis::segments));
  add_triple(derived, "segment_length", triple_of(patch, &PatchAxis::segment_length));
  add_triple(derived, "inputs", triple_of(patch, &PatchAxis::inputs));
  const auto bytes = pitches(channel_bytes);
  add_triple(derived, "pitch", {bytes[1], bytes[2], bytes[3]});
  derived.insert({{"item_pitch", bytes[0]}, {"tile_items", items}, {"flat", flat}});
}

const Tiling& choose_tiling(const Problem& problem, int merged_axes, int64_t capacity) {
  // Thousands of configs share each answer.
  thread_local Problem last_problem;
  thread_local std::map<std::pair<int, int64_t>, Tiling> known;
  if (problem != last_problem) {
    known.clear();
    last_problem = problem;
  }
  const auto [entry, is_new] = known.try_emplace({merged_axes, capacity});
  if (is_new) entry->second = cheapest_tiling(problem, merged_axes, capacity);
  return entry->second;
}

}  // namespace convtune::igemm
