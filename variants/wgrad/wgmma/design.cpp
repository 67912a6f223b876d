#include "variants/wgrad/wgmma/design.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/sized_window.h"
#include "variants/common/terms.h"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad::hopper {
namespace {

using geometry::even_size;

constexpr int64_t longest_box = BoxedTensor::longest_box, swizzle_period = 1024;
// Of the steps that a block takes to the root of all points. At 20, an H200 has a sum in a hundred wrong.
constexpr int64_t most_stages = 8, most_unrolled_products = 96, spare_registers = 24, fewest_registers = 40,
                  hiding_cycles = 384;

// The widest swizzle that brings little more than `bytes` of a pixel. Beyond its end a copy reads nothing, so
// there fewer rows beat narrow ones that straddle the lines of the cache.
int64_t row_bytes_for(int64_t bytes, bool is_whole_pixel) {
  if (bytes <= 64) return bytes <= 32 ? 32 : 64;
  const bool wastes_little = (bytes <= 128 && bytes != 96) || 7 * round_up(bytes, 128) <= 8 * bytes;
  return wastes_little || (is_whole_pixel && bytes % 64 != 0) ? 128 : 64;
}

Slabs slabs_of(int64_t row_bytes, int64_t count, int64_t landing_bytes, int64_t spare_bytes = 0) {
  return {row_bytes, count, round_up(landing_bytes + spare_bytes, swizzle_period), landing_bytes};
}

// Such that `stride` taps from it on read each input once.
std::optional<int64_t> first_bias_tap(const Axis& axis) {
  const int64_t tap =
      ceil_div(std::max<int64_t>(axis.in + axis.pad - axis.out * axis.stride, 0), axis.dilation);
  if (tap * axis.dilation > axis.pad || tap + axis.stride > axis.filter) return {};
  return axis.stride == 1 || axis.dilation == 1 ? std::optional(tap) : std::nullopt;
}

// The most words in one bank when a warp loads the first elements of some rows of an nchw patch.
int64_t planar_conflicts(const Tiling& t, int64_t first_row, int64_t word_points) {
  std::array<int64_t, 32> words{};
  for (int lane = 0; lane < 32; ++lane) {
    int64_t row = std::min(first_row + lane / 4, t.channels * t.taps() / t.strip - 1);
    int64_t offset = lane % 4 * word_points * t.axes.w.point_bytes;
    for (int a = 2; a >= 0; --a) {
      const int64_t taps = t.axes[a].taps / (a == 1 ? t.strip : 1);
      offset += row % taps * t.axes[a].tap_bytes;
      row /= taps;
    }
    words[lane] = (offset + row * t.channel_bytes) / 4;
  }
  std::ranges::sort(words);
  std::array<int64_t, 32> in_bank{};
  for (int i = 0; i < 32; ++i) in_bank[words[i] % 32] += i == 0 || words[i] != words[i - 1] ? 1 : 0;
  return std::ranges::max(in_bank);
}

class Search {
 public:
  Search(const Target& target, const Params& params) : target_(target), p_(target.problem), params_(params) {}

  std::optional<Design> run() {
    if (!cut_panel() || !share_registers()) return {};
    fuse_bias();
    for (const int64_t width : widths()) {
      for (const int height : heights()) {
        if (width * height > params_.points) continue;
        const int64_t rest = params_.points / (width * height), depth = even_size(out_.d, rest);
        const int64_t items = even_size(items_, rest / depth);
        consider(items, {depth, height, width});
        // Lines of whole steps, which a strip needs.
        if (items > 1 && items % 2 != 0) consider(items - 1, {depth, height, width});
        if (depth > 1 && depth % 2 != 0) consider(items, {depth - 1, height, width});
      }
    }
    if (best_ && is_planar_) spread_over_banks();
    // A smaller value of `points` gives the same.
    if (best_ && params_.points > 64 && 2 * best_->tiling.points() <= params_.points) return {};
    return best_;
  }

 private:
  // With more columns, the loads from the patch hide under the products anyway.
  bool suits_strips(int64_t filter_rows) const {
    return filter_rows > 1 && p_.h().stride == 1 && p_.h().dilation == 1 && p_.bias_from != BiasFrom::input &&
           params_.columns <= 128;
  }

  bool cut_panel() {
    const auto box = tap_box(p_, params_.taps);
    if (!box || (params_.strips != 0 && !suits_strips(box->h))) return false;
    Tiling& t = shape_.tiling;
    t.strip = params_.strips != 0 ? box->h : 1;
    const int64_t held_taps = params_.taps / t.strip;
    const int64_t most = params_.held_rows() / held_taps, unit = is_planar_ && most < 8 ? 1 : 8;
    if (most < unit) return false;
    t.channels = round_up(even_size(p_.c_per_group(), std::min(most, longest_box) / unit * unit), unit);
    if (is_planar_) t.channels = std::min(t.channels, p_.c_per_group());
    if (ceil_div(t.channels * held_taps, 64) + (params_.products > 2 ? 1 : 0) < params_.held_rows() / 64)
      return false;
    for (int a = 0; a < 3; ++a) t.axes[a].taps = (*box)[a];
    t.is_flat = is_pointwise(p_);
    if (t.is_flat) {
      out_ = {1, 1, p_.out_pixels() * (is_planar_ ? 1 : p_.n)};
      items_ = is_planar_ ? p_.n : 1;
    }
    shape_.tap_boxes = p_.taps() / params_.taps;
    shape_.panels = p_.groups * shape_.tap_boxes * ceil_div(p_.c_per_group(), t.channels) *
                    ceil_div(p_.k_per_group(), params_.columns);
    return count_parts();
  }

  // With `joins`, the fewest that fill some waves well and keep the sums accurate.
  bool count_parts() {
    const int64_t clusters = resident_blocks(target_.device, params_.cluster) / params_.cluster;
    while (most_points(p_, fewest_parts_ * params_.cluster) < p_.n * p_.out_pixels()) ++fewest_parts_;
    if (params_.cluster > 2 && shape_.panels > 2 * clusters) return false;
    if (params_.joins == 0) return (shape_.parts = fewest_parts_) == 1;
    fewest_parts_ = std::max<int64_t>(fewest_parts_, 2);
    for (int64_t waves = ceil_div(fewest_parts_ * shape_.panels, clusters);; ++waves) {
      shape_.parts = waves * clusters / shape_.panels;
      if (4 * shape_.parts * shape_.panels >= 3 * waves * clusters) return true;
    }
  }

  bool share_registers() {
    Tiling& t = shape_.tiling;
    const int64_t sums = params_.products * t.strip * params_.columns / 2,
                  warpgroups = params_.warpgroups + 1;
    const int64_t at_launch = std::min<int64_t>(512 / warpgroups / 8 * 8, 248), all = at_launch * warpgroups;
    const int64_t most = std::min<int64_t>((all - fewest_registers) / params_.warpgroups / 8 * 8, 248);
    const int64_t beside_fragments =
        sums + spare_registers +
        int64_t{params_.products} * ((is_planar_ ? 6 : 1) + (p_.bias_from == BiasFrom::input ? 2 : 0));
    const int64_t for_a_load = int64_t{8} * params_.products;
    // A product of a warpgroup takes as many cycles as a thread has sums in it.
    t.batch = std::min({ceil_div(hiding_cycles, sums * params_.warpgroups),
                        ceil_div(int64_t{4}, params_.products), (most - beside_fragments) / for_a_load});
    if (beside_fragments + t.batch * for_a_load + 16 > at_launch && most > at_launch) {
      t.multiplier_registers = most;
      t.loader_registers = all - most * params_.warpgroups;
    }
    // The assembler holds each product against the registers at launch.
    return t.batch > 0 && params_.columns / 2 + 32 <= at_launch;
  }

  void fuse_bias() {
    Tiling& t = shape_.tiling;
    t.bias_channels = t.bias_terms = 1;
    if (p_.bias_from == BiasFrom::gradient) {
      const int64_t sharers = shape_.tap_boxes * ceil_div(p_.c_per_group(), t.channels);
      t.bias_channels = round_up(ceil_div(params_.columns, sharers), 8);
      t.bias_terms = std::clamp<int64_t>(bias_threads / (t.bias_channels / (is_planar_ ? 1 : 8)), 1, 32);
      if (!is_planar_ && t.bias_terms > 8) t.bias_terms -= t.bias_terms % 8;
    } else if (p_.bias_from == BiasFrom::input) {
      for (int a = 0; a < 3; ++a) {
        const auto tap = first_bias_tap(p_.axes[a]);
        if (!tap) return;
        t.axes[a].first_bias_tap = *tap;
      }
      t.bias_channels = t.channels;
      t.bias_terms = params_.taps;
    }
    t.bias_from = static_cast<int64_t>(p_.bias_from);
  }

  // A strip cannot tell the lines beyond the output apart, so it has none.
  std::vector<int> heights() const {
    if (params_.strips == 0) return geometry::even_sizes(out_.h, {1, 2, 3, 4, 6, 8, 12, 16, 32});
    std::vector<int> heights;
    for (int height = 2; height <= 16; ++height) {
      if (out_.h % height == 0) heights.push_back(height);
    }
    return heights;
  }

  std::vector<int> widths() const {
    if (is_planar_) return geometry::even_sizes(out_.w, {16, 32, 64, 128, 256}, step_points_);
    std::vector<int> widths = geometry::even_sizes(out_.w, {8, 16, 32, 64, 128, 256}, 8);
    for (const int width : geometry::even_sizes(out_.w, {8, 16, 32, 64})) {
      if (width % 8 != 0) widths.push_back(width);
    }
    return widths;
  }

  // Depth and height follow a row of the patch. Returns the bytes of them all, or 0 if no copy can bring
  // them.
  int64_t stack_rows(Tiling& t, int64_t bytes) const {
    for (const int a : {is_planar_ ? 1 : 0, is_planar_ ? 0 : 1}) {
      const Axis& axis = p_.axes[a];
      TileAxis& own = t.axes[a];
      const int64_t points = (own.tile - 1) * axis.stride, taps = (own.taps - 1) * axis.dilation;
      own.step = std::gcd(points > 0 ? axis.stride : 0, taps > 0 ? axis.dilation : 0);
      if (own.step == 0 || own.step > BoxedTensor::longest_step) own.step = 1;
      own.box = (points + taps) / own.step + 1;
      if (own.box * own.step > longest_box) return 0;
      own.point_bytes = points > 0 ? axis.stride / own.step * bytes : 0;
      own.tap_bytes = taps > 0 ? axis.dilation / own.step * bytes : 0;
      bytes *= own.box;
    }
    return bytes;
  }

  bool lay_out_pixels(Design& design) const {
    Tiling& t = design.tiling;
    const Axis& axis = p_.w();
    TileAxis& w = t.axes.w;
    const int64_t row_bytes = row_bytes_for(t.channels * element_bytes_, t.channels >= p_.c);
    t.planes = std::min(w.taps, axis.stride / std::gcd(axis.stride, axis.dilation));
    const int64_t tap_pixels = t.planes * axis.dilation / axis.stride;
    w.step = axis.stride;
    w.box = w.tile + (w.taps - 1) / t.planes * tap_pixels;
    if (w.box * w.step > longest_box) return false;
    t.item_bytes = row_bytes;
    w.point_bytes = t.items * row_bytes;
    w.tap_bytes = w.taps > t.planes ? tap_pixels * w.point_bytes : 0;
    t.patch = slabs_of(row_bytes, t.planes * ceil_div(t.channels * element_bytes_, row_bytes),
                       stack_rows(t, w.box * w.point_bytes));
    const int64_t column_bytes = params_.columns * element_bytes_,
                  gradient_row = row_bytes_for(column_bytes, params_.columns >= p_.k);
    t.gradient = slabs_of(gradient_row, ceil_div(column_bytes, gradient_row), t.points() * gradient_row,
                          (t.steps * step_points_ - t.points()) * gradient_row);
    // Eight points are in different banks unless they go on into a row that does not continue the swizzle.
    const int64_t run = t.items * w.tile,
                  pitch = (t.axes.d.tile > 1 ? t.axes.d : t.axes.h).point_bytes / row_bytes;
    const bool continues = run % 8 == 0 || run == t.points() || (pitch - run) % 8 == 0;
    design.conflicts = continues ? 1 : 1 + std::min(1.0, 7.0 / static_cast<double>(run));
    return t.patch.landing_bytes > 0;
  }

  bool lay_out_planar(Tiling& t, int64_t spare_cells) const {
    const Axis& axis = p_.w();
    TileAxis& w = t.axes.w;
    const int64_t cell = 16 / element_bytes_,
                  shift = w.taps == axis.filter ? -axis.pad & (cell - 1) : cell - 1;
    const int64_t steps = w.tile / step_points_;
    for (t.planes = 1;; ++t.planes) {
      if (t.planes > steps) return false;
      const int64_t reach = (w.tile / t.planes - 1) * axis.stride + (w.taps - 1) * axis.dilation + 1;
      w.box = round_up(shift + reach, cell) + spare_cells * cell;
      if (steps % t.planes == 0 && w.box <= longest_box) break;
    }
    w.step = 1;
    w.point_bytes = axis.stride * element_bytes_;
    w.tap_bytes = w.taps > 1 ? axis.dilation * element_bytes_ : 0;
    t.channel_bytes = stack_rows(t, w.box * element_bytes_);
    t.item_bytes = t.channels * t.channel_bytes;
    t.patch = slabs_of(w.box * element_bytes_, t.planes, t.items * t.item_bytes);
    const int64_t row_bytes = widest_dividing(w.tile * element_bytes_, 128);
    t.gradient = slabs_of(row_bytes, w.tile * element_bytes_ / row_bytes,
                          t.points() / w.tile * params_.columns * row_bytes);
    return t.patch.landing_bytes > 0;
  }

  void consider(int64_t items, const Triple<int64_t>& tile) {
    Design design = shape_;
    Tiling& t = design.tiling;
    t.items = items;
    design.tiles = ceil_div(items_, items);
    for (int a = 0; a < 3; ++a) {
      t.axes[a].tile = tile[a];
      design.tiles *= ceil_div(out_[a], tile[a]);
    }
    t.steps = ceil_div(t.points(), step_points_);
    if (t.steps * params_.products * t.strip > most_unrolled_products) return;
    if (t.strip > 1 && t.points() / tile.h % step_points_ != 0) return;
    design.conflicts = 1;
    if (!(is_planar_ ? lay_out_planar(t, 0) : lay_out_pixels(design)) || !finish(design)) return;
    if (!best_ || design.cycles < best_->cycles) best_ = design;
  }

  // Longer rows move the channels to other banks.
  void spread_over_banks() {
    const Design plain = *std::exchange(best_, std::nullopt);
    for (int spare_cells = 0; spare_cells < 4; ++spare_cells) {
      Design design = plain;
      if (!lay_out_planar(design.tiling, spare_cells)) continue;
      design.conflicts = 0;
      for (const int64_t row : {0, 8, 16, 24})
        design.conflicts += static_cast<double>(planar_conflicts(design.tiling, row, 4 / element_bytes_)) / 4;
      if (finish(design) && (!best_ || design.cycles < best_->cycles)) best_ = design;
    }
  }

  bool finish(Design& design) const {
    Tiling& t = design.tiling;
    // As few parts as take no more turns.
    const int64_t turns = ceil_div(design.tiles, design.parts * params_.cluster);
    design.parts = ceil_div(design.tiles, turns * params_.cluster);
    if (design.parts < fewest_parts_ || design.tiles < params_.cluster) return false;
    const int64_t fixed_bytes = 32 + 16 * most_stages + 4 * t.bias_terms * t.bias_channels;
    const int64_t room = target_.device.shared_bytes_per_block - fixed_bytes;
    t.stage_bytes = t.patch.all_bytes() + t.gradient.all_bytes();
    t.stages =
        std::min({room / t.stage_bytes, most_stages, target_.sizing == Sizing::fixed ? turns : most_stages});
    t.shared_bytes = fixed_bytes + std::max(t.stages * t.stage_bytes,
                                            4 * (round_up(t.channels * t.taps(), 16) + 4) * params_.columns);
    if (t.stages < (target_.sizing == Sizing::fixed ? std::min<int64_t>(turns, 2) : 2) ||
        t.shared_bytes > room + fixed_bytes)
      return false;
    design.cycles = estimate_cycles(target_, params_, design);
    return true;
  }

  const Target& target_;
  const Problem& p_;
  const Params& params_;
  const bool is_planar_ = p_.input().layout == Layout::nchw;
  const int64_t element_bytes_ = size_of(p_.input().type), step_points_ = 32 / element_bytes_;
  Triple<int64_t> out_{p_.d().out, p_.h().out, p_.w().out};
  int64_t items_ = p_.n, fewest_parts_ = 1;
  Design shape_{};  // all that the tile does not change
  std::optional<Design> best_;
};

}  // namespace

std::optional<Design> design_of(const Target& target, const Params& params) {
  return Search(target, params).run();
}

int64_t resident_blocks(const DeviceInfo& device, int cluster) {
  // A cluster lies within one group of SMs, and larger ones leave some of each over, as on an H200.
  const int64_t sms = std::max(device.sm_count, 16);
  return cluster <= 2 ? sms : sms * (cluster == 3 ? 117 : cluster == 6 ? 102 : 120) / 132;
}

std::optional<Triple<int64_t>> tap_box(const Problem& p, int64_t taps) {
  Triple<int64_t> box{1, 1, 1};
  for (int a = 2; a >= 0; --a) {
    box[a] = std::min(taps, p.axes[a].filter);
    if (taps % box[a] != 0 || p.axes[a].filter % box[a] != 0) return {};
    taps /= box[a];
  }
  return taps == 1 ? std::optional(box) : std::nullopt;
}

bool is_pointwise(const Problem& p) { return std::ranges::all_of(p.axes, convtune::is_pointwise); }

int64_t row_factor(const Target& target, Like tensor) {
  const Problem& p = target.problem;
  if (p.input().layout == Layout::nhwc) return tensor == Like::input ? p.c : p.k;
  if (is_pointwise(p) && target.sizing == Sizing::fixed) return p.in_pixels();
  return tensor == Like::input ? target.in_row_factor() : target.out_row_factor();
}

}  // namespace convtune::wgrad::hopper
