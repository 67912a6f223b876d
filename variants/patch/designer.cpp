#include "variants/patch/designer.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "variants/common/terms.h"
#include "variants/patch/traffic.h"

namespace convtune::patch {
namespace {

template <class... Rest>
int64_t gcd_of(int64_t first, Rest... rest) {
  ((first = std::gcd(first, int64_t{rest})), ...);
  return first;
}

SizedWindow window_of(const Axis& axis, bool transposed, bool may_shift) {
  SizedWindow window(axis, transposed);
  if (transposed) window.origin = axis.pad - (axis.span() - 1);
  if (window.phases == 1) return window;
  const SizedWindow plain = window.for_all_phases(0);
  const SizedWindow shifted =
      window.for_all_phases(axis.pad - floor_div(axis.pad, axis.stride) * axis.stride);
  return may_shift && shifted.taps < plain.taps ? shifted : plain;
}

bool set_windows(Design& design) {
  const Problem& p = design.problem();
  const int shift = design.params.shift;
  auto& [depth, height, width] = design.windows;
  depth = window_of(p.d(), p.is_transposed(), shift != no_axes);
  height = window_of(p.h(), p.is_transposed(), shift != no_axes);
  width = window_of(p.w(), p.is_transposed(), shift == all_axes);
  if (shift == slow_axes && depth.shift == 0 && height.shift == 0) return false;
  if (shift == all_axes && width.shift == 0) return false;

  design.joined_rows = is_pointwise(p.h()) && is_pointwise(p.w()) &&
                       design.target.is_contiguous(Like::input, Dim::h, Dim::w) &&
                       design.target.is_contiguous(Like::output, Dim::h, Dim::w);
  if (design.joined_rows) {
    width.in = width.out = height.in * width.in;
    height.in = height.out = 1;
  }
  if (p.rank < 3) depth.in = depth.out = p.n;
  return true;
}

bool set_columns(Design& design) {
  const Problem& p = design.problem();
  const int64_t width = design.params.columns, warps = design.params.column_warps;
  Columns& c = design.columns;
  c.phases = design.windows.d.phases * design.windows.h.phases * design.row().phases;
  c.phase_products = p.output().layout == Layout::nchw && c.phases > 1 && design.products() % c.phases == 0;
  c.bundle_groups = std::clamp<int64_t>(width / (p.k_per_group() * c.phases), 1, p.groups);
  while (p.groups % c.bundle_groups != 0) --c.bundle_groups;
  c.bundle_inputs = c.bundle_groups * p.c_per_group();
  c.bundle_outputs = c.bundle_groups * p.k_per_group();

  // Padding to a power of two can pay, by widening the stores.
  const int64_t needed = c.bundle_outputs * c.phases;
  c.slices_per_bundle = ceil_div(needed, width);
  const bool widens_stores = (width & (width - 1)) == 0 && 4 * needed >= 3 * width * c.slices_per_bundle;
  if (needed <= (width - 8) * c.slices_per_bundle && !widens_stores) return false;

  const int64_t slices = c.slices_per_bundle * (p.groups / c.bundle_groups);
  const bool whole_bundles = warps % c.slices_per_bundle == 0;
  if (slices % warps != 0 || (!whole_bundles && c.slices_per_bundle % warps != 0)) return false;
  c.bundles_per_block = ceil_div(warps, c.slices_per_bundle);
  c.blocks = slices / warps;

  const bool whole_channels =
      p.output().layout == Layout::nchw ? warps * width % c.phases == 0 : c.phases == 1;
  c.box_channels = whole_bundles    ? c.bundles_per_block * c.bundle_outputs
                   : whole_channels ? warps * width / c.phases
                                    : 0;
  return c.box_channels != 0 || design.params.staged == unstaged;
}

int64_t count_tiles(const Design& design, const Box& tile) {
  int64_t count = design.problem().rank < 3 ? 1 : design.problem().n;
  for (int axis = 0; axis < 3; ++axis) count *= ceil_div(design.windows[axis].points(), tile[axis]);
  return count;
}

// In clocks, for comparing shapes.
double tiling_cost(const Design& design) {
  const Problem& p = design.problem();
  const Params& params = design.params;
  // A tile that starts off a multiple of 16 bytes is read in narrower pieces.
  const int64_t step_bytes =
      design.tile_alignment() * design.in_size() * (p.input().layout == Layout::nchw ? 1 : p.c);
  const Traffic read = patch_traffic(design) * (step_bytes % 16 == 0 ? 1 : 1.2);
  Traffic written = box_traffic(design);
  if (params.staged == unstaged && written.partial_sectors > 0)
    written.partial_sectors += written.sectors / 2;

  // A warp without a job waits for the others.
  const int64_t jobs = round_up(design.jobs_per_tile(), params.pixel_warps) * params.column_warps;
  const int64_t taps = design.windows.d.taps * design.windows.h.taps * design.row().taps;
  const double steps = static_cast<double>(taps * design.columns.bundle_inputs * design.in_size()) / 32;
  const double work = static_cast<double>(jobs * params.strip * design.products()) * (2 + steps);
  return static_cast<double>(design.tiles) *
         (traffic_clocks(read, written) + work + design.tile.d * design.tile.h);
}

// Shapes the strips of a tile into the cheapest box.
bool set_tile(Design& design) {
  const Params& params = design.params;
  const int64_t capacity = strips_per_job * params.pixel_warps * params.jobs;
  const int64_t planes = design.windows.d.points(), rows = design.windows.h.points();
  const int64_t strips = ceil_div(design.row().points(), params.strip);
  if (params.strip > design.row().points()) return false;

  Design trial = design;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](int64_t most_planes, int64_t width) {
    if (width > strips || most_planes * width > capacity) return;
    const int64_t height = geometry::even_size(rows, capacity / (most_planes * width));
    trial.tile = {geometry::even_size(planes, capacity / (height * width)), height, width * params.strip};
    trial.tiles = count_tiles(trial, trial.tile);
    if (const double cost = tiling_cost(trial); cost < least) {
      least = cost;
      design.tile = trial.tile;
      design.tiles = trial.tiles;
    }
  };
  const int64_t deepest = design.windows.d.taps > 1 ? 8 : 1;
  for (int64_t most_planes = 1; most_planes <= deepest; most_planes *= 2) {
    for (int64_t width = capacity; width >= 1; width /= 2) {
      consider(most_planes, width);
      consider(most_planes, geometry::even_size(strips, width));
    }
    if (capacity % 3 == 0) {
      for (int64_t width = 2; width < capacity; width *= 2) consider(most_planes, width);
    }
  }
  return ceil_div(design.jobs_per_tile(), params.pixel_warps) == params.jobs &&
         2 * design.jobs_per_tile() > params.pixel_warps;
}

// What the output's runs of adjacent elements start and end on multiples of.
int64_t output_alignment(const Design& design, bool all_channels) {
  const Problem& p = design.problem();
  const int64_t widest = design.target.vector_width(Like::output, 16 / design.out_size());
  const int64_t pixels = std::gcd(design.out_row_factor(), design.row().shift);
  if (p.output().layout == Layout::nchw) return std::gcd(widest, pixels);
  return std::gcd(widest, all_channels ? pixels * p.k : design.columns.bundle_outputs);
}

void set_lane_stores(Design& design) {
  const Problem& p = design.problem();
  const bool planar = p.output().layout == Layout::nchw,
             all_channels = design.columns.bundle_outputs == p.k && design.joins_pixels();
  // Columns that are adjacent in memory. If they fill a point, the next point's follow.
  const bool fills_point = planar || all_channels;
  const int64_t adjacent =
      (fills_point ? design.row().phases : 1) * (planar ? 1 : design.columns.bundle_outputs);
  // An aligned stage needs less padding for stores of 8 bytes. Runs of four phases let products skip taps.
  const int64_t staged_width = design.row().phases % 4 == 0 ? 4 : 8 / design.out_size();
  const int64_t widest = design.params.staged == aligned_stage && p.residuals() == 0
                             ? staged_width
                             : output_alignment(design, all_channels);
  Stores& stores = design.stores;
  stores.columns = gcd_of(widest, adjacent, 2 * design.products());
  stores.points =
      fills_point && stores.columns == adjacent ? gcd_of(widest / adjacent, design.params.strip) : 1;
}

void set_aligned_stage(Design& design) {
  const Problem& p = design.problem();
  const Box box = design.box();
  const int64_t size = design.out_size(), channels = design.columns.box_channels;
  const bool all_channels = channels == p.k && design.joins_pixels();
  const int64_t alignment = output_alignment(design, all_channels);
  Stores& stores = design.stores;

  if (p.output().layout == Layout::nchw) {
    const bool whole_rows = design.joins_runs() && box.w == design.row().out && design.row().shift == 0 &&
                            design.windows.h.shift == 0;
    stores.flush_width = whole_rows ? gcd_of(design.target.vector_width(Like::output, 16 / size),
                                             box.h * box.w, design.windows.h.out * box.w)
                                    : std::gcd(alignment, box.w);
    const int64_t channel_bytes = (ceil_div(box.volume() * size, 16) | 1) * 16;
    stores.stage_padding = channel_bytes / size - box.volume();
    stores.stage_bytes = channels * channel_bytes;
    return;
  }
  // The four lanes of a strip write side by side, and the next strip should start in the banks after theirs.
  const int64_t strip_bytes = design.params.strip * design.row().phases * channels * size;
  const int64_t quad_bytes = std::max<int64_t>(4 * stores.columns * size, 16);
  const int64_t gap = (round_up(strip_bytes, 2 * quad_bytes) + quad_bytes - strip_bytes) % (2 * quad_bytes);
  const int64_t padding = strip_bytes % 16 == 0 && 2 * gap <= strip_bytes ? gap : 0;
  stores.flush_width = std::gcd(alignment, all_channels ? box.w * channels : channels);
  stores.stage_padding = padding / size;
  stores.stage_bytes = box.d * box.h * design.strips_per_row() * (strip_bytes + padding);
}

// Only for runs that an aligned stage would move in narrow pieces.
bool set_ragged_stage(Design& design) {
  const Problem& p = design.problem();
  const bool planar = p.output().layout == Layout::nchw;
  const int64_t size = design.out_size(), channels = design.columns.box_channels;
  if (!planar && (channels != p.k || !design.joins_pixels())) return false;
  // It tells an element's alignment by its offset.
  const Tensor& output = p.output();
  if ((design.fixed() ? output.view.alignment : output.vector_width() * size) < widest_vector_bytes)
    return false;
  set_aligned_stage(design);
  if (design.stores.flush_width * size > 4) return false;

  const Box box = design.box();
  const int64_t row_bytes = box.w * (planar ? 1 : channels) * size + 16;
  design.stores.stage_padding = 0;
  design.stores.stage_bytes = (planar ? channels : 1) * (box.d * (box.h * row_bytes + 16) + 16) + row_bytes;
  return true;
}

}  // namespace

std::optional<Design> design_for(const Target& target, const Params& params) {
  Design design{target, params};
  if (!set_windows(design) || !set_columns(design) || !set_tile(design)) return std::nullopt;
  set_lane_stores(design);
  if (params.staged == aligned_stage) set_aligned_stage(design);
  if (params.staged == ragged_stage && !set_ragged_stage(design)) return std::nullopt;
  return design;
}

int64_t continuing_pitch(int64_t least, int64_t step, int64_t run_bytes) {
  for (int64_t pitch = least; pitch < least + 128; pitch += 16) {
    if ((pitch * step - run_bytes) % 128 == 0) return pitch;
  }
  return least;
}

}  // namespace convtune::patch
