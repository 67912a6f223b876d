#include <cmath>
#include <memory>

#include "variants/depthwise/common/family.h"
#include "variants/depthwise/toeplitz/geometry.cuh"

namespace convtune {
namespace depthwise {
namespace {

constexpr int most_band_registers = 56;
// These are unrolled, so they set the compile time.
constexpr int most_products = 640;
constexpr int most_copies = 100;

struct Params {
  int rows, columns, items, warps_down, warps_across, vector, planes, stages;
};

int block_size(const Problem& problem) { return 16 / size_of(problem.input().type); }
int count_threads(const Params& params) { return 32 * params.warps_down * params.warps_across; }

// Columns that one access can move. In nhwc they lie apart, and are gathered one by one.
int widest_columns(const Target& target, Like side) {
  const bool is_input = side == Like::input;
  if ((is_input ? target.problem.input() : target.problem.output()).layout != Layout::nchw) return 1;
  return widest_vector(target, side, is_input ? target.in_row_factor() : target.out_row_factor());
}

void lay_out_columns(const Target& target, const Params& params, ToeplitzGeometry& geometry) {
  const AxisTile& width = geometry.axes.width;
  const int block = block_size(target.problem);
  geometry.skew = width.first_input(0) & (params.vector - 1);
  geometry.band_blocks = (geometry.skew + width.input(7, width.filter - 1)) / block + 1;
  // Warps side by side share their code, so only a lone one can skip its padding.
  const auto [first, end] = params.warps_across == 1 ? live_inputs(width) : std::pair{Int{0}, width.inputs()};
  geometry.first_block = (geometry.skew + first) / block;
  geometry.end_block = ceil_div(geometry.skew + end, block);
  geometry.store_vector = widest_columns(target, Like::output);
}

void lay_out_table(const Problem& problem, ToeplitzGeometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  geometry.bands_in_registers = depth.filter * height.filter * geometry.band_blocks <= most_band_registers;
  geometry.table_words = round_up(geometry.band_blocks * block_size(problem) + 7 * width.stride, 4);
  geometry.table_rows = height.filter;
  if (geometry.bands_in_registers) return;
  geometry.zero_rows = geometry.strip_rows - height.input(1, 0);
  geometry.table_rows =
      geometry.zero_rows + (geometry.input_strips - geometry.strips + 1) * geometry.strip_rows;
}

void lay_out_buffers(const Problem& problem, const Params& params, ToeplitzGeometry& geometry) {
  const int block = block_size(problem);
  geometry.strip_pitch = (geometry.strip_rows * (geometry.end_block - geometry.first_block) | 1) * block;
  // The next item's strips carry on through the banks where this one's end.
  const Int halo = (geometry.input_strips - geometry.strips) * geometry.strip_pitch;
  geometry.item_pitch = geometry.strips * geometry.strip_pitch + round_up(halo, 8 * block);
  geometry.output_pitch = (params.rows * geometry.axes.width.outputs / 8 | 1) * 8;

  const Int input_bytes = params.stages * params.items * geometry.item_pitch * size_of(problem.input().type);
  const Int output_bytes = 16 * params.warps_down * geometry.output_pitch * size_of(problem.output().type);
  geometry.shared_bytes =
      (geometry.bands_in_registers ? 0 : 4 * geometry.channel_words()) +
      (params.stages > 1 ? input_bytes + 2 * output_bytes : std::max(input_bytes, output_bytes));
}

std::optional<ToeplitzGeometry> lay_out(const Target& target, const Params& params) {
  const Problem& problem = target.problem;
  const int widest = widest_columns(target, Like::input);
  if (params.vector > widest || 4 * params.vector <= widest || count_threads(params) > 512)
    return std::nullopt;
  if ((params.stages > 1) != (params.planes > 1 || problem.d().filter > 1)) return std::nullopt;
  if (params.columns * (params.warps_across - 1) >= problem.w().out) return std::nullopt;

  ToeplitzGeometry geometry;
  geometry.threads = count_threads(params);
  geometry.strips = std::min<int64_t>(16 * params.warps_down / params.items,
                                      ceil_div(tiled_extent(target, 1, true), params.rows));
  if (geometry.strips * params.items <= 16 * (params.warps_down - 1)) return std::nullopt;
  geometry.axes = {tile_axis(target, 0, params.planes, true),
                   tile_axis(target, 1, params.rows * geometry.strips, true),
                   tile_axis(target, 2, params.columns * params.warps_across, false)};
  const AxisTile& height = geometry.axes.height;
  geometry.strip_rows = height.input(params.rows, 0);
  geometry.input_strips = ceil_div(height.inputs(), geometry.strip_rows);
  lay_out_columns(target, params, geometry);
  lay_out_table(problem, geometry);
  lay_out_buffers(problem, params, geometry);
  return geometry;
}

// The blocks of an input row that a warp loads.
Int count_warp_blocks(const Problem& problem, const Params& params, const ToeplitzGeometry& geometry) {
  const Int last_band = (params.columns - 8) * geometry.axes.width.stride / block_size(problem);
  return std::min(geometry.end_block - geometry.first_block, last_band + geometry.band_blocks);
}

Int count_registers(const Problem& problem, const Params& params, const ToeplitzGeometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const Int bands = geometry.band_blocks * (geometry.bands_in_registers ? depth.filter * height.filter : 2);
  const Int sums = depth.filter * params.rows * params.columns / 2;
  return (params.stages > 1 ? 48 : 32) + bands + sums + 4 * count_warp_blocks(problem, params, geometry);
}

// The blocks under the bands of a warp's outputs.
Int count_band_blocks(const Problem& problem, const Params& params, const ToeplitzGeometry& geometry) {
  Int count = 0;
  for (int column = 0; column < params.columns; column += 8) {
    const Int first = column * geometry.axes.width.stride / block_size(problem);
    count += std::max<Int>(0, std::min(first + geometry.band_blocks, geometry.end_block) -
                                  std::max(first, geometry.first_block));
  }
  return count;
}

template <class Number>
Number count_blocks(const Problem& problem, const Params& params, const ToeplitzGeometry& geometry,
                    const Number& n, const std::array<Number, 3>& out) {
  const auto& [depth, height, width] = geometry.axes;
  return ceil_div(n, params.items) * problem.k * depth.tiles(out[0]) * height.tiles(out[1]) *
         width.tiles(out[2]);
}

// Nothing if it would take too long to compile.
std::optional<Cost> cost_of(const Problem& problem, const Params& params, const ToeplitzGeometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const bool in_registers = geometry.bands_in_registers;
  const int threads = count_threads(params), block = block_size(problem);
  const Int in_rows = in_registers ? height.input(params.rows - 1, height.filter - 1) + 1
                                   : geometry.table_rows - geometry.zero_rows;
  const double bands = depth.filter * params.rows * (in_registers ? height.filter : in_rows);
  const double products = bands * count_band_blocks(problem, params, geometry) / 2;
  const Int row_blocks = geometry.end_block - geometry.first_block;
  const Int staged_strips = params.items * geometry.input_strips;
  const auto in_pieces =
      static_cast<double>(ceil_div(staged_strips * row_blocks * block / params.vector, threads));
  const auto out_pieces = static_cast<double>(
      ceil_div(params.items * geometry.strips * width.outputs / geometry.store_vector, threads));
  const double copies = in_pieces * geometry.strip_rows, stores = out_pieces * params.rows;
  if (products * (in_registers ? 1 : 2.0 * geometry.strip_rows / in_rows) > most_products ||
      copies > most_copies || in_rows > 256)
    return std::nullopt;

  const Int warp_blocks = count_warp_blocks(problem, params, geometry);
  const Int sums = params.rows * params.columns / 2;
  const double band_loads = in_registers ? 0 : bands * geometry.band_blocks;
  const double planes = depth.inputs(), index_instructions = 20 * (in_pieces + out_pieces);
  const auto blocks = static_cast<double>(count_blocks(problem, params, geometry, problem.n,
                                                       {problem.d().out, problem.h().out, problem.w().out}));
  // Rows are fetched and written in whole sectors.
  const double in_bytes =
      1.0 * params.items * std::min<int64_t>(height.inputs(), problem.h().in) *
      (std::min<double>(width.inputs(), problem.w().in) * size_of(problem.input().type) + 24);
  const double out_bytes =
      1.0 * params.items * height.outputs * std::max<Int>(32, width.outputs * size_of(problem.output().type));
  return Cost{
      .blocks = blocks,
      .threads = threads,
      .registers = count_registers(problem, params, geometry),
      .shared_bytes = geometry.shared_bytes,
      .instructions = 100 + index_instructions +
                      planes * (30 + 1.5 * products + band_loads + in_rows * warp_blocks / 2.0 +
                                4 * (copies + stores) + sums * (epilogue_instructions(problem) + 0.5)),
      .l1_cycles = planes * (2.0 * in_rows * warp_blocks + band_loads + sums / 2.0 +
                             copies * (params.vector + 2) + stores * (geometry.store_vector + 2)),
      .tensor_products = planes * products,
      .l2_bytes = blocks * (planes * in_bytes + params.planes * out_bytes + 4.0 * geometry.channel_words()),
      .round_trips = 1.5 + (planes - 1) / std::max(params.stages - 1, 1),
      .parts = planes};
}

class Toeplitz : public KernelVariant<Params> {
 public:
  std::string name() const override { return "depthwise.toeplitz"; }
  std::string summary() const override {
    return "depthwise on tensor cores, each filter row a banded matrix";
  }

  bool sees_deconv_as_conv() const override { return true; }
  Support supports_layer(const Target& target) const override {
    const Problem& problem = target.problem;
    if (Support family = supports_family(problem); !family) return family;
    if (problem.op != Op::conv) return Support::no("needs a conv, or a deconv of stride 1");
    if ((problem.input().layout == Layout::nhwc || problem.output().layout == Layout::nhwc) &&
        problem.taps() <= 121)
      return Support::no("needs nchw in and out, or more than 11x11 taps to pay for moving one channel");
    if (problem.arithmetic == Arithmetic::f32) return Support::no("needs a type that allows tensor cores");
    if (problem.w().filter < 3 || (problem.taps() <= 9 && problem.w().filter < 7))
      return Support::no("needs a filter at least 3 wide, and more than 3x3 taps, to gain from tensor cores");
    if (problem.d().stride > 1 || problem.h().stride > 4 || problem.w().stride > 4)
      return Support::no("needs a stride of 1 in depth, and of at most 4 elsewhere");
    const int vector = widest_columns(target, Like::input);
    if (problem.w().span() > 256 || problem.h().filter > 256 ||
        !estimate_us(target, {1, 8, 1, 1, 1, vector, 1, problem.d().filter > 1 ? 2 : 1}))
      return Support::no("needs a filter whose bands fit shared memory");
    return Support::yes();
  }

 private:
  Space<Params> space(const Target& target) const override {
    const Problem& problem = target.problem;
    const bool has_depth = problem.d().out > 1 || problem.d().filter > 1;
    return {{"rows", &Params::rows, useful_sizes({1, 2, 3, 4, 5, 7}, tiled_extent(target, 1, true))},
            {"columns", &Params::columns, useful_sizes({8, 16, 24, 32, 40, 56, 64}, problem.w().out)},
            {"items", &Params::items, useful_sizes({1, 2, 4, 8, 16, 32}, problem.n)},
            {"warps_down", &Params::warps_down, {1, 2, 4, 7}},
            {"warps_across", &Params::warps_across, {1, 2, 3, 4}},
            {"vector", &Params::vector, {1, 2, 4, 8}},
            {"planes", &Params::planes, useful_sizes({1, 8, 16, 24, 32, 48}, tiled_extent(target, 0, true))},
            {"stages", &Params::stages, has_depth ? std::vector{1, 2, 4} : std::vector{1}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto geometry = lay_out(target, params);
    if (!geometry) return std::nullopt;
    const auto cost = cost_of(target.problem, params, *geometry);
    return cost ? depthwise::estimate_us(target, *cost) : std::nullopt;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& problem = target.problem;
    ToeplitzGeometry geometry = lay_out(target, params).value();
    geometry.blocks_per_sm = resident_blocks(target.device, cost_of(problem, params, geometry).value());
    builder.use_kernel_file("variants/depthwise/toeplitz/toeplitz.cu", geometry.axes, geometry);
    builder.pack_weights("depthwise_pack_toeplitz", 4 * problem.k * geometry.channel_words());
    const Extents& e = builder.extents();
    builder.launch("depthwise_toeplitz", {.blocks = count_blocks(problem, params, geometry, e.n, e.out),
                                          .threads = count_threads(params),
                                          .shared_bytes = geometry.shared_bytes,
                                          .overlaps = true});
  }
};

}  // namespace
}  // namespace depthwise

std::unique_ptr<Variant> make_depthwise_toeplitz() { return std::make_unique<depthwise::Toeplitz>(); }

}  // namespace convtune
