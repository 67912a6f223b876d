#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "variants/common/terms.h"
#include "variants/f32_terms.h"
#include "variants/igemm/grid.h"
#include "variants/kernel_variant.h"

namespace convtune::igemm {
namespace {

constexpr int64_t most_columns = 160;  // beyond this, shared memory holds too few pixels for their halo
constexpr int64_t most_steps = 32;
constexpr int64_t most_phases = 64;
constexpr int64_t longest_roll = 32;  // points of a box, which a thread's code has one by one
constexpr int64_t banks = 32;

struct Params {
  int inputs;  // the most in a box's patch
  int pixels, warps, column_warps, blocks_per_sm, prefetch, rolls;
};

int64_t product_columns(const Problem& p) { return p.taps() * p.k_per_group(); }

// What follows from a config.
struct Shape : ProductLayout {
  SizedGrid grid;
  PixelLoads loads;
  int64_t boxes = 0;  // of one group; 0 if none fits
  int64_t column_tiles, runs;

  Shape(const Target& target, const Params& params)
      : ProductLayout{}, grid(grid_of(target.problem, 3)), loads(pixel_loads(target)) {
    const Problem& p = target.problem;
    if (p.input().layout == Layout::nchw)
      loads.lane_pixels =
          widest_dividing(target.in_row_factor() | params.pixels / 8, target.vector_width(Like::input, 4));
    lead = grid.axes.w.origin - floor_div(grid.axes.w.origin, loads.lane_pixels) * loads.lane_pixels;
    if (params.rolls != 0) {
      choose_rolling_box(target, params);
    } else {
      choose_box(p, params);
    }
    column_tiles = ceil_div(product_columns(p), 16 * params.column_warps);
    runs = ceil_div(patch.volume(), params.pixels);
    const int64_t output_columns = p.k_per_group() * grid.product(&GridAxis::phases);
    shared_bytes = round_up(output_columns, 4) * constant_bytes_per_column +
                   4 * product_columns(p) * (runs * params.pixels + banks);
  }

  // Of a block that rolls, in which a thread takes all of a box's points along that axis.
  int64_t item_rounds(const Problem& p, const Params& params, const Triple<int64_t>& points) const {
    return ceil_div(p.k_per_group() * grid.axes.w.phases * points.w * (carried.d > 0 ? points.h : 1),
                    32 * params.warps);
  }

 private:
  // In inputs: short rows use memory badly.
  static int64_t row_cost(const Problem& p) { return p.input().layout == Layout::nchw ? 16 : 2; }

  int64_t span(int axis, int64_t points) const {
    const int64_t inputs = grid.axes[axis].inputs_under(points);
    return axis == 2 ? round_up(lead + inputs, loads.lane_pixels) : inputs;
  }

  // The most points along an axis whose inputs fit in `room`, evened out over the axis; 0 if none do.
  int64_t longest(int axis, int64_t room) const {
    const int64_t most = floor_div(room - span(axis, 1), grid.axes[axis].step) + 1;
    return most < 1 ? 0 : geometry::even_size(grid.points[axis], most);
  }

  void choose_box(const Problem& p, const Params& params) {
    int64_t least_cost = std::numeric_limits<int64_t>::max();
    for (const int64_t length : tile_lengths(grid.points.w, params.inputs)) {
      const int64_t w = round_up(length, loads.lane_pixels);
      for (int64_t d = 1; d <= std::min<int64_t>(grid.points.d, 16); ++d) {
        const int64_t h = longest(1, params.inputs / (span(2, w) * span(0, d)));
        if (h == 0) break;
        const int64_t count =
            p.n * ceil_div(grid.points.d, d) * ceil_div(grid.points.h, h) * ceil_div(grid.points.w, w);
        const int64_t cost = count * (params.inputs + span(0, d) * span(1, h) * (span(2, w) + row_cost(p)));
        if (cost >= least_cost) continue;
        least_cost = cost;
        boxes = count;
        tile = {d, h, w};
        patch = {span(0, d), span(1, h), span(2, w)};
      }
    }
  }

  // It rolls along the outermost axis that has a halo.
  void choose_rolling_box(const Target& target, const Params& params) {
    const Problem& p = target.problem;
    const auto halo = [&](int a) { return (grid.axes[a].span() - 1) / grid.axes[a].step; };
    const int axis = halo(0) > 0 ? 0 : 1;
    carried[axis] = halo(axis);
    if (carried[axis] == 0 || (axis == 1 && span(0, 1) > 1)) return;
    const int64_t step = grid.axes[axis].step, length = grid.points[axis] + carried[axis];
    int64_t least_cost = std::numeric_limits<int64_t>::max();
    for (const int64_t width : tile_lengths(grid.points.w, params.inputs)) {
      const int64_t w = round_up(width, loads.lane_pixels), rows = params.inputs / span(2, w) / step;
      for (int64_t along = std::min({rows, length, longest_roll}); along > 0; --along) {
        const int64_t h = axis == 0 ? longest(1, rows / along) : along;
        if (h == 0) continue;
        const Triple<int64_t> points{axis == 0 ? along : 1, h, w};
        const Triple<int64_t> inputs{axis == 0 ? along * step : 1, axis == 0 ? span(1, h) : along * step,
                                     span(2, w)};
        const int64_t count = p.n * ceil_div(length, along) * ceil_div(grid.points.w, w) *
                              (axis == 0 ? ceil_div(grid.points.h, h) : grid.points.d);
        const int64_t warming = std::min(count, target.device.sm_count * params.blocks_per_sm / p.groups) *
                                ceil_div(carried[axis], along);
        const int64_t reducing = item_rounds(p, params, points) * 32 * params.warps * along /
                                 (p.k_per_group() * grid.axes.w.phases);
        const int64_t cost = (count + warming) *
                             (params.inputs + reducing + 2 * inputs.d * inputs.h * (inputs.w + row_cost(p)));
        if (cost >= least_cost) continue;
        least_cost = cost;
        boxes = count;
        tile = points;
        patch = inputs;
      }
    }
  }
};

// How many turns shared memory takes to serve a warp whose lanes name these distinct words.
template <class WordOfLane>
int bank_turns(WordOfLane word_of) {
  std::array<int, banks> uses{};
  for (int lane = 0; lane < 32; ++lane) ++uses[word_of(lane) % banks];
  return std::ranges::max(uses);
}

// The pitch of the products' columns that suits both the warps that write them and those that read them.
int64_t choose_pitch(const Problem& p, const Params& params, const Shape& shape) {
  const GridAxis& row = shape.grid.axes.w;
  const bool planar = p.output().layout == Layout::nchw;
  const int64_t point_lanes = row.phases * (planar ? 1 : p.k_per_group());
  const int64_t lane_columns = planar ? p.k_per_group() : 1;
  const auto turns = [&](int64_t pitch) {
    return bank_turns([&](int lane) { return lane / 4 * pitch + lane % 4 * shape.loads.lane_pixels; }) +
           bank_turns([&](int lane) {
             return lane % point_lanes * lane_columns * pitch + lane / point_lanes * row.step;
           });
  };
  const int64_t least = shape.runs * params.pixels;
  int64_t best = least;
  for (int64_t pitch = least + 1; pitch < least + banks; ++pitch) {
    if (turns(pitch) < turns(best)) best = pitch;
  }
  return best;
}

// Rows of points that one thread sums, to share its addressing. Phases already give it several.
int64_t choose_strip(const Shape& shape) {
  if (shape.carried.d > 0) return 1;
  if (shape.carried.h > 0) return shape.tile.h;
  const int64_t row_reads =
      shape.grid.product(&GridAxis::taps) * shape.grid.axes.d.phases * shape.grid.axes.h.phases;
  int64_t strip = std::clamp<int64_t>(50 / row_reads, 1, 4);
  while (shape.tile.h % strip != 0) --strip;
  return strip;
}

double estimate_cycles(const Target& target, const Params& params, const Shape& shape) {
  const Problem& p = target.problem;
  const int64_t sm_boxes =
      ceil_div(shape.boxes * p.groups, target.device.sm_count) + params.blocks_per_sm * shape.warming_boxes();
  const double rounds = ceil_div(sm_boxes, params.blocks_per_sm);
  const double warp_runs = ceil_div(shape.runs, params.warps / params.column_warps);
  const double inputs = sm_boxes * shape.runs * params.pixels;
  const double input_bytes = inputs * p.c_per_group() * size_of(p.input().type);
  const double piece =
      (p.input().layout == Layout::nchw ? 8 * shape.loads.lane_pixels : 4 * shape.loads.channels) *
      size_of(p.input().type);

  const double run_products =
      cycles_per_product(p) * shape.loads.steps * shape.column_tiles * params.pixels / 8;
  const int64_t sm_warps = params.warps * params.blocks_per_sm;  // four schedulers share them
  const double products =
      sm_boxes * shape.runs * params.column_warps * run_products * round_up(sm_warps, 4) / sm_warps;
  const double shared = inputs * product_columns(p) * 2.6 / banks + input_bytes * params.column_warps / piece;
  const double memory = compulsory_bytes(p) / memory_bytes_per_cycle / target.device.sm_count;
  const double thread_points = params.rolls == 0 ? shape.tile.volume() / (32.0 * params.warps)
                                                 : 1.0 * shape.item_rounds(p, params, shape.tile) *
                                                       (shape.carried.d > 0 ? shape.tile.d : shape.tile.h) /
                                                       (p.k_per_group() * shape.grid.axes.w.phases);
  const double reduce = 400 + 14.0 * thread_points * product_columns(p);
  const double run_cycles = (0.6 - 0.1 * params.prefetch) * memory_latency_cycles + 6 * run_products;
  const double waits = rounds * (warp_runs * run_cycles + reduce);
  const double weights = std::min<int64_t>(sm_boxes, params.blocks_per_sm) * params.warps *
                         shape.loads.steps * shape.column_tiles * fragment_bytes / shared_bytes_per_cycle;
  return memory_latency_cycles + weights +
         overlapped({products + shared / params.blocks_per_sm, shared, memory,
                     input_bytes / l2_bytes_per_cycle, waits});
}

class ProductReduce final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "igemm.product_reduce"; }
  std::string summary() const override {
    return "matrix product and reduce fused through shared memory, for few output channels";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = supports_tensor_cores(p); !support) return support;
    if (p.taps() == 1) return Support::no("has no taps to reduce in a filter of 1");
    if (product_columns(p) > most_columns)
      return Support::no("needs taps x output channels of at most 160 in a group");
    if (p.c_per_group() < step_channels(p) / 2 || pixel_loads(target).steps > most_steps)
      return Support::no("needs from 16 bytes to 1 KiB of input channels in a group");
    if (p.is_transposed() && !std::ranges::all_of(p.axes, can_merge))
      return Support::no("cannot have both stride and dilation on an axis of a deconv");
    if (p.is_transposed() && p.d().stride * p.h().stride * p.w().stride > most_phases)
      return Support::no("needs a deconv with at most 64 output phases");
    return Support::yes();
  }

 protected:
  Space<Params> space(const Target& /*target*/) const override {
    return {{"inputs", &Params::inputs, {64, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1536}},
            {"pixels", &Params::pixels, {8, 16, 32}},
            {"warps", &Params::warps, {4, 6, 8, 12, 16}},
            {"column_warps", &Params::column_warps, {1, 2, 3, 4, 6}},
            {"blocks_per_sm", &Params::blocks_per_sm, {1, 2, 3, 4}},
            {"prefetch", &Params::prefetch, {0, 1}},
            {"rolls", &Params::rolls, {0, 1}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Problem& p = target.problem;
    if (params.prefetch != 0 && p.input().layout == Layout::nchw) return {};
    const int64_t column_tiles = ceil_div(product_columns(p), 16 * params.column_warps),
                  steps = pixel_loads(target).steps;
    if (params.warps % params.column_warps != 0 ||
        16 * column_tiles * (params.column_warps - 1) >= product_columns(p))
      return {};
    int64_t registers =
        4 * steps * column_tiles * (p.arithmetic == Arithmetic::f32 ? 2 : 1) +
        (steps * (p.input().layout == Layout::nchw ? 2 : 1) + 2 * column_tiles) * params.pixels / 4 + 44;
    if (registers > register_limit(params.warps * params.blocks_per_sm)) return {};

    const Shape shape(target, params);
    const int64_t idle_warps = params.warps / params.column_warps - shape.runs;
    if (shape.boxes == 0 ||
        (params.inputs > 64 && (3 * shape.patch.volume() <= 2 * params.inputs || idle_warps > 0)))
      return {};
    if (params.rolls != 0) {
      const int64_t unfinished =
          (shape.carried.d + shape.carried.h) * shape.grid.axes.d.phases * shape.grid.axes.h.phases;
      registers += shape.item_rounds(p, params, shape.tile) * (unfinished + 5);
    }
    if (resident_blocks(target.device, params.warps, registers, shape.shared_bytes) < params.blocks_per_sm)
      return {};
    if (shape.boxes * p.groups <= target.device.sm_count * (params.blocks_per_sm - 1)) return {};
    return estimate_cycles(target, params, shape) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    require_f32_terms(p, fewest_f32_terms, builder);
    Shape shape(target, params);
    shape.pitch = choose_pitch(p, params, shape);
    shape.strip = choose_strip(shape);
    builder.use_kernel_file("variants/igemm/product_reduce.cu", shape.grid.axes, shape.loads,
                            static_cast<const ProductLayout&>(shape));

    Extents extents = builder.extents();
    for (int a = 0; a < 2; ++a)
      extents.out[a] = extents.out[a] + shape.carried[a] * shape.grid.axes[a].phases;
    const Expr boxes = extents.n * count_boxes(shape.grid.axes, shape.tile, extents);
    const int64_t group_blocks =
        std::max<int64_t>(1, target.device.sm_count * params.blocks_per_sm / p.groups);
    builder.pack_weights("igemm_product_reduce_pack", p.groups * params.column_warps * shape.column_tiles *
                                                          shape.loads.steps * fragment_bytes);
    builder.launch("igemm_product_reduce", {.blocks = min(boxes, group_blocks) * p.groups,
                                            .threads = 32 * params.warps,
                                            .shared_bytes = shape.shared_bytes,
                                            .overlaps = true});
  }
};

}  // namespace
}  // namespace convtune::igemm

namespace convtune {

std::unique_ptr<Variant> make_igemm_product_reduce() { return std::make_unique<igemm::ProductReduce>(); }

}  // namespace convtune
