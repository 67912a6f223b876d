#include "variants/depthwise/register_tile/unstaged.h"

#include <algorithm>
#include <cmath>

namespace convtune::depthwise {
namespace {

using Params = UnstagedParams;

// Where the layout changes, the last run of lanes may reach beyond the channels.
int64_t count_channel_lanes(const Problem& problem, const Params& params) {
  const int64_t all = problem.k / params.channels;
  return changes_layout(problem) ? std::min<int64_t>(params.channel_lanes, all) : all;
}

template <class Number>
Number count_threads(const Problem& problem, const Params& params, const RegisterTile& tile, const Number& n,
                     const std::array<Number, 3>& out) {
  const int64_t across = problem.k / params.channels;
  const int64_t padded = round_up(across, count_channel_lanes(problem, params));
  const Number tiles = count_tiles(problem, tile, n, out);
  return padded == across ? tiles : tiles / across * padded;
}

// The lanes whose tiles are neighbours in a tensor of this layout.
double adjacent_lanes(const Problem& problem, const Params& params, const RegisterTile& tile, Layout layout) {
  const bool planar = layout == Layout::nchw;
  const int64_t all = planar ? tile.axes.width.tiles(problem.w().out) : problem.k / tile.channels;
  if (!changes_layout(problem)) return static_cast<double>(all);
  const int64_t across = count_channel_lanes(problem, params);
  return static_cast<double>(std::min(all, planar ? 32 / across : across));
}

// The 128-byte lines under one access of a warp.
double lines_touched(const Problem& problem, const Params& params, const RegisterTile& tile, Layout layout,
                     DType type, int64_t stride) {
  const bool planar = layout == Layout::nchw;
  const double run_lanes = adjacent_lanes(problem, params, tile, layout);
  const double lane_bytes =
      static_cast<double>((planar ? tile.axes.width.outputs * stride : tile.channels) * size_of(type));
  return std::clamp(lane_bytes / 4 + 32 / std::max(run_lanes, 1.0) * 0.75, 2.0, 32.0);
}

// In the input's layout, a warp's tiles run on through the tensor.
double store_passes(const Problem& problem, const Params& params, const RegisterTile& tile) {
  return store_sector_use(
      problem, tile,
      changes_layout(problem) ? adjacent_lanes(problem, params, tile, problem.output().layout) : 32);
}

}  // namespace

Support Unstaged::supports_layer(const Target& target) const {
  if (Support tile = supports_register_tile(target.problem); !tile) return tile;
  if (target.problem.input().layout != layout_)
    return Support::no(layout_ == Layout::nhwc ? "needs nhwc" : "needs nchw");
  if (!estimate_us(target, {{}, 128})) return Support::no("its smallest tile does not fit the registers");
  return Support::yes();
}

Space<Params> Unstaged::space(const Target& target) const {
  Space<Params> space = {{"planes", &Params::planes, tile_sizes(target, 0)},
                         {"rows", &Params::rows, tile_sizes(target, 1)},
                         {"columns", &Params::columns, tile_sizes(target, 2)},
                         {"prefetch", &Params::prefetch, {least_prefetch, 2 * least_prefetch}},
                         {"threads", &Params::threads, {64, 128, 256}}};
  if (layout_ == Layout::nhwc) space.push_back({"channels", &Params::channels, {1, 2, 4, 8}});
  if (changes_layout(target.problem))
    space.push_back({"channel_lanes", &Params::channel_lanes, {4, 8, 16, 32}});
  return space;
}

std::optional<double> Unstaged::estimate_us(const Target& target, const Params& params) const {
  const auto tile = register_tile(target, params, true);
  if (!tile) return std::nullopt;
  const Problem& problem = target.problem;
  if (params.channel_lanes > 4 && params.channel_lanes / 2 * params.channels >= problem.k)
    return std::nullopt;
  const auto tiles = static_cast<double>(
      count_threads(problem, params, *tile, problem.n, {problem.d().out, problem.h().out, problem.w().out}));
  const double load_lines =
      lines_touched(problem, params, *tile, problem.input().layout, problem.input().type, problem.w().stride);
  const double store_lines =
      lines_touched(problem, params, *tile, problem.output().layout, problem.output().type, 1);
  const double output_bytes = static_cast<double>(problem.output_elements() * size_of(problem.output().type));
  // L1 serves part of the halo that neighbouring threads share, but every store goes on to L2.
  const double input_bytes = static_cast<double>(problem.input_elements() * size_of(problem.input().type));
  return depthwise::estimate_us(target, {.blocks = std::ceil(tiles / params.threads),
                                         .threads = params.threads,
                                         .registers = tile->registers,
                                         .instructions = tile->instructions,
                                         .l1_cycles = tile->loads * load_lines + tile->stores * store_lines,
                                         .l2_bytes = (input_bytes + tiles * tile->input_bytes) / 2 +
                                                     output_bytes * store_passes(problem, params, *tile),
                                         .round_trips = tile->round_trips,
                                         .parts = params.threads / 16.0});
}

void Unstaged::describe(const Target& target, const Params& params, PlanBuilder& builder) const {
  const RegisterTile tile = register_tile(target, params, true).value();
  use_register_tile(target.problem, tile, "variants/depthwise/register_tile/" + method_ + ".cu",
                    WarpShape{count_channel_lanes(target.problem, params)}, builder);
  const Expr tiles = count_threads(target.problem, params, tile, builder.extents().n, builder.extents().out);
  builder.launch("depthwise_" + method_,
                 {.blocks = ceil_div(tiles, params.threads), .threads = params.threads, .overlaps = true});
}

}  // namespace convtune::depthwise
