#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

using depthwise::count_products;
using depthwise::count_read;

constexpr int64_t word_bytes = 4, most_registers = 232, most_inputs = 1024;
constexpr double most_unrolled = 3600;

struct Params {
  int planes, rows, columns, channels, prefetch;
};

struct Design {
  depthwise::AxisTiles axes;
  Source source;
  Stores stores;
  WordTile tile;
  depthwise::Cost cost;
};

std::optional<Design> design_of(const Target& target, const Params& params) {
  const Problem& p = target.problem;
  Design design{tile_axes(target, params.planes, params.rows, params.columns),
                source_for(target, p.c, params.channels), stores_for(target, p.k, params.channels)};
  const auto& [depth, height, width] = design.axes;
  if (depth.inputs() * height.inputs() > most_inputs || height.inputs() * width.inputs() > most_inputs)
    return {};
  const bool by_words = is_integer(p.factor_type());
  const bool has_odd_starts = params.columns > 1 && width.input(1, 0) % 2 == 1;
  design.tile.shifts = by_words && has_odd_starts && width.filter % word_bytes != 0 ? 2 : 1;
  design.tile.ahead = std::min<int64_t>(params.prefetch, height.inputs());

  const int64_t passes = params.planes == 1 ? depth.filter : 1, words = ceil_div(width.filter, word_bytes);
  const int64_t row_loads = (passes > 1 ? 1 : count_read(depth)) * count_read(width);
  const int64_t loads = passes * row_loads * count_read(height);
  const int64_t filter_loads = depth.filter * height.filter * words * design.tile.shifts;
  const int64_t row_outputs = int64_t{params.planes} * params.columns * params.channels;
  const int64_t sums = row_outputs * (p.has(QuantKey::w_zero) ? 2 : 1);
  const int64_t open_rows = passes > 1 ? params.rows : std::min<int64_t>(params.rows, height.filter);
  // A row of the filter stays in f32 until the tile's last row has used it.
  const int64_t widened =
      by_words ? 0 : std::min<int64_t>(params.rows, height.filter) * width.filter * depth.filter / passes;
  const double products = real(count_products(depth) * count_products(height) * sums / params.planes) *
                          real(by_words ? words : width.filter);
  const double outputs = real(row_outputs * params.rows), stores = outputs / real(design.stores.width);
  const int64_t turned_words = ceil_div(params.columns, design.tile.shifts) * words * params.channels;
  const double turns = 1.7 * real(loads / std::max(count_read(width), 1) * turned_words);
  const double threads = count_tiles(p, design.axes) * real(ceil_div(p.c, params.channels));
  // A warp's access touches a line for each of its tiles.
  const double lines = 0.5 + 32.0 * params.channels / real(std::min<int64_t>(p.c, 128));
  design.cost = {.blocks = std::ceil(threads / tile_threads),
                 .threads = tile_threads,
                 .registers = 24 + (std::max(filter_loads / passes, widened) + 4) * params.channels +
                              sums * open_rows + (design.tile.ahead + 1) * row_loads,
                 .instructions = 100 + real(filter_loads + 2 * loads) + turns + products + stores +
                                 outputs * finishing_instructions(p),
                 .l1_cycles = (real(loads) + stores) * lines + real(filter_loads * params.channels),
                 .l2_bytes = threads * (real(loads * params.channels) / 2 + outputs),
                 .round_trips = real(passes * height.inputs()) / real(design.tile.ahead)};
  const bool is_least = params.planes * params.rows * params.columns == 1;
  if (design.cost.registers > most_registers ||
      (!is_least &&
       !depthwise::compiles_quickly(target, design.cost.instructions / real(passes), most_unrolled)))
    return {};
  design.tile.blocks_per_sm = depthwise::resident_blocks(target.device, design.cost);
  return design;
}

// Pairs only where they spare the copy, or the registers of a large filter.
std::vector<int> channel_choices(const Target& target) {
  const auto is_direct = [&](int channels) {
    return source_for(target, target.problem.c, channels).is_copy == 0;
  };
  return is_direct(2) && (!is_direct(4) || target.problem.taps() > 9) ? std::vector{2, 4} : std::vector{4};
}

class Depthwise final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.depthwise"; }
  std::string summary() const override { return "8-bit depthwise, four taps at once by dp4a"; }
  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = multiplies_8_bits(p); !support) return support;
    if (Support support = is_depthwise_conv(p); !support) return support;
    if (Support support = depthwise::supports_family(p); !support) return support;
    return design_of(target, {1, 1, 1, word_bytes, 1}) ? Support::yes()
                                                       : Support::no("has too few registers for this filter");
  }

 private:
  Extras extras() const override { return {.pad_modes = true}; }
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& target) const override {
    const auto sizes = [&](int axis, std::vector<int> all) {
      return depthwise::useful_sizes(std::move(all), extent_to_tile(target, axis));
    };
    return {{"planes", &Params::planes, sizes(0, {1, 2, 4, 8})},
            {"rows", &Params::rows, sizes(1, {1, 2, 3, 4, 7, 8, 14, 28})},
            {"columns", &Params::columns, sizes(2, {1, 2, 3, 4})},
            {"channels", &Params::channels, channel_choices(target)},
            {"prefetch", &Params::prefetch, {1, 4, 9}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto design = design_of(target, params);
    if (!design || params.prefetch > 2 * design->axes.height.inputs()) return {};
    const auto time_us = depthwise::estimate_us(target, design->cost);
    if (!time_us) return {};
    return *time_us + (start_cycles(target, design->source) - launch_cycles) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Design design = design_of(target, params).value();
    const std::vector<Argument> arguments = prepare_input(target, design.source, builder);
    const Expr threads = count_tiles(p, builder.extents(), design.axes) * ceil_div(p.c, params.channels);
    builder.use_kernel_file("variants/quantized/depthwise.cu", design.axes, design.source, design.stores,
                            design.tile);
    builder.launch("quantized_depthwise", {.blocks = ceil_div(threads, tile_threads),
                                           .threads = tile_threads,
                                           .overlaps = true,
                                           .arguments = arguments});
    builder.pack_weights("quantized_depthwise_pack", p.d().filter * p.h().filter * design.tile.shifts *
                                                         round_up(p.w().filter, word_bytes) *
                                                         round_up(p.c, params.channels));
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_depthwise() { return std::make_unique<quantized::Depthwise>(); }

}  // namespace convtune
