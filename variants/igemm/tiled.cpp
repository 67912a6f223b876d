#include <algorithm>
#include <memory>

#include "variants/f32_terms.h"
#include "variants/igemm/tiled_shape.h"
#include "variants/kernel_variant.h"

namespace convtune::igemm {
namespace {

using Params = TiledParams;

// Checks that need no tiling, which rule out most of the space.
bool is_plausible(const Problem& p, const Params& params) {
  if (params.warps() < 4 || params.warps() > 16) return false;
  const int64_t step_products =
      params.pixels / 8 * params.columns / 16 * (p.arithmetic == Arithmetic::f32 ? 3 : 1);
  if (step_products * params.depth > 200) return false;
  // No slice or split may be left without channels, and a longer chunk must not just add zeros.
  const int64_t steps = ceil_div(p.c_per_group(), step_channels(p));
  const int64_t chunk_steps = params.slices * params.depth;
  const int64_t split_steps = round_up(ceil_div(steps, params.splits), chunk_steps);
  return split_steps * (params.splits - 1) < steps && 3 * split_steps * params.splits <= 4 * steps;
}

bool is_useful(const Target& target, const Params& params, const TiledShape& shape) {
  const Problem& p = target.problem;
  const Tiling& tiling = shape.tiling;
  const int64_t columns = p.k_per_group() * tiling.grid.product(&GridAxis::merged_phases);
  if (shape.blocks_per_sm == 0 || params.stages > shape.slabs + (params.stages == 6 ? 2 : 1)) return false;
  if (shape.load_rounds * per_vector(p.input().type) / shape.load_channels > 80 || shape.load_rounds > 20)
    return false;
  if (params.block_columns() >= columns + 16 * params.column_warps && params.block_columns() > 16)
    return false;
  if (params.block_pixels() >= 2 * tiling.points() && params.block_pixels() > 64) return false;
  if (p.output().layout == Layout::nchw && params.block_columns() % tiling.grid.axes.w.merged_phases() != 0)
    return false;
  // Splits pay for a second kernel, so they are only for layers that would leave SMs idle.
  return params.splits == 1 || tiling.boxes * shape.panels <= std::max(2 * target.device.sm_count, 64);
}

Expr count_boxes(const Tiling& tiling, const Extents& e) {
  const Triple<int64_t> tile{tiling.patch.d.tile, tiling.patch.h.tile, tiling.patch.w.tile};
  return ceil_div(e.n, tiling.items) *
         (tiling.flat ? ceil_div(e.out_pixels(), tile.w) : count_boxes(tiling.grid.axes, tile, e));
}

// The numbers of trailing axes whose phases can be merged, each with an effect of its own.
std::vector<int> merge_choices(const Problem& p) {
  std::vector<int> choices{0};
  for (int axes = 1; p.is_transposed() && axes <= 3 && can_merge(p.axes[3 - axes]); ++axes) {
    if (p.axes[3 - axes].stride > 1) choices.push_back(axes);
  }
  return choices;
}

class Tiled final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "igemm.tiled"; }
  std::string summary() const override {
    return "multi-stage implicit GEMM on tensor cores for conv, and deconv by phase, with many channels";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = supports_tensor_cores(p); !support) return support;
    if (p.c_per_group() < step_channels(p))
      return Support::no("needs at least 32 bytes of input channels in a group");
    return Support::yes();
  }

 protected:
  Space<Params> space(const Target& target) const override {
    return {{"pixels", &Params::pixels, {16, 32, 56, 64}},
            {"columns", &Params::columns, {16, 32, 48, 64, 80}},
            {"pixel_warps", &Params::pixel_warps, {1, 2, 4, 8}},
            {"column_warps", &Params::column_warps, {1, 2, 4}},
            {"slices", &Params::slices, {1, 2, 4, 8}},
            {"depth", &Params::depth, {1, 2, 3, 4}},
            {"stages", &Params::stages, {2, 3, 4, 6}},
            {"splits", &Params::splits, {1, 2, 4, 8}},
            {"merged_axes", &Params::merged_axes, merge_choices(target.problem)}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    if (!is_plausible(target.problem, params)) return {};
    const TiledShape shape(target, params);
    if (!is_useful(target, params, shape)) return {};
    return estimate_cycles(target, params, shape) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    require_f32_terms(p, fewest_f32_terms, builder);
    const Extents& e = builder.extents();
    const TiledShape shape(target, params);
    builder.use_kernel_file("variants/igemm/tiled.cu", shape.tiling.grid.axes,
                            static_cast<const TiledBox&>(shape.tiling),
                            static_cast<const TiledLayout&>(shape));

    if (shape.tiling.flat) {
      for (int axis = 0; axis < 3; ++axis) builder.require(equals(e.in[axis], e.out[axis]));
    }
    builder.pack_weights("igemm_tiled_pack", shape.panels * shape.slabs * shape.slab_bytes);
    builder.launch("igemm_tiled", {.blocks = count_boxes(shape.tiling, e) * shape.panels,
                                   .threads = static_cast<int>(32 * params.warps()),
                                   .shared_bytes = shape.shared_bytes,
                                   .overlaps = true});
    if (params.splits > 1) {
      const Expr outputs = e.n * e.out_pixels() * p.k;
      builder.reserve_workspace(outputs * (4 * params.splits));
      builder.launch("igemm_tiled_sum_splits", {.blocks = ceil_div(outputs, sum_threads * shape.sum_width),
                                                .threads = sum_threads,
                                                .overlaps = true});
    }
  }
};

}  // namespace
}  // namespace convtune::igemm

namespace convtune {

std::unique_ptr<Variant> make_igemm_tiled() { return std::make_unique<igemm::Tiled>(); }

}  // namespace convtune
