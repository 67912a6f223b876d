#include "variants/patch/patch_variant.h"
#include "variants/f32_terms.h"
#include "variants/patch/designer.h"

namespace convtune::patch {
namespace {

// Of three tf32 products, a term is off by at most 2^-21. The f32 bound allows 2^-23 * sqrt(terms).
constexpr int64_t fewest_f32_terms = 16;

// Whether a zero that pads the weights can meet a real input.
bool has_zero_weights(const Design& design, const CostedPath& path) {
  const int64_t window_taps = design.windows.d.taps * design.windows.h.taps * design.row().taps;
  return path.has_zero_weights || design.columns.bundle_groups > 1 ||
         window_taps * design.columns.phases > design.problem().taps();
}

// As Shape::tiles() in tile.cuh.
Expr count_tiles(const Design& design, const Extents& extents) {
  const bool has_depth = design.problem().rank == 3;
  std::array<Expr, 3> out = extents.out;
  if (design.joined_rows) out = {out[0], 1, out[1] * out[2]};
  if (!has_depth) out[0] = extents.n;
  Expr count = has_depth ? extents.n : 1;
  for (int axis = 0; axis < 3; ++axis)
    count = count * design.windows[axis].tiles(out[axis], design.tile[axis]);
  return count;
}

}  // namespace

Support PatchVariant::supports_layer(const Target& target) const {
  const Problem& p = target.problem;
  if (!p.has_weights()) return Support::no("computes conv and deconv only");
  if (p.input().layout == Layout::gnhwc || p.output().layout == Layout::gnhwc)
    return Support::no("needs nhwc or nchw");
  if (p.groups > 1 && p.c == p.groups && p.k == p.groups)
    return Support::no("would multiply mostly zeros on a depthwise layer");
  if (p.arithmetic == Arithmetic::f32 && terms_per_output(p) < fewest_f32_terms)
    return Support::no("meets the f32 bound with tf32 products only on sums of 16 terms or more");
  if (p.taps() > 4096 || p.weight_elements() > int64_t{1} << 24)
    return Support::no("needs at most 4096 taps and 2^24 weights");
  for (const Axis& axis : p.axes) {
    if (axis.span() > 4096 || axis.stride > 64 || std::abs(axis.pad) > 1 << 20)
      return Support::no("needs a span of at most 4096, a stride of at most 64 and a pad of at most 2^20");
  }
  if (Support channels = supports_channels(p); !channels) return channels;
  // The smallest patch tells whether any fits.
  for (const int weights : {in_registers, in_shared, streamed}) {
    for (const int strip : {1, 2}) {
      if (estimate_us(target, {strip, 8, 1, 1, 1, weights, 1, unstaged, no_axes})) return Support::yes();
    }
  }
  return Support::no(
      "needs the input under 16 outputs to fit in shared memory, and its filter in one kernel");
}

Space<Params> PatchVariant::space(const Target& target) const {
  using Values = std::vector<int>;
  return {{"strip", &Params::strip, {1, 2, 3, 4, 7, 8}},
          {"columns", &Params::columns, {8, 16, 24, 32, 40, 48, 56, 64}},
          {"column_warps", &Params::column_warps, {1, 2, 3, 4, 5, 6, 7, 8, 9}},
          {"pixel_warps", &Params::pixel_warps, {1, 2, 4, 8}},
          {"jobs", &Params::jobs, {1, 2, 3, 4, 8}},
          {"weights", &Params::weights, {in_registers, in_shared, streamed}},
          {"stages", &Params::stages, {1, 2, 3}},
          {"staged", &Params::staged, {unstaged, aligned_stage, ragged_stage}},
          {"shift", &Params::shift,
           target.problem.is_transposed() ? Values{no_axes, slow_axes, all_axes} : Values{no_axes}}};
}

std::optional<double> PatchVariant::estimate_us(const Target& target, const Params& params) const {
  if (params.column_warps * params.pixel_warps > 16 || params.strip * params.columns > 256)
    return std::nullopt;
  const auto design = design_for(target, params);
  const auto path = design ? path_for(*design) : std::nullopt;
  const auto occupancy = path ? occupancy_of(*design, *path) : std::nullopt;
  if (!occupancy) return std::nullopt;
  return patch::estimate_us(*design, *path, *occupancy);
}

void PatchVariant::describe(const Target& target, const Params& params, PlanBuilder& builder) const {
  require_f32_terms(target.problem, fewest_f32_terms, builder);
  const Design design = design_for(target, params).value();
  CostedPath path = path_for(design).value();
  path.has_zero_weights = has_zero_weights(design, path);
  const Residence occupancy = occupancy_of(design, path).value();
  const Columns& columns = design.columns;

  const auto& [depth, height, width] = design.windows;
  const Grid grid{{depth, height, width}, design.tile, design.joined_rows, design.joins_runs()};
  const auto use_file = [&](const auto& layout) {
    builder.use_kernel_file("variants/patch/" + method_ + ".cu", grid, columns, design.stores,
                            static_cast<const InputPath&>(path), static_cast<const Occupancy&>(occupancy),
                            layout);
  };
  std::visit(use_file, path.layout);
  builder.pack_weights("patch_" + method_ + "_pack",
                       columns.blocks * params.column_warps * slice_bytes(design, path));
  const Expr blocks_per_column =
      min(count_tiles(design, builder.extents()), Expr(occupancy.blocks_per_column));
  builder.launch("patch_" + method_, {.blocks = blocks_per_column * columns.blocks,
                                      .threads = static_cast<int>(warp_size * design.warps()),
                                      .shared_bytes = occupancy.shared_bytes,
                                      .overlaps = true});
}

}  // namespace convtune::patch
