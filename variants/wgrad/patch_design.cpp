#include "variants/wgrad/patch_design.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/plan_builder.h"

namespace convtune::wgrad {
namespace {

using geometry::even_size;

constexpr int64_t longest_strip = 8, most_stages = 6, spare_registers = 36;
constexpr int64_t longest_fold = 1024, enough_bytes_in_flight = 80 << 10;

// The taps along an axis that meet each pixel once begin with this one, if there are such.
std::optional<int64_t> first_covering_tap(const Axis& axis) {
  const int64_t first = std::min(axis.pad / axis.dilation, axis.filter - axis.stride);
  const int64_t last_pixel =
      (axis.out - 1) * axis.stride + (first + axis.stride - 1) * axis.dilation - axis.pad;
  if (axis.pad < 0 || first < 0 || (axis.stride > 1 && axis.dilation > 1) || last_pixel < axis.in - 1)
    return {};
  return first;
}

// What a side's tensor allows, whatever the tile.
struct Source {
  int64_t channels, row_factor;
  bool folds;
  std::optional<int64_t> pad;  // before a tile's rows, unless that depends on the panel
};

class Search {
 public:
  Search(const Target& target, const PatchParams& params)
      : target_(target), p_(target.problem), params_(params), bundles_(p_) {}

  std::optional<PatchDesign> run() {
    if (!share_panel()) return {};
    index_bytes_ = needs_wide_index(p_) ? 8 : 4;
    const std::vector<int> limits{8, 16, 32, 64, 128, 256, 512, 1024};
    std::vector<int> widths = geometry::even_sizes(p_.w().out, limits);
    for (const int width : geometry::even_sizes(p_.w().out, limits, cell_channels)) {
      if (std::ranges::count(widths, width) == 0) widths.push_back(width);
    }
    if (p_.w().stride > 4) widths.push_back(1);  // a row is copied with its gaps
    for (const int height : geometry::even_sizes(p_.h().out, {1, 2, 4, 6, 8, 16, 32})) {
      for (const int width : widths) {
        if (width * height > params_.points) continue;
        const int64_t rest = params_.points / (width * height), depth = even_size(p_.d().out, rest);
        consider(even_size(p_.n, rest / depth), {depth, height, width});
      }
    }
    // With half the points, another config has this tile.
    if (best_ && params_.points > fewest_points &&
        2 * best_->tiling.items * best_->tiling.gradient.span.volume() <= params_.points)
      return {};
    return best_;
  }

 private:
  int64_t threads() const { return 32 * params_.warps; }

  int64_t spare(int64_t strip) const {
    const int64_t registers = registers_per_thread(threads(), params_.blocks);
    const int64_t live_rows = std::min(strip, (box_.h - 1) * p_.h().dilation / p_.h().stride + 1);
    return registers - spare_registers - 4 * fragments_ - 3 * shape_.warp_cells -
           (2 * live_rows + 1) * params_.columns;
  }

  bool share_panel() {
    const Triple<int64_t>& filter = bundles_.filter;
    box_.w = even_size(filter.w, params_.taps);
    box_.h = even_size(filter.h, params_.taps / box_.w);
    box_.d = even_size(filter.d, params_.taps / box_.w / box_.h);
    const int64_t panel_warps = params_.bundles * params_.row_warps * params_.column_warps;
    if (box_.volume() != params_.taps || params_.warps % panel_warps != 0) return false;
    if (bundles_.groups > 1 && params_.cells * cell_channels < bundles_.channels) return false;
    const int64_t row_cells = box_.d * box_.w * params_.cells;
    const bool pairs_gradient = params_.columns % 2 == 0;
    shape_ = {.folds = bundles_.folds,
              .bundle_groups = bundles_.groups,
              .input = side_of(bundles_.channels, params_.cells),
              .gradient = side_of(bundles_.out_channels, params_.columns * params_.column_warps),
              .pairs_gradient = pairs_gradient,
              .warp_cells = round_up(ceil_div(row_cells, params_.row_warps), pairs_gradient ? 1 : 2),
              .point_warps = params_.warps / panel_warps};
    fuse_bias();
    const int64_t input_units = shape_.warp_cells / (pairs_gradient ? 1 : 2);
    const int64_t gradient_units = params_.columns / (pairs_gradient ? 2 : 1);
    fragments_ = box_.h * input_units * gradient_units;
    if (shape_.bias_parts > 0) fragments_ += p_.bias_from == BiasFrom::input ? input_units : gradient_units;
    const int64_t needed_cells = ceil_div(bundles_.out_channels, cell_channels);
    return spare(1) >= 0 && (params_.row_warps - 1) * shape_.warp_cells < row_cells &&
           3 * shape_.gradient.chunks() * shape_.gradient.cells <= 4 * needed_cells;
  }

  Side side_of(int64_t bundle_channels, int64_t cells) const {
    return {.bundle_channels = bundle_channels, .cells = cells, .pitch = params_.bundles * cells | 1};
  }

  void fuse_bias() {
    shape_.bias_parts = p_.bias_from == BiasFrom::gradient ? 1 : 0;
    if (p_.bias_from != BiasFrom::input || target_.sizing == Sizing::generic) return;
    for (int a = 0; a < 3; ++a) {
      const std::optional<int64_t> first = first_covering_tap(p_.axes[a]);
      if (!first) return;
      shape_.axes[a].first_bias_tap = *first;
    }
    shape_.bias_parts = ceil_div(p_.h().filter, box_.h) * p_.d().stride * p_.w().stride;
  }

  // Rows beyond the tensor are skipped by whole warps, so a tile with such rows is a single strip.
  int64_t strip_of(int64_t height) const {
    if (box_.h == 1) return 1;
    const int64_t strip = even_size(height, longest_strip);
    const bool fits = height == strip ||
                      (target_.sizing == Sizing::fixed && height % strip == 0 && p_.h().out % strip == 0);
    return fits ? strip : 0;
  }

  // Tiles begin `advance` pixels apart. If `may_stay_planar`, the products can read a line for each channel.
  void lay_lines(Side& side, const Source& from, int64_t rows, int64_t advance, bool may_stay_planar) const {
    const bool is_planar = p_.input().layout == Layout::nchw;
    const int64_t run = side.cells * cell_channels;
    const int64_t width = widest_dividing(std::gcd(side.bundle_channels, from.channels), vector_);
    if (!is_planar && !from.folds && width * element_bytes_ >= 4) {
      side.lines = {
          false, true, side.pixels, 1, params_.bundles * run / width, width, side.pitch * cell_channels};
      return;
    }
    side.cells_at_once = from.folds ? 8 : 4;
    while (side.cells % side.cells_at_once != 0) --side.cells_at_once;
    const int64_t channels =
        (params_.bundles - 1) * side.bundle_channels + std::min(run, side.bundle_channels);
    if (!is_planar && !from.folds && channels < from.channels) {
      const int64_t copies = ceil_div(channels + vector_ - 1, vector_);
      side.lines = {false, false, side.pixels, 1, copies, vector_, (copies | 1) * vector_};
      return;
    }
    const int64_t pixel_pitch = is_planar ? 1 : from.channels;
    const int64_t of_row = !is_planar ? 1 : from.folds ? from.channels : params_.bundles * run;
    const bool are_aligned = from.row_factor * pixel_pitch % vector_ == 0;
    const bool start_alike = are_aligned && from.pad && advance * pixel_pitch % vector_ == 0;
    const int64_t shift = start_alike ? -*from.pad * pixel_pitch & (vector_ - 1) : vector_ - 1;
    const int64_t copies = ceil_div(shift + side.span.w * pixel_pitch, vector_);
    if (is_planar && start_alike && may_stay_planar) side.cells_at_once = 0;
    side.lines = {true,
                  are_aligned,
                  rows * of_row,
                  of_row,
                  copies,
                  vector_,
                  (copies | (side.is_unpacked() ? 0 : 1)) * vector_,
                  start_alike ? shift : -1};
  }

  bool lay_out(PatchTiling& t, const Triple<int64_t>& tile) const {
    const int64_t step_points = step_bytes / element_bytes_, points = t.items * tile.volume() / t.strip;
    t.steps = ceil_div(points, step_points);
    t.gradient.pixels = t.strip * t.steps * step_points;
    t.gradient.span = tile;
    t.input.pixels = t.items;
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = p_.axes[a];
      const int64_t reach = (box_[a] - 1) * axis.dilation;
      t.axes[a] = {tile[a], box_[a], std::min(axis.stride, reach + 1), tile[a] + reach / axis.stride,
                   t.axes[a].first_bias_tap};
      if (t.axes[a].patch() > target_.device.shared_bytes_per_block / t.input.pixels) return false;
      t.input.pixels *= t.axes[a].patch();
      t.input.span[a] = (tile[a] - 1) * axis.stride + reach + 1;
    }
    // A row is unpacked up to the patch's end, which may lie beyond the last tap.
    const Axis& row = p_.w();
    t.input.span.w = (t.axes.w.length - 1) * row.stride + (bundles_.folds ? row.span() : t.axes.w.residues);
    const bool has_all_taps = box_.w == bundles_.filter.w;
    lay_lines(
        t.input,
        {p_.c, target_.in_row_factor(), bundles_.folds, has_all_taps ? std::optional(row.pad) : std::nullopt},
        t.input.pixels / t.axes.w.patch(), tile.w * row.stride, false);
    lay_lines(t.gradient, {p_.k, target_.out_row_factor(), false, 0}, t.items * tile.d * tile.h, tile.w,
              points % step_points == 0);
    int64_t position_bits = 0;
    for (const int64_t span :
         {t.items, t.input.span.d, t.input.span.h, t.input.lines.are_rows ? tile.w : t.input.span.w})
      position_bits += std::bit_width(static_cast<std::uint64_t>(span)) + 1;
    return position_bits < 32;
  }

  void consider(int64_t items, const Triple<int64_t>& tile) {
    PatchDesign design{shape_};
    PatchTiling& t = design.tiling;
    t.items = items;
    t.strip = strip_of(tile.h);
    if (t.strip == 0 || spare(t.strip) < 0 || !lay_out(t, tile)) return;
    if (t.point_warps > t.steps && params_.warps > 4) return;  // only the smallest blocks may have idle warps
    design.panels = t.input.chunks() * t.gradient.chunks() * ceil_div(bundles_.count, params_.bundles);
    int64_t tiles = ceil_div(p_.n, items);
    for (int a = 0; a < 3; ++a) {
      design.panels *= ceil_div(bundles_.filter[a], box_[a]);
      tiles *= ceil_div(p_.axes[a].out, tile[a]);
    }
    design.splits = std::clamp<int64_t>(target_.device.sm_count * params_.blocks / design.panels, 1, tiles);
    const int64_t turns = ceil_div(tiles, design.splits);
    design.splits = ceil_div(tiles, turns);
    t.image = image_of(design.splits == 1);
    if (!fit_stages(t, turns)) return;
    design.cycles = estimate_patches(target_, params_, design, turns, fragments_);
    if (!best_ || design.cycles < best_->cycles) best_ = design;
  }

  // Whole sums go straight to the output, in its order.
  Image image_of(bool are_whole) const {
    const Triple<int64_t>& filter = bundles_.filter;
    const int64_t all_channels = bundles_.channels / bundles_.groups, all_taps = filter.volume(),
                  taps = params_.taps;
    const int64_t channels = std::min<int64_t>(params_.cells * cell_channels, all_channels),
                  size = taps * channels;
    const bool has_adjacent_taps = are_whole && p_.output().layout == Layout::nchw && !bundles_.folds;
    // Every panel's taps, and channels, begin and end at multiples of these.
    const int64_t tap_unit = std::gcd(taps, box_.w < filter.w   ? filter.w
                                            : box_.h < filter.h ? filter.h * filter.w
                                                                : all_taps);
    const int64_t channel_unit = std::gcd(channels, all_channels);
    int64_t run = has_adjacent_taps ? tap_unit : channel_unit;
    if (has_adjacent_taps ? taps == all_taps : channels == all_channels) run = tap_unit * channel_unit;
    if (size == all_taps * all_channels && size % 2 == 1) run *= std::gcd(bundles_.out_channels, p_.k);
    // The lanes of a product have eight columns, or four even ones. Padding keeps those in different banks.
    const int64_t pitch = size % 4 != 0 ? size : shape_.pairs_gradient ? (size + 7) / 8 * 8 | 8 : size | 4;
    const int64_t columns = params_.bundles * shape_.gradient.cells * cell_channels;
    const int64_t biases = p_.bias_from == BiasFrom::input
                               ? params_.bundles * params_.row_warps * shape_.warp_cells * cell_channels
                               : columns;
    return {has_adjacent_taps,
            columns,
            channels,
            pitch,
            widest_dividing(run, 4),
            shape_.bias_parts > 0 ? biases : 0};
  }

  bool fit_stages(PatchTiling& t, int64_t turns) const {
    int64_t stage_bytes = 0, other_bytes = planned_tiles * tile_indices * index_bytes_;
    for (const Side& side : {t.input, t.gradient}) {
      stage_bytes += side.lines.count * side.lines.pitch * element_bytes_;
      other_bytes += 2 * side.unpacked_elements() * element_bytes_ +
                     round_up(side.lines.count * line_indices * index_bytes_, 16);
    }
    const int64_t room = shared_room(target_.device, params_.blocks);
    t.buffers = std::min({(room - other_bytes) / stage_bytes, most_stages,
                          2 + enough_bytes_in_flight / params_.blocks / stage_bytes});
    t.stages = t.buffers;
    if (turns <= t.buffers && target_.sizing == Sizing::fixed) t.buffers = turns, t.stages = turns + 1;
    t.shared_bytes = std::max(t.buffers * stage_bytes + other_bytes, 4 * t.point_warps * t.image.size());
    return t.stages >= 2 && t.shared_bytes <= room;
  }

  const Target& target_;
  const Problem& p_;
  const PatchParams& params_;
  const Bundles bundles_;
  const int64_t element_bytes_ = size_of(p_.input().type), vector_ = per_vector(p_.input().type);
  int64_t index_bytes_ = 0;
  Triple<int64_t> box_{};
  PatchTiling shape_{};    // all that the tile does not change
  int64_t fragments_ = 0;  // of a warp's sums
  std::optional<PatchDesign> best_;
};

}  // namespace

Bundles::Bundles(const Problem& p)
    : folds(p.groups == 1 && p.c < cell_channels && p.w().filter > 1 && p.w().span() <= longest_fold) {
  const int64_t filling = cell_channels / std::gcd(std::gcd(p.c_per_group(), p.k_per_group()), cell_channels);
  // Wider groups lose less to a partly filled cell than to the products between them.
  groups = p.c_per_group() < cell_channels ? std::min(filling, p.groups) : 1;
  count = ceil_div(p.groups, groups);
  channels = groups * p.c_per_group() * (folds ? p.w().filter : 1);
  out_channels = groups * p.k_per_group();
  filter = {p.d().filter, p.h().filter, folds ? 1 : p.w().filter};
}

std::optional<PatchDesign> design_patches(const Target& target, const PatchParams& params) {
  return Search(target, params).run();
}

}  // namespace convtune::wgrad
