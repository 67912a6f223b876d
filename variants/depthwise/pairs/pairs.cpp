#include <cmath>
#include <memory>
#include <numeric>

#include "variants/depthwise/common/family.h"
#include "variants/depthwise/pairs/geometry.cuh"

namespace convtune {
namespace depthwise {
namespace {

constexpr int most_instructions = 2300;
constexpr int most_band_registers = 170;

struct Params {
  int channels, warp_channels, vector, planes, rows, columns, step_rows, stages;
};

Int count_quads(const AxisTile& width) { return width.input(3, width.filter - 1) / 4 + 1; }
int count_threads(const Params& params) { return params.channels / params.warp_channels * 32; }

bool suits_views(const Target& target, int vector) {
  return allows_vector(target, Like::input, vector) &&
         (changes_layout(target.problem) || allows_vector(target, Like::output, vector));
}

// Channel counts such as 54 have no wide vectors, but a whole row of them does.
bool can_copy_flat(const Target& target, const Params& params) {
  const Problem& problem = target.problem;
  if (!target.is_contiguous(Like::input, Dim::w, Dim::channel)) return false;
  if (!changes_layout(problem) && !target.is_contiguous(Like::output, Dim::w, Dim::channel)) return false;
  return target.sizing == Sizing::fixed && params.channels == problem.c && params.vector == 8 &&
         problem.w().dilation == 1 && problem.w().in * problem.c % 8 == 0 &&
         problem.w().out * problem.c % 8 == 0;
}

void lay_out_pixels(const Params& params, bool flat, PairsGeometry& geometry) {
  const AxisTile& width = geometry.axes.width;
  const int alignment = flat ? 4 : 1;  // pixels
  geometry.items = 64 / params.columns;
  geometry.quads = count_quads(width);
  // An odd number of vectors puts a warp's pixels in different banks.
  geometry.pitch = flat ? params.channels : (params.channels / params.vector | 1) * params.vector;
  geometry.skew = flat ? width.first_input(0) & 3 : 0;
  const Int read_pixels = width.input(params.columns - 4, 0) + 4 * geometry.quads;
  geometry.item_pixels = round_up(geometry.skew + read_pixels, 4);
  const auto [first, end] = live_inputs(width);
  geometry.first_pixel = (geometry.skew + first) / alignment * alignment;
  geometry.end_pixel = round_up(geometry.skew + end, alignment);
}

void lay_out_rows(const Params& params, PairsGeometry& geometry) {
  const AxisTile& height = geometry.axes.height;
  std::tie(geometry.first_row, geometry.end_row) = live_inputs(height);
  const Int rows = geometry.end_row - geometry.first_row;
  geometry.steps = ceil_div(rows, params.step_rows);
  geometry.input_slots = std::min<Int>(rows, params.stages * params.step_rows);
  // One step's outputs leave while the next one's arrive.
  for (Int step = 0; step < geometry.steps; ++step) {
    geometry.output_slots =
        std::max(geometry.output_slots, geometry.rows_complete(step + 1) - geometry.rows_complete(step - 1));
  }
}

std::optional<PairsGeometry> lay_out(const Target& target, const Params& params) {
  const Problem& problem = target.problem;
  const bool flat = problem.c % params.vector != 0;
  const int access = std::gcd(params.warp_channels, 8);
  if (params.channels % params.warp_channels != 0 || problem.c % params.warp_channels != 0)
    return std::nullopt;
  if (flat ? !can_copy_flat(target, params) : params.channels % params.vector != 0) return std::nullopt;
  if (params.vector < access || count_threads(params) > 1024) return std::nullopt;
  if (!suits_views(target, params.vector)) return std::nullopt;
  if (params.warp_channels == 6 && !flat) return std::nullopt;

  PairsGeometry geometry{
      .axes = {tile_axis(target, 0, params.planes, true),
               problem.rank == 1 ? tile_batch(target, params.rows) : tile_axis(target, 1, params.rows, true),
               tile_axis(target, 2, params.columns, true)},
      .threads = count_threads(params),
      .step_rows = params.step_rows};
  lay_out_pixels(params, flat, geometry);
  lay_out_rows(params, geometry);
  const Int rows = geometry.end_row - geometry.first_row;
  if (rows > 48 || params.step_rows > rows || params.stages > std::max<Int>(geometry.steps, 2))
    return std::nullopt;
  const Int in_pixels =
      geometry.input_slots * geometry.axes.depth.inputs() * geometry.items * geometry.item_pixels;
  const Int out_pixels = changes_layout(problem) ? 0 : geometry.output_slots * params.planes * 64;
  constexpr int alarm_bytes = 16;
  geometry.shared_bytes =
      (in_pixels * 2 + out_pixels * size_of(problem.output().type)) * geometry.pitch + alarm_bytes;
  return geometry;
}

template <class Number>
Number count_blocks(const Problem& problem, const Params& params, const PairsGeometry& geometry,
                    const Number& n, const std::array<Number, 3>& out) {
  const auto& [depth, height, width] = geometry.axes;
  const Number rows =
      problem.rank == 1 ? height.tiles(n) : ceil_div(n, geometry.items) * height.tiles(out[1]);
  return rows * depth.tiles(out[0]) * width.tiles(out[2]) * ceil_div(problem.c, params.channels);
}

Cost cost_of(const Problem& problem, const Params& params, const PairsGeometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const Int pairs = params.warp_channels / 2, quads = geometry.quads, threads = geometry.threads;
  const Int bands = count_products(depth) * count_products(height) * pairs;
  const Int products = bands * ((quads + 1) / 2);

  const double in_rows = count_read(depth) * (geometry.end_row - geometry.first_row),
               out_rows = params.planes * params.rows;
  const double in_pixels = geometry.items * (geometry.end_pixel - geometry.first_pixel);
  const double in_pieces = std::ceil(in_pixels * params.channels / params.vector / threads);
  const bool planar_output = changes_layout(problem);
  const double out_pieces =
      planar_output
          ? 2 * params.warp_channels
          : std::ceil(1.0 * geometry.items * params.columns * params.channels / params.vector / threads);
  const Int band_registers = depth.filter * height.filter * quads * pairs;
  const Int open_rows = std::min<Int>(params.rows, height.filter) * params.planes;
  // A warp's word of each pixel: the passes of shared memory, with the conflicts of a wider pitch.
  const double passes = 1.0 * pairs * std::gcd(geometry.pitch, 8) / std::gcd(params.warp_channels, 8);
  // A copy also takes a pass for each run of channels in global memory.
  const double copy_passes =
      params.vector / 2.0 + std::max(params.vector / 2.0, 32.0 * params.vector / params.channels);
  const double store_cycles =
      planar_output ? out_pieces * (1 + geometry.items / 2.0) : 2 * passes + out_pieces * copy_passes;
  const auto blocks = static_cast<double>(count_blocks(problem, params, geometry, problem.n,
                                                       {problem.d().out, problem.h().out, problem.w().out}));
  // A run of channels that starts or ends within a sector shares it with another block.
  const bool splits_sectors = params.channels < problem.c && std::gcd(problem.c, params.channels) % 16 != 0;
  const double pixel_bytes = 2 * params.channels + (splits_sectors ? 32 : 0);
  const double refills = geometry.steps / (params.stages - 1.0);  // of the ring
  return Cost{
      .blocks = blocks,
      .threads = threads,
      .registers = static_cast<int>(16 + band_registers + pairs * (4 * open_rows + 2 * quads) +
                                    3 * (in_pieces + (planar_output ? 2 : out_pieces))),
      .shared_bytes = geometry.shared_bytes,
      .instructions = 200 + 3 * band_registers + products +
                      in_rows * (3 * in_pieces + 2 * quads * (pairs > 1 ? 1 + pairs : 1)) +
                      out_rows * (3 * out_pieces + 2 + 4 * pairs * epilogue_instructions(problem)),
      .l1_cycles = in_rows * (2 * quads * passes * width.input(1, 0) + in_pieces * copy_passes) +
                   out_rows * store_cycles,
      .tensor_products = bands * quads / 2.0,
      .l2_bytes = blocks * (in_rows * in_pixels + out_rows * geometry.items * params.columns) * pixel_bytes,
      .round_trips = 1 + refills / 2 + geometry.steps / 10.0,
      .parts = std::max(refills, 1.0)};
}

class Pairs : public KernelVariant<Params> {
 public:
  std::string name() const override { return "depthwise.pairs"; }
  std::string summary() const override {
    return "depthwise in nhwc on tensor cores, two channels to a register";
  }

  bool sees_deconv_as_conv() const override { return true; }
  Support supports_layer(const Target& target) const override {
    const Problem& problem = target.problem;
    if (Support family = supports_family(problem); !family) return family;
    if (problem.op != Op::conv || problem.input().layout != Layout::nhwc)
      return Support::no("needs nhwc, and a conv or a deconv of stride 1");
    if (size_of(problem.input().type) != 2 || problem.k != problem.c || problem.c % 2 != 0)
      return Support::no("needs a 16-bit input, an even channel count and a channel multiplier of 1");
    if (!suits_views(target, 2)) return Support::no("needs views that keep each pair of channels aligned");
    if (problem.taps() <= 9 && problem.w().filter < 7)
      return Support::no("needs more than 3x3 taps to gain from tensor cores");
    if (std::ranges::any_of(problem.axes, [](const Axis& axis) { return axis.stride > 2; }))
      return Support::no("needs strides of at most 2");
    if (problem.d().filter * problem.h().filter * count_quads(tile_axis(target, 2, 4, true)) >
            most_band_registers ||
        !estimate_us(target, {8, 2, 2, 1, 1, 64, 1, 2}))
      return Support::no("needs a filter that fits the registers");
    return Support::yes();
  }

 private:
  Space<Params> space(const Target& target) const override {
    const Problem& problem = target.problem;
    std::vector<int> channels = useful_sizes({8, 16, 24, 32, 48, 64}, problem.c);
    if (problem.c % 8 != 0 && problem.c < 192) channels.push_back(static_cast<int>(problem.c));
    std::ranges::sort(channels);
    const int64_t rows = problem.rank == 1 ? problem.n : tiled_extent(target, 1, true);
    return {{"channels", &Params::channels, channels},
            {"warp_channels", &Params::warp_channels, {2, 4, 6, 8}},
            {"vector", &Params::vector, {2, 4, 8}},
            {"planes", &Params::planes, useful_sizes({1, 2, 4}, tiled_extent(target, 0, true))},
            {"rows", &Params::rows, useful_sizes({1, 4, 7, 10, 14, 16, 19, 24, 28, 32}, rows)},
            {"columns", &Params::columns,
             problem.rank == 1
                 ? std::vector{64}
                 : useful_sizes({8, 12, 16, 20, 28, 32, 40, 48, 56, 64}, tiled_extent(target, 2, true))},
            {"step_rows", &Params::step_rows, {1, 2, 4}},
            {"stages", &Params::stages, {2, 3, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto geometry = lay_out(target, params);
    if (!geometry) return std::nullopt;
    const auto cost = cost_of(target.problem, params, *geometry);
    if (!compiles_quickly(target, cost.instructions, most_instructions)) return std::nullopt;
    return depthwise::estimate_us(target, cost);
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& problem = target.problem;
    PairsGeometry geometry = lay_out(target, params).value();
    geometry.blocks_per_sm = resident_blocks(target.device, cost_of(problem, params, geometry));
    builder.use_kernel_file("variants/depthwise/pairs/pairs.cu", geometry.axes, geometry);
    builder.pack_weights("depthwise_pack_pairs", round_up(problem.c, params.channels) * problem.taps() * 2);
    const Extents& e = builder.extents();
    builder.launch("depthwise_pairs", {.blocks = count_blocks(problem, params, geometry, e.n, e.out),
                                       .threads = count_threads(params),
                                       .shared_bytes = geometry.shared_bytes,
                                       .overlaps = true});
  }
};

}  // namespace
}  // namespace depthwise

std::unique_ptr<Variant> make_depthwise_pairs() { return std::make_unique<depthwise::Pairs>(); }

}  // namespace convtune
