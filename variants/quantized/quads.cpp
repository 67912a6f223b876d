#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

constexpr int64_t word_bytes = 4, product_pixels = 32, most_filter = 15, banks = 32;
constexpr double most_unrolled = 2500;

struct Params {
  int rows, columns, channels;
};

struct Design {
  depthwise::AxisTiles axes;
  WordPlanes planes;
  depthwise::Cost cost;
};

int64_t piece_bytes(const Target& target) {
  return std::min(depthwise::widest_vector(target, Like::input, target.problem.c),
                  depthwise::widest_vector(target, Like::output, target.problem.c));
}

Design design_of(const Target& target, const Params& params) {
  const Problem& p = target.problem;
  Design design{tile_axes(target, 1, params.rows, params.columns)};
  const auto& [depth, height, width] = design.axes;
  const int64_t words = params.channels / word_bytes, threads = 32 * words;
  WordPlanes& planes = design.planes;
  planes.items = std::min(product_pixels / params.columns, p.rank == 1 ? 1 : p.n);
  planes.quads = ceil_div(width.filter + 1, 4);
  planes.piece = piece_bytes(target) / word_bytes;
  // The last pair's quads reach beyond its row. The pitch puts the pieces of adjacent pixels in all banks.
  const int64_t pixels = height.inputs() * planes.items * width.inputs();
  planes.pitch = round_up(pixels + 3, banks) + ceil_div(banks, words);

  const int64_t filter_quads = height.filter * planes.quads,
                outputs = planes.items * params.rows * params.columns;
  const double products =
      real(depthwise::count_products(height) * ceil_div(filter_quads, 2)) / real(height.filter);
  const double reads = real(2 * height.inputs() * planes.quads), moved_words = real(pixels + outputs) / 32;
  const double blocks = count_tiles(p, design.axes, planes.items) * real(ceil_div(p.c, params.channels));
  // A run of channels that starts or ends within a sector shares it with another block.
  const bool splits_sectors = params.channels < p.c && std::gcd(p.c, params.channels) % 32 != 0;
  design.cost = {
      .blocks = blocks,
      .threads = threads,
      .registers = std::max<int64_t>(40 + filter_quads + 4 * height.filter,
                                     32 + filter_quads + std::min<int64_t>(pixels / 28, 48)),
      .shared_bytes = params.channels * planes.pitch,
      .instructions = 180 + real(2 * filter_quads) + products + reads +
                      params.rows * (2 + 4 * finishing_instructions(p)) +
                      moved_words * (1 + 6 / real(planes.piece)),
      .l1_cycles = reads + 2 * params.rows + moved_words * (1 + 128.0 / params.channels),
      .tensor_products = products,
      .l2_bytes = blocks * real((pixels + outputs) * (params.channels + (splits_sectors ? 16 : 0))),
      .round_trips = 1.5};
  planes.blocks_per_sm = depthwise::resident_blocks(target.device, design.cost);
  return design;
}

class Quads final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.quads"; }
  std::string summary() const override {
    return "8-bit depthwise in nhwc, as banded matrices on tensor cores";
  }
  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = has_integer_bands(p, Layout::nhwc); !support) return support;
    if (!is_8_bit(p.output().type)) return Support::no("needs an 8-bit output");
    if (piece_bytes(target) < word_bytes) return Support::no("needs aligned multiples of 4 channels");
    if (p.h().stride > 1 || p.w().stride > 1) return Support::no("needs a stride of 1");
    if (p.d().filter > 1 || std::max(p.h().filter, p.w().filter) > most_filter)
      return Support::no("needs a filter of one plane, and of at most 15x15");
    return Support::yes();
  }

 private:
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& target) const override {
    using depthwise::useful_sizes;
    return {{"rows", &Params::rows, useful_sizes({4, 7, 10, 14, 19, 28}, extent_to_tile(target, 1))},
            {"columns", &Params::columns, useful_sizes({8, 10, 14, 16, 28, 32}, extent_to_tile(target, 2))},
            {"channels", &Params::channels, useful_sizes({16, 32, 48, 64}, target.problem.c)}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Design design = design_of(target, params);
    if (!depthwise::compiles_quickly(target, design.cost.instructions, most_unrolled)) return {};
    return depthwise::estimate_us(target, design.cost);
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Design design = design_of(target, params);
    builder.use_kernel_file("variants/quantized/quads.cu", design.axes, design.planes);
    builder.launch("quantized_quads",
                   {.blocks = count_tiles(p, builder.extents(), design.axes, design.planes.items) *
                              ceil_div(p.c, params.channels),
                    .threads = static_cast<int>(design.cost.threads),
                    .shared_bytes = design.cost.shared_bytes,
                    .overlaps = true});
    builder.pack_weights("quantized_quads_pack",
                         round_up(p.k, params.channels) * p.h().filter * (4 * design.planes.quads + 1));
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_quads() { return std::make_unique<quantized::Quads>(); }

}  // namespace convtune
