#include "variants/wgrad/fma/design.h"

#include <algorithm>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/wgrad/fma/box_layout.h"

namespace convtune::wgrad_fma {
namespace {

using geometry::even_size;

constexpr int64_t most_step_products = 1728, least_step_products = 192, longest_window = 64;
constexpr int64_t spare_registers = 30, least_sm_threads = 256, most_sm_threads = 768;

// So few channels make no vector, but their rows do.
bool is_planar(const Problem& p, int64_t channels) {
  return p.input().layout == Layout::nchw || channels == 1 || channels == 3;
}

class Search {
 public:
  Search(const Target& target, const Params& params) : target_(target), p_(target.problem), params_(params) {}

  std::optional<Design> run() {
    if (!shape_thread()) return {};
    const int64_t most_tap_threads = params_.threads / (params_.channel_threads * params_.filter_threads);
    if (most_tap_threads == 0) return {};
    search(most_tap_threads);
    // Taps that lie far apart share too little of a patch.
    const bool is_dilated = std::ranges::count(p_.axes, 1, &Axis::dilation) < 3;
    if (shape_.tiling.threads.tap.volume() > 1 &&
        (is_dilated || (!best_ && most_tap_threads == params_.threads)))
      search(1);
    if (!best_ || is_repetition(*best_) || !lay_out(*best_)) return {};
    best_->cycles = estimate_cycles(target_, params_, *best_);
    return best_;
  }

 private:
  bool is_fixed() const { return target_.sizing == Sizing::fixed; }

  // Whether fewer stages or blocks give the same kernel.
  bool is_repetition(const Design& design) const {
    const int64_t on_sm = ceil_div(design.panels * design.splits, target_.device.sm_count);
    const int fewer_blocks = params_.blocks - (params_.blocks > 4 ? 2 : 1);
    return (params_.stages > 2 && design.turns < params_.stages) ||
           (on_sm <= fewer_blocks && params_.threads * fewer_blocks >= least_sm_threads);
  }

  bool shape_thread() {
    FmaTiling& t = shape_.tiling;
    t.points = {1, params_.rows, params_.columns};
    t.taps = {1, 1, even_size(p_.w().filter, params_.taps)};
    t.taps.h = even_size(p_.h().filter, params_.taps / t.taps.w);
    if (t.taps.volume() != params_.taps) return false;
    bool can_grow = false;
    for (int a = 1; a < 3; ++a) {
      const Axis& axis = p_.axes[a];
      if ((t.points[a] - 1) * axis.stride + (t.taps[a] - 1) * axis.dilation >= longest_window) return false;
      t.spans_axis[a] = is_fixed() && t.points[a] == axis.out && t.taps[a] == axis.filter;
      can_grow |= t.points[a] == 1 && axis.out >= 4 && axis.stride <= 8;
    }
    const int64_t sums = params_.sums();
    const int64_t products = sums * t.points.volume();
    const int64_t registers = registers_per_thread(params_.threads, params_.blocks);
    const int64_t needed = sums + params_.filters * (t.points.volume() + 1) + 12 + spare_registers;
    const int64_t least_sums =
        std::min<int64_t>(p_.c_per_group(), 6) * std::min<int64_t>(p_.k_per_group(), 6);
    const bool is_small_step = products < least_step_products && can_grow && least_sums > 4;
    return sums >= least_sums && products <= most_step_products && !is_small_step && needed <= registers &&
           params_.threads * params_.blocks >= least_sm_threads &&
           params_.threads * params_.blocks <= most_sm_threads;
  }

  bool shape_panel(int64_t tap_threads) {
    FmaTiling& t = shape_.tiling;
    const int64_t channel_banks = ceil_div(p_.c_per_group(), params_.channels);
    const int64_t filter_banks = ceil_div(p_.k_per_group(), params_.filters);
    t.threads.channel = even_size(channel_banks, params_.channel_threads);
    t.threads.filter = even_size(filter_banks, params_.filter_threads);
    t.threads.group = even_size(p_.groups, std::max<int64_t>(params_.filter_threads / filter_banks, 1));
    // A lower limit gives the same panel.
    if (2 * t.threads.channel <= params_.channel_threads ||
        2 * t.threads.filter * t.threads.group <= params_.filter_threads)
      return false;
    if (t.threads.group > 1 && t.threads.channel < channel_banks) return false;
    t.panel = {.axes = {{t.threads.filter * params_.filters},
                        {t.threads.group},
                        {t.threads.channel * params_.channels}}};
    shape_.panels = ceil_div(channel_banks, t.threads.channel) * ceil_div(filter_banks, t.threads.filter) *
                    ceil_div(p_.groups, t.threads.group);
    for (int a = 2; a >= 0; --a) {
      const int64_t banks = ceil_div(p_.axes[a].filter, t.taps[a]);
      t.threads.tap[a] = even_size(banks, tap_threads);
      tap_threads /= t.threads.tap[a];
      t.panel.axes[depth_axis + a].extent = t.threads.tap[a] * t.taps[a];
      shape_.panels *= ceil_div(banks, t.threads.tap[a]);
    }
    for (BoxAxis& axis : t.panel.axes) axis.spacing = 1;
    return shape_.panels <= INT32_MAX;
  }

  // Tiles of one round of steps, of two, of four and so on, as long as any fits.
  void search(int64_t tap_threads) {
    if (!shape_panel(tap_threads)) return;
    const FmaTiling& t = shape_.tiling;
    const int64_t slices = params_.threads / t.panel_threads();
    const int64_t across = ceil_div(p_.w().out, t.points.w), down = ceil_div(p_.h().out, t.points.h);
    const int64_t all = across * down * p_.d().out * p_.n;
    for (int64_t steps = slices; steps < 2 * all || steps == slices; steps *= 2) {
      bool fits = false;
      for (int64_t limit = std::min(steps, across); limit > 0; limit /= 2) {
        const int64_t width = even_size(across, limit), height = even_size(down, steps / width);
        const int64_t rest = steps / (width * height), depth = even_size(p_.d().out, rest);
        fits |= consider(even_size(p_.n, rest / depth), {depth, height, width});
        if (down == 1 || width * t.points.w < 16) break;
      }
      if (!fits) break;
    }
    if (!best_ && slices == params_.threads) consider(1, {1, 1, 1});
  }

  // The input or the gradient under a tile. `axes` are those of the gradient as if it were read by one tap.
  Box box_of(const FmaTiling& t, bool is_input) const {
    const int64_t channels = is_input ? p_.c : p_.k, own = is_input ? params_.channels : params_.filters;
    Box box{.axes = {{t.items, 0, 1},
                     t.panel.axes[group_axis],
                     t.panel.axes[is_input ? channel_axis : outer_axis]},
            .vector_axis = is_planar(p_, channels) ? width_axis : channel_axis};
    const Axis& row = p_.w();
    const int64_t stride = is_input ? row.stride : 1, tile = t.steps.w * t.points.w;
    const int64_t row_taps = is_input ? t.panel.axes[width_axis].extent : 1;
    if (!box.is_planar()) {
      box.move_width = widest_dividing(std::gcd(channels / p_.groups, box.axes[channel_axis].extent), 4);
      box.use_width = widest_dividing(own, 4);
    } else if (p_.input().layout == Layout::nchw || channels == 1) {
      int64_t factor = is_input ? target_.in_row_factor() : target_.out_row_factor();
      if (!is_fixed() || tile < row.out) factor = std::gcd(factor, tile * stride);
      if (is_input && row_taps < row.filter) factor = std::gcd(factor, row_taps * row.dilation);
      box.move_width = row_taps == 1 && stride > 2 ? 1 : widest_dividing(factor, 4);
      box.lead = is_input ? -row.pad & (box.move_width - 1) : 0;
    } else {
      box.move_width = 1;
    }
    for (int a = 0; a < 3; ++a) {
      const int64_t points = t.steps[a] * t.points[a], taps = t.panel.axes[depth_axis + a].extent;
      const bool skips = taps == 1 && box.unit(depth_axis + a) == 1;
      box.axes[depth_axis + a] =
          !is_input || skips
              ? BoxAxis{.extent = points, .spacing = is_input ? p_.axes[a].stride : 1}
              : BoxAxis{.extent = (points - 1) * p_.axes[a].stride + (taps - 1) * p_.axes[a].dilation + 1,
                        .spacing = 1};
    }
    if (box.is_planar()) {
      BoxAxis& width = box.axes[width_axis];
      width.extent = round_up(box.lead + width.extent, box.move_width);
      const int64_t between_steps = t.steps.w > 1 ? t.points.w * stride / width.spacing : 0;
      const int64_t between_taps = is_input && t.threads.tap.w > 1 ? t.taps.w * row.dilation : 0;
      box.use_width = widest_dividing(std::gcd(between_steps, between_taps), 4);
    }
    return box;
  }

  // Whether the patches of one panel's tiles cover the input, and so can sum it.
  bool covers_input(const FmaTiling& t) const {
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = p_.axes[a];
      const int64_t spare = is_fixed() ? axis.least_far_pad() : axis.pad_after - (axis.stride - 1);
      if (t.panel.axes[depth_axis + a].extent < axis.filter || axis.span() < axis.stride || axis.pad < 0 ||
          spare < 0)
        return false;
    }
    return true;
  }

  int64_t block_biases(const FmaTiling& t) const {
    return t.threads.group * t.panel.axes[p_.bias_from == BiasFrom::input ? channel_axis : outer_axis].extent;
  }

  bool consider(int64_t items, const Triple<int64_t>& steps) {
    Design design = shape_;
    FmaTiling& t = design.tiling;
    t.items = items;
    t.steps = steps;
    t.threads.slice = even_size(t.tile_steps(), params_.threads / t.panel_threads());
    int64_t tiles = ceil_div(p_.n, items);
    for (int a = 0; a < 3; ++a) tiles *= ceil_div(p_.axes[a].out, steps[a] * t.points[a]);
    design.splits = std::clamp<int64_t>(target_.device.sm_count * params_.blocks / design.panels, 1, tiles);
    design.turns = ceil_div(tiles, design.splits);
    t.buffers = is_fixed() ? std::min<int64_t>(params_.stages, design.turns) : params_.stages;
    t.input = box_of(t, true);
    t.gradient = box_of(t, false);
    double bytes = 0;
    for (const Box* box : {&t.input, &t.gradient}) {
      double elements = 1;
      for (const BoxAxis& axis : box->axes) elements *= static_cast<double>(axis.extent);
      bytes += elements * 4 * static_cast<double>(t.buffers);
    }
    if (bytes * 1.06 > static_cast<double>(room_)) return false;
    if (2 * t.block_threads() <= params_.threads && params_.threads > 64) return true;

    if (p_.bias_from == BiasFrom::gradient) t.bias_parts = t.threads.slice;
    if (p_.bias_from == BiasFrom::input && covers_input(t))
      t.bias_parts = t.block_threads() / block_biases(t);
    const bool is_kcrs = design.splits == 1 && p_.output().layout == Layout::nchw;
    t.panel.vector_axis = is_kcrs ? width_axis : channel_axis;
    t.panel.use_width = t.panel.move_width = is_kcrs ? 1 : std::gcd(t.input.channel_run(), p_.c_per_group());
    const bool stores_sectors = !is_kcrs && t.threads.channel * t.panel.use_width >= 8;
    t.slice_pitch = t.threads.slice == 1 && stores_sectors ? 0 : t.panel.volume();
    design.input_load_cycles = static_cast<double>(t.input.use_width) * 0.75;
    design.gradient_load_cycles = static_cast<double>(t.gradient.use_width) * 0.75;
    design.cycles = estimate_cycles(target_, params_, design);
    if (!best_ || design.cycles < best_->cycles) best_ = design;
    return true;
  }

  // Padding gives way where it would not fit.
  bool lay_out(Design& design) const {
    std::array<Role, 32> roles{};
    const FmaTiling& t = design.tiling;
    for (int lane = 0; lane < 32; ++lane)
      roles[lane] = t.role_of(lane % (t.panel_threads() * t.threads.slice));
    for (const bool pads : {true, false}) {
      Design across = design, down = design;
      down.tiling.goes_down = 1;
      const auto cycles = [](const Design& of) { return 2 * of.input_load_cycles + of.gradient_load_cycles; };
      const bool has_choice = t.steps.h > 1 && t.steps.w > 1 && roles.back().slice > 0;
      lay_out_operands(across, roles, pads);
      if (has_choice) lay_out_operands(down, roles, pads);
      Design& better = has_choice && cycles(down) < cycles(across) ? down : across;
      FmaTiling& laid = better.tiling;
      if (laid.slice_pitch > 0) lay_out_panel(laid, roles, pads);
      laid.shared_bytes =
          4 *
          std::max(laid.buffers * (laid.input.elements + laid.gradient.elements),
                   round_up(laid.threads.slice * laid.slice_pitch + laid.bias_parts * block_biases(laid), 4));
      if (laid.shared_bytes > room_) continue;
      design = better;
      return true;
    }
    return false;
  }

  static void place(std::array<OfLanes, box_axes>& coordinates, int lane,
                    const std::array<int64_t, box_axes>& at) {
    for (int axis = 0; axis < box_axes; ++axis) coordinates[axis][lane] = static_cast<int>(at[axis]);
  }

  void lay_out_operands(Design& design, const std::array<Role, 32>& roles, bool pads) const {
    FmaTiling& t = design.tiling;
    std::array<OfLanes, box_axes> inputs{}, gradients{};
    for (int lane = 0; lane < 32; ++lane) {
      const Role& role = roles[lane];
      const auto [item, point] = role.slice == 0 ? Step{} : t.step_at(role.slice);
      Triple<int64_t> at{};
      for (int a = 0; a < 3; ++a) {
        at[a] = point[a] * (t.input.axes[depth_axis + a].spacing == 1 ? p_.axes[a].stride : 1) +
                role.tap[a] * t.taps[a] * p_.axes[a].dilation;
      }
      place(inputs, lane, {item, role.group, role.channel * t.input.channel_run(), at.d, at.h, at.w});
      place(gradients, lane,
            {item, role.group, role.filter * t.gradient.channel_run(), point.d, point.h, point.w});
    }
    const auto cycles_of = [&](Box& box, const std::array<OfLanes, box_axes>& coordinates) {
      Pitches pitches(box, pads);
      pitches.add(box, box.is_planar() ? planes_order : pixels_order, coordinates);
      return pitches.access_cycles();
    };
    design.input_load_cycles = cycles_of(t.input, inputs);
    design.gradient_load_cycles = cycles_of(t.gradient, gradients);
  }

  static void lay_out_panel(FmaTiling& t, const std::array<Role, 32>& roles, bool pads) {
    std::array<OfLanes, box_axes> weights{};
    OfLanes slices{};
    for (int lane = 0; lane < 32; ++lane) {
      const Role& role = roles[lane];
      place(weights, lane,
            {role.filter * t.gradient.channel_run(), role.group, role.channel * t.input.channel_run(),
             role.tap.d, role.tap.h * t.taps.h, role.tap.w * t.taps.w});
      slices[lane] = static_cast<int>(role.slice);
    }
    Pitches pitches(t.panel, pads);
    pitches.add(t.panel, t.panel.is_planar() ? kcrs_order : krsc_order, weights);
    t.slice_pitch = pitches.add(t.threads.slice, slices);
  }

  const Target& target_;
  const Problem& p_;
  const Params& params_;
  const int64_t room_ = shared_room(target_.device, params_.blocks);
  Design shape_{};  // all that the tile does not change
  std::optional<Design> best_;
};

}  // namespace

std::optional<Design> design(const Target& target, const Params& params) {
  return Search(target, params).run();
}

void share_moves(const Target& target, Design& design) {
  FmaTiling& t = design.tiling;
  for (Box* box : {&t.input, &t.gradient}) {
    const bool has_rows =
        target.problem.input().layout == Layout::nchw || (box->is_planar() && box->move_width > 1);
    share_moves(*box, has_rows ? planes_order : pixels_order, t.block_threads());
  }
  share_moves(t.panel, t.panel.is_planar() ? kcrs_order : krsc_order, t.block_threads());
}

}  // namespace convtune::wgrad_fma
