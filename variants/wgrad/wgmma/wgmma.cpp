#include <algorithm>
#include <memory>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgrad/sums.h"
#include "variants/wgrad/wgmma/design.h"

namespace convtune::wgrad::hopper {
namespace {

// Coordinates of a tensor map are 32-bit, and so are the numbers of tiles. This leaves room for overhang.
constexpr int64_t most_coordinates = int64_t{1} << 30;
constexpr int most_taps = 128;

// The input or the gradient, as its tensor map sees it.
struct Operand {
  Like like;
  BufferRef buffer;
  Expr items, channels;
  std::array<Expr, 3> extents;
};

Operand operand_of(const Problem& p, const Extents& e, Like like) {
  Operand operand = like == Like::input ? Operand{like, {Slot::input}, e.n, p.c, e.in}
                                        : Operand{like, {Slot::gradient}, e.n, p.k, e.out};
  if (is_pointwise(p)) {
    operand.extents = {1, 1, e.in_pixels()};
    if (p.input().layout == Layout::nhwc)
      operand.extents[2] = e.in_pixels() * std::exchange(operand.items, 1);
  }
  return operand;
}

// Moves it to the workspace from `end` on, unless its rows are aligned.
void pad_rows(const Target& target, Operand& operand, Expr& end, PlanBuilder& builder) {
  const Tensor& input = target.problem.input();
  const int64_t cell = per_vector(input.type),
                width = widest_dividing(row_factor(target, operand.like), cell);
  if (width == cell) return;
  const auto& [d, h, w] = operand.extents;
  const bool is_planar = input.layout == Layout::nchw;
  const Expr length = is_planar ? w : operand.channels;
  const Expr rows = operand.items * d * h * (is_planar ? operand.channels : w);
  const Expr cells = rows * ceil_div(length, cell);
  const BufferRef copy{Slot::workspace, round_up(end, Expr(workspace_alignment))};
  builder.use_kernel_file("variants/wgrad/wgmma/pad_rows.cu", RowPadding{width});
  builder.launch("wgrad_pad_rows", {.blocks = ceil_div(cells, padding_threads),
                                    .threads = padding_threads,
                                    .overlaps = true,
                                    .arguments = {operand.buffer, copy, Integers{rows, length}}});
  operand.buffer = copy;
  end = copy.offset_bytes + 16 * cells;
}

InputMap map_of(const Problem& p, const Params& params, const Tiling& t, const Operand& operand) {
  const bool is_input = operand.like == Like::input;
  const auto axis = [](Dim dim, const Expr& extent, int64_t box, int64_t step = 1) {
    return MapAxis{dim, extent, static_cast<int>(box), static_cast<int>(step)};
  };
  const auto spatial = [&](int a) {
    return axis(spatial_dims[a], operand.extents[a], is_input ? t.axes[a].box : t.axes[a].tile,
                is_input ? t.axes[a].step : 1);
  };
  const int64_t row = (is_input ? t.patch : t.gradient).row_bytes / size_of(p.input().type);
  const MapAxis items = axis(Dim::n, operand.items, t.items);
  if (p.input().layout == Layout::nhwc) {
    const MapAxis channels = axis(Dim::channel, operand.channels, row);
    if (t.items > 1) return {{channels, items, spatial(2), spatial(0), spatial(1)}, true, operand.buffer};
    return {{channels, spatial(2), spatial(0), spatial(1), items}, true, operand.buffer};
  }
  const MapAxis width = axis(Dim::w, operand.extents[2], row),
                channels = axis(Dim::channel, operand.channels, is_input ? t.channels : params.columns);
  if (is_input) return {{width, spatial(1), spatial(0), channels, items}, false, operand.buffer};
  return {{width, channels, spatial(1), spatial(0), items}, true, operand.buffer};
}

SplitSums sums_of(const Target& target, const Design& design) {
  const auto bias_from = static_cast<BiasFrom>(design.tiling.bias_from);
  if (bias_from == BiasFrom::none) return split_sums(target, design.parts);
  return split_sums(target, design.parts,
                    design.parts * (bias_from == BiasFrom::input ? design.tap_boxes : 1));
}

void require_sizes(const Problem& p, const Tiling& t, int64_t splits, PlanBuilder& builder) {
  const Extents& e = builder.extents();
  builder.require(e.n * max(e.in_pixels(), e.out_pixels()) <= most_coordinates);
  require_short_sums(p, splits, builder);
  if (t.strip > 1) builder.require(equals(e.out[1] % t.axes.h.tile, 0));
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    if (t.is_flat != 0) builder.require(equals(e.in[a], e.out[a]));
    if (t.sums(BiasFrom::input))
      builder.require(e.in[a] + axis.pad <=
                      e.out[a] * axis.stride + t.axes[a].first_bias_tap * axis.dilation);
  }
}

class Wgmma final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.wgmma"; }
  std::string summary() const override { return "weight gradients of dense layers, by Hopper's products"; }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (!target.device.is_host() && target.device.compute_capability != 90) return Support::no("needs sm_90");
    if (p.op != Op::wgrad) return Support::no("computes only wgrad");
    const bool is_planar = p.input().layout == Layout::nchw;
    if (p.arithmetic == Arithmetic::f32 || (p.arithmetic == Arithmetic::tf32 && !is_planar))
      return Support::no("needs f16, bf16, or tf32 in nchw");
    const auto is_wide = [](int64_t channels) { return channels >= 16 && channels % 8 == 0; };
    if (p.groups > 1 && !(is_wide(p.c_per_group()) && is_wide(p.k_per_group())))
      return Support::no("needs multiples of 8 channels in each of several groups, and at least 16");
    if (p.k < 8 || p.c * (is_planar ? p.taps() : 1) < 8)
      return Support::no("needs at least 8 channels on either side; in nchw, the input's taps count too");
    if (p.w().stride > BoxedTensor::longest_step)
      return Support::no("needs a stride of at most 8 along a row");
    const auto is_near = [](const Axis& axis) { return axis.reach() <= most_coordinates; };
    if (p.n * std::max(p.in_pixels(), p.out_pixels()) > most_coordinates ||
        !std::ranges::all_of(p.axes, is_near))
      return Support::no("needs at most 2^30 pixels");
    return Support::yes();
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }

  Space<Params> space(const Target& target) const override {
    std::vector<int> taps;
    for (int count = 1; count <= most_taps; ++count) {
      if (tap_box(target.problem, count)) taps.push_back(count);
    }
    return {{"taps", &Params::taps, taps},
            {"products", &Params::products, {1, 2, 3, 4, 5, 7}},
            {"warpgroups", &Params::warpgroups, {1, 2, 3, 4, 5}},
            {"columns", &Params::columns,
             geometry::even_sizes(target.problem.k_per_group(), {32, 64, 96, 128, 192, 256}, 8)},
            {"points", &Params::points, {64, 128, 256}},
            {"cluster", &Params::cluster, {1, 2, 3, 4, 6, 8}},
            {"joins", &Params::joins, {0, 1}},
            {"strips", &Params::strips, {0, 1}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<Design> design = design_of(target, params);
    if (!design || design->panels * design->parts * params.cluster > most_coordinates) return {};
    return design->cycles / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Design design = design_of(target, params).value();
    const SplitSums sums = sums_of(target, design);
    require_sizes(p, design.tiling, design.parts * params.cluster, builder);

    Operand input = operand_of(p, builder.extents(), Like::input),
            gradient = operand_of(p, builder.extents(), Like::gradient);
    Expr workspace_end = sums.workspace_bytes();
    pad_rows(target, input, workspace_end, builder);
    pad_rows(target, gradient, workspace_end, builder);

    builder.use_kernel_file("variants/wgrad/wgmma/products.cu", design.tiling, sums);
    builder.launch("wgrad_wgmma", {.blocks = design.panels * design.parts * params.cluster,
                                   .threads = 128 * (params.warpgroups + 1),
                                   .shared_bytes = design.tiling.shared_bytes,
                                   .cluster = params.cluster,
                                   .overlaps = true,
                                   .arguments = {with_gradient(), map_of(p, params, design.tiling, input),
                                                 map_of(p, params, design.tiling, gradient),
                                                 BufferRef{Slot::second_output}}});
    finish_sums(sums, builder);
    builder.plan().workspace_bytes = workspace_end;
  }
};

}  // namespace
}  // namespace convtune::wgrad::hopper

namespace convtune {

std::unique_ptr<Variant> make_wgrad_wgmma() { return std::make_unique<wgrad::hopper::Wgmma>(); }

}  // namespace convtune
