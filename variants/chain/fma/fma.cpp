#include <memory>

#include "ops/chain/parts.h"
#include "variants/chain/common/stage_list.h"
#include "variants/chain/common/work.h"
#include "variants/chain/fma/geometry.cuh"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

using chain::FmaChain;
using chain::FmaStage;

struct Params {
  int tile_h, tile_w;  // in points of the last stage
  int threads;
};

constexpr int64_t word_bytes = 4;
// Far beyond any shared memory, and far from any overflow.
constexpr int64_t most_points = 1 << 16;

FmaStage shape_of(const Problem& stage, int64_t points_h, int64_t points_w) {
  FmaStage d{.h = chain::shortest_window(stage, stage.h()),
             .w = chain::shortest_window(stage, stage.w()),
             .points_h = points_h,
             .points_w = points_w};
  d.depth = widest_dividing(stage.c_per_group(), 4), d.pieces = stage.c_per_group() / d.depth;
  d.width = widest_dividing(stage.k_per_group(), 4),
  d.column_groups = stage.k / d.width * d.h.phases * d.w.phases;
  // An odd number of vectors spreads adjacent pixels over the banks.
  const int64_t vector = widest_dividing(stage.c, 4);
  d.pitch = (stage.c / vector | 1) * vector;
  return d;
}

double cycles_of_stage(const FmaStage& d, int64_t threads) {
  const double points = real(d.points), sums = points * real(d.width),
               steps = real(ceil_div(d.units(), d.split));
  const double shuffles = sums * std::log2(real(d.split)), indexing = d.split > 1 ? 8 : 1;
  const double of_a_step = sums * real(d.depth) + points + real(ceil_div(d.depth * d.width, 4)) + indexing;
  const chain::Job job{
      .instructions = 30 + 10 * points + steps * of_a_step + 3 * shuffles +
                      real(ceil_div(d.points, d.split)) * (20 + 5 * real(d.width)),
      .shared_cycles = steps * real(d.depth) * (points + real(d.width) * (d.split > 2 ? 1 : 0.5)) + shuffles};
  return chain::cycles_of(job, ceil_div(d.threads(), 32), threads / 32, 1);
}

// The jobs that take the least time.
void share_out(FmaStage& d, int64_t threads) {
  FmaStage best = d;
  double least = INFINITY;
  for (d.points = 1; d.points <= 8; d.points *= 2) {
    for (d.split = 1; d.split <= std::min<int64_t>(d.units(), 32); d.split *= 2) {
      if (const double cycles = cycles_of_stage(d, threads); cycles < least) least = cycles, best = d;
    }
  }
  d = best;
}

std::optional<FmaChain> design_for(const Target& target, const Params& params) {
  const Problem& p = target.problem;
  FmaChain design{};
  int64_t points_h = params.tile_h, points_w = params.tile_w;
  for (auto s = std::ssize(p.stages); s-- > 0;) {
    FmaStage& d = design.stages[s] = shape_of(p.stages[s], points_h, points_w);
    points_h = d.input_rows(), points_w = d.input_columns();
    if (std::max(points_h, points_w) > most_points) return {};
    d.buffer_start = design.spare_start;
    design.spare_start += round_up(points_h * points_w * d.pitch * word_bytes, 16);
  }
  const FmaStage& last = design.stages[p.stages.size() - 1];
  design.tiles_h = last.h.tiles(p.h().out, params.tile_h),
  design.tiles_w = last.w.tiles(p.w().out, params.tile_w);
  if (params.tile_h > 1 && last.h.tiles(p.h().out, params.tile_h / 2) == 1) return {};
  if (params.tile_w > 1 && last.w.tiles(p.w().out, params.tile_w / 2) == 1) return {};
  if (design.spare_start + chain::spare_bytes > shared_room(target.device, 1)) return {};
  for (FmaStage& d : std::span(design.stages, p.stages.size())) {
    share_out(d, params.threads);
    d.weights_start = round_up(design.weight_bytes, stage_weights_alignment);
    design.weight_bytes = d.weights_start + d.weights() * word_bytes;
  }
  return design;
}

class FmaChainVariant final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "chain.fma"; }
  std::string summary() const override {
    return "all stages of a thin chain in f32 on one small tile, by FMA";
  }
  Support supports_layer(const Target& target) const override {
    if (Support support = chain::supports_tiles(target); !support) return support;
    if (target.problem.factor_type() != DType::f32) return Support::no("takes only f32 and tf32");
    return std::ranges::any_of(target.problem.stages, adds_own_input) ? Support::no("takes no residual=input")
                                                                      : Support::yes();
  }

 private:
  Extras extras() const override { return {.chains = true}; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"tile_h", &Params::tile_h, {1, 2, 4, 8, 16, 32}},
            {"tile_w", &Params::tile_w, {1, 2, 4, 8, 16, 32, 64, 128, 256}},
            {"threads", &Params::threads, {128, 256, 512}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<FmaChain> design = design_for(target, params);
    if (!design) return {};
    const Problem& p = target.problem;
    double of_a_tile = memory_latency_cycles;
    for (const FmaStage& d : std::span(design->stages, p.stages.size()))
      of_a_tile += cycles_of_stage(d, params.threads);
    const int64_t per_sm = ceil_div(p.n * design->tiles_h * design->tiles_w, target.device.sm_count);
    return chain::whole_us(
        target, real(design->weight_bytes) / chain::bytes_per_cycle_of_one_sm + real(per_sm) * of_a_tile);
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const FmaChain design = design_for(target, params).value();
    builder.use_kernel_file("variants/chain/fma/fma.cu", design, chain::stage_list(target));
    builder.launch("chain_fma", {.blocks = p.n * design.tiles_h * design.tiles_w,
                                 .threads = params.threads,
                                 .shared_bytes = design.spare_start + chain::spare_bytes,
                                 .overlaps = true,
                                 .arguments = {Routing{}, chain::stage_operands(p)}});
    for (int s = 0; s < std::ssize(p.stages); ++s)
      builder.pack_stage("chain_fma_pack", s + 1, design.stages[s].weights_start,
                         design.stages[s].weights() * word_bytes);
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_fma() { return std::make_unique<FmaChainVariant>(); }

}  // namespace convtune
