#include <bit>
#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

constexpr int64_t word_bytes = 4, widest_window = 32, most_band_registers = 128, most_warps = 8;
constexpr double most_unrolled = 2500;

struct Params {
  int half_columns, planes, rows, tiles, columns, items, rounds;
};

struct Design {
  depthwise::AxisTiles axes;
  Squares squares;
  depthwise::Cost cost;
};

int64_t load_width(const Target& target) {
  return depthwise::widest_vector(target, Like::input, target.in_row_factor());
}

// Nothing if the bands do not fit a fragment, or the registers.
std::optional<Squares> bands_of(const Problem& p, int64_t half_columns) {
  const int64_t window = p.w().filter + half_columns - 1;
  if (window > widest_window) return {};
  Squares squares{
      .row_lanes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(window, lane_bytes))))};
  squares.fragments = ceil_div((p.h().filter + square_rows - 1) * squares.row_lanes, 4);
  if (p.d().filter * squares.fragments * half_columns > most_band_registers) return {};
  return squares;
}

void lay_out_box(const Target& target, const Params& params, Design& design) {
  const auto& [depth, height, width] = design.axes;
  Squares& squares = design.squares;
  const int64_t square_columns = int64_t{2} * params.half_columns;
  squares.load_width = load_width(target);
  squares.store_width =
      target.vector_width(Like::output, widest_dividing(target.out_row_factor(), square_columns));
  squares.lead = -width.pad & (squares.load_width - 1);
  squares.lane_access = square_columns;
  const int64_t skew = squares.lead % squares.lane_access;
  squares.lane_words = round_up(skew + lane_bytes + params.half_columns, squares.lane_access) / word_bytes;
  const int64_t read = squares.lead - skew + width.outputs - square_columns +
                       (squares.row_lanes - 1) * lane_bytes + squares.lane_words * word_bytes;
  squares.pitch = round_up(std::max(read, squares.lead + width.inputs()), 16);
  if (squares.pitch % 64 == 0) squares.pitch += 32;  // or a fragment's rows would share their banks
  squares.box_rows = height.outputs - square_rows + squares.fragments * 4 / squares.row_lanes;
  squares.shared_bytes = params.items * depth.inputs() * squares.box_rows * squares.pitch;
}

std::optional<Design> design_of(const Target& target, const Params& params) {
  const Problem& p = target.problem;
  const auto bands = bands_of(p, params.half_columns);
  if (!bands) return {};
  const int64_t square_columns = int64_t{2} * params.half_columns, rows = int64_t{params.rows} * params.tiles;
  // Blocks share out a row evenly, and must start at aligned inputs.
  const int64_t across = ceil_div(p.w().out, params.columns), down = extent_to_tile(target, 1);
  const int64_t columns = across == 1 && target.sizing == Sizing::fixed
                              ? round_up(p.w().out, square_columns)
                              : round_up(ceil_div(p.w().out, across), 16);
  if (rows - params.rows >= down || (params.items > 1 && (p.rank != 2 || rows < down || across > 1)))
    return {};
  Design design{tile_axes(target, params.planes, rows, columns), *bands};
  lay_out_box(target, params, design);
  const auto& [depth, height, width] = design.axes;
  Squares& squares = design.squares;
  const int64_t jobs =
      ceil_div(int64_t{params.items} * params.tiles * columns / square_columns, warp_squares);
  const int64_t warps = ceil_div(jobs, params.rounds);
  if (warps > most_warps || ceil_div(jobs, warps) != params.rounds) return {};
  squares.threads = 32 * warps;

  const int64_t squares_down = params.rows / square_rows;
  const int64_t band_registers = depth.filter * squares.fragments * params.half_columns;
  const double fragments =
      real(depth.inputs() * ((squares_down - 1) * squares.row_lanes + squares.fragments));
  const double products = real(params.planes * squares_down * band_registers) / 2;
  const double outputs = real(params.planes * squares_down * square_columns);
  const double stores = outputs / real(squares.store_width);
  const double unrolled = 40 + fragments * real(4 + squares.lane_words * word_bytes / squares.lane_access) +
                          products + stores + outputs * finishing_instructions(p);
  if (!depthwise::compiles_quickly(target, unrolled, most_unrolled)) return {};
  const double box_bytes = real(params.items * depth.inputs() * height.inputs() *
                                round_up(squares.lead + width.inputs(), squares.load_width));
  const double copies = box_bytes / real(squares.load_width * squares.threads);
  const int64_t open_squares = depth.filter > 1
                                   ? std::min<int64_t>(params.planes, depth.filter) * squares_down
                                   : std::min(squares_down, ceil_div(squares.fragments, squares.row_lanes));
  const double blocks = count_tiles(p, design.axes, params.items) * real(p.k);
  design.cost = {
      .blocks = blocks,
      .threads = squares.threads,
      .registers = 44 + band_registers + (open_squares + 1) * square_columns,
      .shared_bytes = squares.shared_bytes,
      .instructions = 150 + 5 * copies + params.rounds * unrolled,
      .l1_cycles = real(band_registers) + copies * real(squares.load_width) / 2 +
                   params.rounds * (fragments * real(squares.lane_words) * 1.5 + 4 * stores),
      .tensor_products = params.rounds * products,
      .l2_bytes = blocks * (box_bytes + real(128 * band_registers)) + real(p.output().span_bytes()),
      .round_trips = 1.5};
  squares.blocks_per_sm = depthwise::resident_blocks(target.device, design.cost);
  return design;
}

class SquaresVariant final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.squares"; }
  std::string summary() const override {
    return "8-bit depthwise in nchw on tensor cores, with bands over several rows";
  }
  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = has_integer_bands(p, Layout::nchw); !support) return support;
    if (std::ranges::any_of(p.axes,
                            [](const Axis& axis) { return axis.stride > 1 || axis.span() > axis.filter; }))
      return Support::no("takes no stride and no dilation");
    if (load_width(target) < word_bytes) return Support::no("needs rows in aligned multiples of 4 inputs");
    return bands_of(p, 2) ? Support::yes() : Support::no("needs a smaller filter, and at most 31 columns");
  }

 private:
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& target) const override {
    using depthwise::useful_sizes;
    const Problem& p = target.problem;
    return {{"half_columns", &Params::half_columns, {4, 2}},
            {"planes", &Params::planes, useful_sizes({1, 4, 8, 12}, p.d().out)},
            {"rows", &Params::rows, useful_sizes({4, 8, 16, 28, 56}, extent_to_tile(target, 1))},
            {"tiles", &Params::tiles, {1, 2, 4}},
            {"columns", &Params::columns, useful_sizes({128, 512, 2048}, p.w().out)},
            {"items", &Params::items, useful_sizes({1, 2, 4, 8}, p.n)},
            {"rounds", &Params::rounds, {1, 2, 4, 8}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto design = design_of(target, params);
    return design ? depthwise::estimate_us(target, design->cost) : std::nullopt;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Design design = design_of(target, params).value();
    builder.use_kernel_file("variants/quantized/squares.cu", design.axes, design.squares);
    builder.launch("quantized_squares",
                   {.blocks = count_tiles(p, builder.extents(), design.axes, params.items) * p.k,
                    .threads = static_cast<int>(design.squares.threads),
                    .shared_bytes = design.squares.shared_bytes,
                    .overlaps = true});
    builder.pack_weights("quantized_squares_pack", p.k * p.d().filter * design.squares.fragments *
                                                       params.half_columns * 32 * word_bytes);
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_squares() { return std::make_unique<quantized::SquaresVariant>(); }

}  // namespace convtune
