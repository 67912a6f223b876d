#include <algorithm>
#include <memory>

#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgmma/design/design.h"

namespace convtune::wgmma {
namespace {

// Coordinates of a tensor map are 32-bit, and so are the numbers of tiles. This leaves room for overhang.
constexpr int64_t most_coordinates = int64_t{1} << 30;

// The numbers of trailing axes whose phases can be merged, each with an effect of its own.
std::vector<int> merge_choices(const Problem& p, bool column_rows = false) {
  std::vector<int> choices{0};
  if (can_stack_planes(p) && !column_rows) choices.push_back(1);
  for (int axes = 1; p.is_transposed() && axes <= 3 && can_merge(p.axes[3 - axes]); ++axes) {
    if (p.axes[3 - axes].stride > 1) choices.push_back(axes);
  }
  return choices;
}

// What the width of a product of so many columns is a multiple of.
int width_unit(const Problem& p, int64_t columns) {
  return is_integer(p.factor_type()) && columns > 24 ? 16 : 8;
}

// Widths that cut the columns evenly, for each choice of merged phases.
std::vector<int> column_widths(const Target& target) {
  std::vector<int> widths;
  for (const int merged_axes : merge_choices(target.problem)) {
    const int64_t columns = Form(target, merged_axes).columns;
    for (const int width : geometry::even_sizes(
             columns, {16, 32, 64, 96, 128, 160, 192, 224, 256},
             columns > 64 || target.problem.moment_groups > 0 ? 32 : width_unit(target.problem, columns)))
      widths.push_back(width);
  }
  return geometry::sorted_once(widths);
}

bool suits_depth(const Target& target, const Form& form, const Block& block) {
  const int64_t bytes = form.depth * form.element_bytes;
  const auto is_exact = [&](int64_t chunk) {
    return form.is_gathered() || target.problem.groups == 1 || bytes % chunk == 0;
  };
  const auto wastes_little = [&](int64_t chunk) {
    return is_exact(chunk) && 8 * round_up(bytes, chunk) <= 9 * round_up(bytes, 32);
  };
  return wastes_little(block.chunk) && (block.chunk > 32 || !wastes_little(64));
}

// Checks that need no tile, which rule out most of the space.
bool is_plausible(const Target& target, const Form& form, const Block& block) {
  if (block.warpgroups == 1 && block.sharing != share_weights) return false;
  // Integers have fewer widths of products, and a split would round their sums.
  const bool has_instruction = block.product_width() <= 24 || block.product_width() % 16 == 0;
  if (is_integer(target.problem.factor_type()) && (!has_instruction || block.splits > 1)) return false;
  // The tensor cores would idle while the warpgroup whose turn it is adds up its short sums.
  if (block.has_short_sums && !block.overlaps_runs() && block.sharing == take_turns) return false;
  if (block.sums() > 208 || block.threads() > 512 || !suits_depth(target, form, block)) return false;
  if (form.stacks_planes &&
      (block.columns != form.columns || block.sharing == share_patches || block.splits > 1))
    return false;
  const int64_t column_tiles = ceil_div(form.columns, block.tile_columns());
  const int64_t least_columns =
      round_up(form.columns, block.column_rows                  ? 64
                             : target.problem.moment_groups > 0 ? 32
                                                                : width_unit(target.problem, form.columns));
  if (3 * column_tiles * block.tile_columns() > 4 * least_columns) return false;
  if (block.tile_points() >= 2 * form.points() && block.tile_points() > (block.column_rows ? 16 : 64))
    return false;
  // The phases of a planar row must meet in one pass over the staging.
  const int64_t row_phases = form.planar_output ? form.axes.w.merged_phases : 1;
  if (block.columns % row_phases != 0 || std::min(block.columns, staging_side) % row_phases != 0)
    return false;

  const int64_t sms = std::max(target.device.sm_count, 16);
  const int64_t tiles = ceil_div(form.points(), block.tile_points()) * column_tiles * target.problem.groups *
                        form.product(&FormAxis::tile_phases);
  if (block.splits > 1)
    return block.sharing != take_turns && tiles * block.splits <= 2 * sms && block.sums() <= 64;
  if (block.sharing == take_turns && tiles <= target.device.sm_count) return false;
  // Small tiles are for layers that would otherwise leave SMs idle.
  return tiles <= 8 * sms || block.pixels >= 128 || block.sums() >= 64;
}

Triple<Expr> extents_after_joining(const Form& form, const Extents& e, const std::array<Expr, 3>& own) {
  if (form.joined_axes == 0) return {own[0], own[1], own[2]};
  return {1, 1, e.in_pixels() * (form.joined_axes > 3 ? e.n : 1)};
}

InputMap input_map(const Target& target, const Form& form, const Design& design, const Extents& e) {
  const Triple<Expr> in = form.window_is_item ? Triple<Expr>{1, 1, 1} : extents_after_joining(form, e, e.in);
  const auto axis = [&](Dim dim, const Expr& extent, int64_t box, int64_t step = 1) {
    return MapAxis{dim, extent, static_cast<int>(box), static_cast<int>(box > 1 ? step : 1)};
  };
  const MapAxis channels = axis(
      Dim::channel, form.depth * target.problem.groups,
      std::min(design.block.chunk, form.load_kind == turn_rows ? slice_bytes : 128) / form.element_bytes);
  const MapAxis items = axis(Dim::n, form.joined_axes > 3 ? 1 : e.n, design.tiling.items);
  if (form.load_kind == copy_slabs)
    return {{axis(Dim::w, in.w, 64), channels, items, axis(Dim::d, 1, 1), axis(Dim::h, 1, 1)}};
  const auto spatial = [&](int a, int64_t box) {
    return axis(spatial_dims[a], in[a], box, form.window_is_item ? 1 : form.axes[a].step);
  };
  const MapAxis depth = spatial(0, design.tiling.axes.d.patch),
                height = spatial(1, design.tiling.axes.h.patch);
  if (form.load_kind == turn_rows)
    return {{axis(Dim::w, in.w, design.loads.box_width), channels, depth, items, height}, false};
  return {{channels, spatial(2, design.loads.box_width), depth, items, height}};
}

// Its box is one chunk of a warpgroup's columns, in their ColumnOrder.
WeightMap weight_map(const Problem& p, const Design& design) {
  const ColumnOrder& order = design.pipeline.columns;
  const auto [inner, middle, outer] = order;
  return {.extents = {p.c, inner, middle, outer, p.k / order.period()},
          .strides = {1, p.c, outer * inner * p.c, inner * p.c, order.period() * p.c},
          .box = {design.block.chunk / size_of(p.input().type), inner, middle, outer,
                  design.block.columns / order.period()}};
}

Expr count_tiles(const Form& form, const Design& design, const Extents& e) {
  const Triple<Expr> out = extents_after_joining(form, e, e.out);
  Expr tiles = ceil_div(form.joined_axes > 3 ? 1 : e.n, design.tiling.items) * design.panels;
  for (int a = 0; a < 3; ++a) {
    const FormAxis& axis = form.axes[a];
    tiles = tiles *
            ceil_div(out[a] + axis.shift, axis.tile_phases * axis.merged_phases * design.tiling.axes[a].tile);
  }
  return tiles;
}

void require_sizes(const Problem& p, const Form& form, PlanBuilder& builder) {
  const Extents& e = builder.extents();
  builder.require(e.n * max(e.in_pixels(), e.out_pixels()) / (form.window_is_item ? p.taps() : 1) <=
                  most_coordinates);
  for (int a = 0; a < 3; ++a) {
    if (form.joined_axes > 0) builder.require(equals(e.in[a], e.out[a]));
    if (form.window_is_item) builder.require(equals(e.in[a], p.axes[a].filter));
    if (form.window_is_depth)
      builder.require((e.out[a] - 1) * p.axes[a].stride + p.axes[a].filter <= e.in[a]);
  }
}

// A warp must store whole vectors of one item, and no two of its lanes may add to one channel's totals.
bool can_take_moments(const Problem& p, const Form& form, const Design& design) {
  return design.block.splits == 1 && design.store_width == moments_width &&
         (form.columns == p.k_per_group() || form.stacks_planes || p.k_per_group() >= staging_side);
}

void join_moments(const Problem& p, const Expr& warps, PlanBuilder& builder) {
  const Expr& items = builder.extents().n;
  builder.reserve_workspace(items * (p.k / strand_channels(p.k / p.moment_groups)) * warps *
                            strand_sums_bytes);
  builder.launch("wgmma_join_moments",
                 {.blocks = items * p.moment_groups,
                  .threads = joining_threads,
                  .shared_bytes = joining_threads / 32 * strand_sums_bytes,
                  .overlaps = true,
                  .arguments = {Routing{}, BufferRef{Slot::second_output}, Integers{warps}}});
}

class Wgmma final : public KernelVariant<Params> {
 public:
  explicit Wgmma(bool column_rows) : column_rows_(column_rows) {}

  std::string name() const override { return column_rows_ ? "wgmma.column_rows" : "wgmma.pixel_rows"; }
  std::string summary() const override {
    return column_rows_ ? "Hopper's products of 64 output channels by up to 256 pixels, for dense layers"
                        : "Hopper's products of 64 pixels by up to 256 output channels, for dense layers";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (!target.device.is_host() && target.device.compute_capability != 90) return Support::no("needs sm_90");
    if (!p.has_weights()) return Support::no("computes only conv and deconv");
    if (p.arithmetic == Arithmetic::f32) return Support::no("needs f16, bf16, tf32 or an 8-bit type");
    if (p.has(QuantKey::x_zero)) return Support::no("takes no x_zero, since its copies pad with zeros");
    if (p.output().type == DType::i32) return Support::no("gives no i32");
    if (p.input().layout == Layout::gnhwc || p.output().layout == Layout::gnhwc)
      return Support::no("needs nhwc or nchw");
    const Form form(target, merge_choices(p, column_rows_).back());
    if (form.depth * form.element_bytes < 32)
      return Support::no(
          "needs at least 32 bytes of input channels in a group, or in the window of a patch embedding");
    if (is_8_bit(p.factor_type()) && (p.own_input_type || form.load_kind != copy_pixels))
      return Support::no("needs 8-bit values stored as such, in nhwc and in multiples of 16 bytes");
    if (p.moment_groups > 0 && (p.output().layout != Layout::nhwc || form.store_width != moments_width))
      return Support::no("gives moments only of 16-bit nhwc, in aligned multiples of 8 channels");
    if (column_rows_ && form.columns <= 32)
      return Support::no("needs more than 32 output channels in a group");
    if (p.n * std::max(p.in_pixels(), p.out_pixels()) / (form.window_is_item ? p.taps() : 1) >
        most_coordinates)
      return Support::no("needs at most 2^30 pixels");
    if (p.weight_elements() * form.element_bytes > most_coordinates)
      return Support::no("needs at most 1 GiB of weights");
    return Support::yes();
  }

 protected:
  Extras extras() const override { return {.shuffled_vectors = true, .moments = true}; }

  Bytes bytes() const override { return Bytes::products_and_output; }

  Space<Params> space(const Target& target) const override {
    const std::vector<int> rows{64, 128, 192, 256};
    return {
        {"pixels", &Params::pixels,
         column_rows_ ? std::vector{16, 32, 56, 64, 80, 96, 104, 112, 128, 160, 192, 208, 224, 256} : rows},
        {"columns", &Params::columns, column_rows_ ? rows : column_widths(target)},
        {"warpgroups", &Params::warpgroups, {1, 2, 3}},
        {"sharing", &Params::sharing, {share_weights, share_patches, take_turns}},
        {"chunk", &Params::chunk, {128, 64, 32}},
        {"loaders", &Params::loaders, Form(target, 0).is_copied() ? std::vector{1} : std::vector{3, 7}},
        {"splits", &Params::splits, {1, 2, 4, 8}},
        {"merged_axes", &Params::merged_axes, merge_choices(target.problem, column_rows_)}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Form form(target, params.merged_axes);
    const Block block = block_of(target.problem, form, params);
    const auto design = is_plausible(target, form, block) ? design_of(target, form, block) : std::nullopt;
    if (!design || design->patches_per_tile() < params.splits) return {};
    if (target.problem.moment_groups > 0 && !can_take_moments(target.problem, form, *design)) return {};
    if (design->panels * design->panel_bytes() > most_coordinates ||
        design->panels * design->boxes > most_coordinates)
      return {};
    return estimate_cycles(target, form, *design) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Form form(target, params.merged_axes);
    const Design design = design_of(target, form, block_of(target.problem, form, params)).value();
    const std::string kernel = form.is_copied()      ? "copied"
                               : form.is_gathered()  ? "gathered"
                               : form.is_rewritten() ? "rewritten"
                                                     : "turned";
    builder.use_kernel_file("variants/wgmma/" + kernel + ".cu", design.tiling, design.loads, design.pipeline);
    const Expr tiles = count_tiles(form, design, builder.extents());
    require_sizes(target.problem, form, builder);
    builder.require(tiles * params.splits <= most_coordinates);
    const bool is_matrix = design.pipeline.weights_are_matrix != 0;
    builder.pack_weights("wgmma_pack", is_matrix ? target.problem.weight_elements() * form.element_bytes
                                                 : design.panels * design.panel_bytes());
    Launch launch{.blocks = params.splits > 1 ? tiles * params.splits : min(tiles, design.most_blocks),
                  .threads = static_cast<int>(design.block.threads()),
                  .shared_bytes = design.pipeline.shared_bytes,
                  .cluster = params.splits,
                  .overlaps = true};
    if (!form.is_gathered())
      launch.arguments.emplace_back(input_map(target, form, design, builder.extents()));
    if (is_matrix) launch.arguments.emplace_back(weight_map(target.problem, design));
    builder.launch(is_matrix ? "wgmma_matrix" : "wgmma_" + kernel, launch);
    if (target.problem.moment_groups > 0)
      join_moments(target.problem, launch.blocks * 4 * params.warpgroups, builder);
  }

 private:
  Block block_of(const Problem& p, const Form& form, const Params& params) const {
    const int64_t met = form.stacks_planes ? p.axes[0].filter : form.axes.d.terms;
    return {params, column_rows_, p.arithmetic == Arithmetic::e4m3,
            static_cast<double>(met) / static_cast<double>(form.axes.d.terms)};
  }

  bool column_rows_;
};

}  // namespace
}  // namespace convtune::wgmma

namespace convtune {

std::unique_ptr<Variant> make_wgmma_column_rows() { return std::make_unique<wgmma::Wgmma>(true); }
std::unique_ptr<Variant> make_wgmma_pixel_rows() { return std::make_unique<wgmma::Wgmma>(false); }

}  // namespace convtune
