// depthwise.slide and depthwise.row: one register tile for each thread, straight from global memory.
#include <cmath>
#include <memory>

#include "variants/depthwise/register_tile.h"

namespace convtune {
namespace depthwise {
namespace {

struct Params : TileShape {
  int threads = 0;
};

class Direct : public KernelVariant<Params> {
 public:
  Direct(std::string kernel, Layout layout, std::string summary)
      : kernel_(std::move(kernel)), layout_(layout), summary_(std::move(summary)) {}

  std::string name() const override { return "depthwise." + kernel_; }
  std::string summary() const override { return summary_; }

  Support supports(const Target& target) const override {
    if (Support tile = supports_register_tile(target.problem); !tile) return tile;
    if (target.problem.layout != layout_)
      return Support::no(layout_ == Layout::nhwc ? "needs nhwc" : "needs nchw");
    if (!estimate_us(target, {{}, 128})) return Support::no("its smallest tile does not fit the registers");
    return Support::yes();
  }

 private:
  Space<Params> space(const Target& target) const override {
    Space<Params> space = {{"planes", &Params::planes, tile_sizes(target, 0)},
                           {"rows", &Params::rows, tile_sizes(target, 1)},
                           {"columns", &Params::columns, tile_sizes(target, 2)},
                           {"prefetch", &Params::prefetch, {least_prefetch, 2 * least_prefetch}},
                           {"threads", &Params::threads, {64, 128, 256}}};
    if (layout_ == Layout::nhwc) space.push_back({"channels", &Params::channels, {1, 2, 4, 8}});
    return space;
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto tile = register_tile(target, params, true);
    if (!tile) return std::nullopt;
    const Problem& problem = target.problem;
    const auto tiles = static_cast<double>(
        count_tiles(problem, *tile, problem.n, {problem.d().out, problem.h().out, problem.w().out}));
    const double load_lines = lines_touched(problem, *tile, problem.dtype, problem.w().stride);
    const double store_lines = lines_touched(problem, *tile, problem.out_dtype, 1);
    const double output_bytes = static_cast<double>(problem.output_elements() * size_of(problem.out_dtype));
    // L1 serves part of the halo that neighbouring threads share, but every store goes on to L2.
    const double input_bytes = static_cast<double>(problem.input_elements() * size_of(problem.dtype));
    return depthwise::estimate_us(target, {.blocks = std::ceil(tiles / params.threads),
                                           .threads = params.threads,
                                           .registers = tile->registers,
                                           .instructions = tile->instructions,
                                           .l1_cycles = tile->loads * load_lines + tile->stores * store_lines,
                                           .l2_bytes = (input_bytes + tiles * tile->input_bytes) / 2 +
                                                       output_bytes * store_sector_use(problem, *tile),
                                           .round_trips = tile->round_trips,
                                           .parts = params.threads / 16.0});
  }

  // The 128-byte lines under one access of a warp.
  double lines_touched(const Problem& problem, const RegisterTile& tile, DType type, int64_t stride) const {
    const bool planar = layout_ == Layout::nchw;
    const double run_lanes =
        static_cast<double>(planar ? tile.axes[2].tiles(problem.w().out) : problem.k / tile.channels);
    const double lane_bytes =
        static_cast<double>((planar ? tile.axes[2].outputs * stride : tile.channels) * size_of(type));
    return std::clamp(lane_bytes / 4 + 32 / std::max(run_lanes, 1.0) * 0.75, 2.0, 32.0);
  }

  // How many times a sector of the output is written, in parts.
  double store_sector_use(const Problem& problem, const RegisterTile& tile) const {
    if (layout_ == Layout::nhwc || tile.axes[2].output_step > 1) return 1;
    return std::min(1.0 * tile.axes[2].outputs, 32.0 / size_of(problem.out_dtype)) / tile.store_columns;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const auto tile = register_tile(target, params, true);
    if (!tile) throw BuildError(name() + " has no such tile");
    use_register_tile(target.problem, *tile, "variants/depthwise/" + kernel_ + ".cu", {}, builder);
    const Expr tiles = count_tiles(target.problem, *tile, builder.extents().n, builder.extents().out);
    builder.launch("depthwise_" + kernel_,
                   {.blocks = ceil_div(tiles, params.threads), .threads = params.threads});
  }

  std::string kernel_;
  Layout layout_;
  std::string summary_;
};

}  // namespace
}  // namespace depthwise

std::unique_ptr<Variant> make_depthwise_slide() {
  return std::make_unique<depthwise::Direct>("slide", Layout::nhwc,
                                             "depthwise in nhwc: register tiles that slide down the rows");
}

std::unique_ptr<Variant> make_depthwise_row() {
  return std::make_unique<depthwise::Direct>("row", Layout::nchw,
                                             "depthwise in nchw: register tiles, vectorised along the row");
}

}  // namespace convtune
