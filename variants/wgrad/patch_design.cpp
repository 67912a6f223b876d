#include "variants/wgrad/patch_design.h"

#include <algorithm>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/terms.h"

namespace convtune::wgrad {
namespace {

using geometry::even_size;

constexpr int64_t fragment_bytes = 16, longest_strip = 8, most_stages = 4, spare_registers = 36;
constexpr double product_cycles = 1.5, launch_cycles = 3000, join_cycles = 3000, tile_cycles = 100;
constexpr double copy_instructions = 30, gather_instructions = 70, step_instructions = 30;

double real(int64_t count) { return static_cast<double>(count); }

class Search {
 public:
  Search(const Target& target, const PatchParams& params)
      : target_(target), p_(target.problem), params_(params), bundles_(p_) {}

  std::optional<PatchDesign> run() {
    if (!share_panel()) return {};
    for (const int width : geometry::even_sizes(p_.w().out, {8, 16, 32, 64, 128, 256, 512})) {
      for (const int height : geometry::even_sizes(p_.h().out, {1, 2, 4, 6, 8, 16})) {
        if (width * height > params_.points || (box_.h > 1 && height > longest_strip)) continue;
        const int64_t rest = params_.points / (width * height), depth = even_size(p_.d().out, rest);
        consider(even_size(p_.n, rest / depth), {depth, height, width});
      }
    }
    return best_;
  }

 private:
  int64_t threads() const { return 32 * params_.warps; }
  int64_t blocks_per_sm() const { return std::max(params_.blocks, 1); }
  int64_t warp_products() const { return box_.h * shape_.row_tiles * params_.columns; }
  int64_t spare(int64_t strip) const {
    const int64_t registers = std::min<int64_t>(65536 / (threads() * blocks_per_sm()) / 8 * 8, 255);
    return registers - spare_registers - 4 * warp_products() - 5 * shape_.row_tiles -
           (2 * strip + 4) * params_.columns;
  }

  Side side_of(int64_t bundle_channels, int64_t channels, int64_t cells, bool folds) const {
    const bool copies = p_.input().layout == Layout::nhwc && !folds;
    return {.bundle_channels = bundle_channels,
            .cells = cells,
            .pitch = params_.bundles * cells | 1,
            .width = copies
                         ? widest_dividing(std::gcd(bundle_channels, channels), per_vector(p_.input().type))
                         : 1};
  }

  bool share_panel() {
    const Triple<int64_t>& filter = bundles_.filter;
    box_.w = even_size(filter.w, params_.taps);
    box_.h = even_size(filter.h, params_.taps / box_.w);
    box_.d = even_size(filter.d, params_.taps / box_.w / box_.h);
    const int64_t panel_warps = params_.bundles * params_.row_warps * params_.column_warps;
    if (box_.volume() != params_.taps || params_.warps % panel_warps != 0) return false;
    const int64_t row_tiles = ceil_div(box_.d * box_.w * params_.cells, 2);
    shape_ = {.folds = bundles_.folds,
              .bundle_groups = bundles_.groups,
              .input = side_of(bundles_.channels, p_.c, params_.cells, bundles_.folds),
              .gradient = side_of(bundles_.out_channels, p_.k, params_.columns * params_.column_warps, false),
              .row_tiles = ceil_div(row_tiles, params_.row_warps),
              .point_warps = params_.warps / panel_warps};
    const auto fits_threads = [&](const Side& side) {
      return side.width == 1 || params_.bundles * side.cells * cell_channels <= side.width * threads();
    };
    const int64_t needed_cells = ceil_div(bundles_.out_channels, cell_channels);
    return spare(1) >= 0 && (params_.row_warps - 1) * shape_.row_tiles < row_tiles &&
           fits_threads(shape_.input) && fits_threads(shape_.gradient) &&
           3 * shape_.gradient.chunks() * shape_.gradient.cells <= 4 * needed_cells;
  }

  void consider(int64_t items, const Triple<int64_t>& tile) {
    PatchDesign design{shape_};
    PatchTiling& t = design.tiling;
    t.items = t.input.pixels = items;
    t.strip = box_.h > 1 ? tile.h : 1;
    t.steps = ceil_div(items * tile.volume() / t.strip, step_points);
    t.gradient.pixels = t.strip * t.steps * step_points;
    design.panels = t.input.chunks() * t.gradient.chunks() * ceil_div(bundles_.count, params_.bundles);
    int64_t tiles = ceil_div(p_.n, items);
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = p_.axes[a];
      const int64_t reach = (box_[a] - 1) * axis.dilation;
      t.axes[a] = {tile[a], box_[a], std::min(axis.stride, reach + 1), tile[a] + reach / axis.stride};
      if (t.axes[a].patch() > target_.device.shared_bytes_per_block / t.input.pixels) return;
      t.input.pixels *= t.axes[a].patch();
      design.panels *= ceil_div(bundles_.filter[a], box_[a]);
      tiles *= ceil_div(axis.out, tile[a]);
    }
    design.splits = std::clamp<int64_t>(target_.device.sm_count * params_.blocks / design.panels, 1, tiles);
    const int64_t turns = ceil_div(tiles, design.splits);
    const int64_t stage_bytes =
        cell_bytes_ * (t.input.pixels * t.input.pitch + t.gradient.pixels * t.gradient.pitch);
    const int64_t room = std::min(target_.device.shared_bytes_per_block,
                                  target_.device.shared_bytes_per_sm / blocks_per_sm() - 1024);
    t.stages = std::min({room / stage_bytes, most_stages, turns + 1});
    t.shared_bytes = std::max(t.stages * stage_bytes, threads() * params_.columns * fragment_bytes);
    if (t.stages < 2 || t.shared_bytes > room || spare(t.strip) < 0 || t.point_warps > t.steps) return;
    design.cycles = estimate(design, turns);
    if (!best_ || design.cycles < best_->cycles) best_ = design;
  }

  double estimate(const PatchDesign& design, int64_t turns) const {
    const PatchTiling& t = design.tiling;
    const int64_t sms = target_.device.sm_count, blocks = design.panels * design.splits;
    const double on_sm = real(ceil_div(blocks, sms)), together = std::min(on_sm, real(blocks_per_sm()));
    const double steps = real(round_up(t.steps, t.point_warps) * params_.warps / t.point_warps);
    const double products = steps * real(t.strip * warp_products() * (by_fma_ ? 4 * step_points : 1));
    const int64_t patch_rows = std::min(t.axes.h.patch(), t.strip * box_.h);
    const double matrices = steps * real((2 * patch_rows * t.row_tiles + t.strip * params_.columns) *
                                         (by_fma_ ? step_points : 2));
    double bytes = 0, requested = 0, loading = 0, waits = 0;
    for (const Side& side : {t.input, t.gradient}) {
      const double cells = real(side.pixels * params_.bundles * side.cells);
      const double run = real(params_.bundles * side.cells * cell_bytes_);
      bytes += cells * cell_bytes_;
      requested += cells * cell_bytes_ * (side.width > 1 ? std::max(1.0, 48 / run) : 1);
      if (side.width > 1) {
        loading += cells * copy_instructions * cell_channels / real(side.width) / 32;
      } else {
        loading += cells * gather_instructions / 32;
        waits += memory_latency_cycles *
                 real(ceil_div(side.pixels, threads()) * ceil_div(params_.bundles * side.cells, 4));
      }
    }
    // A scheduler with a single warp issues in about every other cycle.
    const double issuing = (products + matrices * (by_fma_ ? 1 : 0.5) + steps * step_instructions + loading) /
                           4 * (1 + 4 / (together * params_.warps));
    const double tile =
        overlapped({by_fma_ ? 0 : products * product_cycles + loading / 8,
                    matrices + bytes / shared_bytes_per_cycle, issuing, requested / l2_bytes_per_cycle,
                    memory_latency_cycles / real(t.stages - 1) / together}) +
        (waits + tile_cycles) / together;
    const double stores = real(warp_products() * params_.warps) * 4 * (t.point_warps > 1 ? 4 : 3);
    const double parts =
        design.splits > 1
            ? real(design.splits * p_.weight_elements()) * 8 / (l2_bytes_per_cycle * real(sms)) + join_cycles
            : 0;
    const double memory = real(compulsory_bytes(p_)) / (memory_bytes_per_cycle * real(sms));
    return launch_cycles + overlapped({on_sm * real(turns) * tile, memory}) +
           on_sm * (stores + (memory_latency_cycles + requested / l2_bytes_per_cycle) / together) + parts;
  }

  const Target& target_;
  const Problem& p_;
  const PatchParams& params_;
  const Bundles bundles_;
  const int64_t cell_bytes_ = cell_channels * size_of(p_.input().type);
  const bool by_fma_ = size_of(p_.input().type) == 4;
  Triple<int64_t> box_{};
  PatchTiling shape_{};  // all that the tile does not change
  std::optional<PatchDesign> best_;
};

}  // namespace

Bundles::Bundles(const Problem& p) : folds(p.groups == 1 && p.c < cell_channels && p.w().filter > 1) {
  const int64_t filling = cell_channels / std::gcd(std::gcd(p.c_per_group(), p.k_per_group()), cell_channels);
  // Wider groups lose less to a partly filled cell than to the products between them.
  groups = std::min(p.c_per_group(), p.k_per_group()) < cell_channels ? std::min(filling, p.groups) : 1;
  count = ceil_div(p.groups, groups);
  channels = groups * p.c_per_group() * (folds ? p.w().filter : 1);
  out_channels = groups * p.k_per_group();
  filter = {p.d().filter, p.h().filter, folds ? 1 : p.w().filter};
}

std::optional<PatchDesign> design_patches(const Target& target, const PatchParams& params) {
  return Search(target, params).run();
}

}  // namespace convtune::wgrad
