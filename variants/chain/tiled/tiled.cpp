#include <memory>

#include "ops/chain/parts.h"
#include "variants/chain/common/stage_list.h"
#include "variants/chain/tiled/design.h"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

using chain::Params;

bool covers_own_input(const Axis& axis) {
  return axis.stride == 1 && axis.pad >= 0 && axis.pad < axis.span();
}

class TiledChain final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "chain.tiled"; }
  std::string summary() const override {
    return "all stages of a thin chain on one tile, on tensor cores, with the halo recomputed";
  }
  Support supports_layer(const Target& target) const override {
    if (Support support = chain::supports_tiles(target); !support) return support;
    for (const Problem& stage : target.problem.stages) {
      if (adds_own_input(stage) && !std::ranges::all_of(stage.axes, covers_own_input))
        return Support::no("takes residual=input only where the filter's window covers that input");
    }
    return Support::yes();
  }

 private:
  Extras extras() const override { return {.chains = true}; }

  Space<Params> space(const Target& target) const override {
    const bool is_line = target.problem.h().out == 1;
    return {
        {"tile_h", &Params::tile_h, is_line ? std::vector{1} : std::vector{1, 2, 4, 8, 12, 16, 24, 32}},
        {"tile_w", &Params::tile_w,
         is_line ? std::vector{8, 16, 32, 48, 64, 96, 112, 128, 176, 192, 240, 256, 304, 384, 432, 496, 512}
                 : std::vector{4, 8, 16, 24, 32, 48, 64}},
        {"threads", &Params::threads, {128, 256, 512}},
        {"blocks", &Params::blocks, {1, 2, 3, 4}},
        {"rows", &Params::rows, {2, 4, 8}},
        {"merged", &Params::merged, chain::mergeable_rows(target.problem.stages.back())}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto design = chain::design_for(target, params);
    return design ? std::optional(chain::estimated_us(target, params, *design)) : std::nullopt;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const chain::ChainDesign design = chain::design_for(target, params).value();
    builder.use_kernel_file("variants/chain/tiled/tiled.cu", design, chain::stage_list(target));
    builder.launch("chain_tiled", {.blocks = p.n * design.tiles_h * design.tiles_w,
                                   .threads = params.threads,
                                   .shared_bytes = chain::shared_bytes_of(design),
                                   .overlaps = true,
                                   .arguments = {Routing{}, chain::stage_operands(p)}});
    for (int s = 0; s < design.count; ++s)
      builder.pack_stage("chain_tiled_pack", s + 1, design.stages[s].weights_start,
                         design.stages[s].column_groups * design.stages[s].group_bytes());
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_tiled() { return std::make_unique<TiledChain>(); }

}  // namespace convtune
