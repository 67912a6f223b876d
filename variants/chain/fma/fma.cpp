#include <bit>
#include <memory>
#include <set>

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

// All but the jobs.
FmaStage shape_of(const Problem& stage, int64_t points_h, int64_t points_w) {
  FmaStage d{.h = chain::shortest_window(stage, stage.h()),
             .w = chain::shortest_window(stage, stage.w()),
             .points_h = points_h,
             .points_w = points_w};
  d.depth = widest_dividing(stage.c_per_group(), 4);
  // An odd number of vectors spreads adjacent pixels over the banks.
  const int64_t vector = widest_dividing(stage.c, 4);
  d.pitch = (stage.c / vector | 1) * vector;
  return d;
}

double cycles_of_stage(const FmaStage& d) {
  constexpr double barrier_cycles = 90, shuffle_cycles = 35,
                   cycles_of_an_instruction = 1.6;  // for a warp alone
  const int64_t warps = ceil_div(d.threads(), 32), exchanged = d.points * d.width - d.own_sums();
  const double instructions =
      real(d.own_weights() * d.points + d.steps.count() * d.points + d.own_weights() / d.weight_vector() +
           5 * exchanged + 7 * d.own_sums() + 20);
  const double loaded_words =
      real(warps * (d.steps.count() * d.points * d.depth + d.own_weights() + exchanged));
  return barrier_cycles + shuffle_cycles * std::log2(real(d.split)) +
         overlapped({real(ceil_div(warps, 4)) * instructions, cycles_of_an_instruction * instructions,
                     loaded_words});
}

// The ways for at most a warp's lanes to share a job's terms. An axis of taps goes to lanes or to steps
// whole.
std::vector<FmaStage> splits_of(FmaStage d, int64_t pieces) {
  constexpr int64_t warp_lanes = 32, most_taps_of_steps = 64;
  std::vector<FmaStage> splits;
  for (const int64_t h : std::set<int64_t>{1, d.h.taps}) {
    for (const int64_t w : std::set<int64_t>{1, d.w.taps}) {
      for (d.lanes = {h, w, 1}; d.lanes.count() <= warp_lanes; ++d.lanes.pieces) {
        d.steps = {d.h.taps / h, d.w.taps / w, pieces / d.lanes.pieces};
        d.split = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(d.lanes.count())));
        if (pieces % d.lanes.pieces == 0 && d.steps.h * d.steps.w <= most_taps_of_steps) splits.push_back(d);
      }
    }
  }
  return splits;
}

// The jobs that take the least time, of those with at most so many weights. False if there is none.
bool share_out(FmaStage& best, const Problem& stage, int64_t threads, int64_t most_weights) {
  constexpr int64_t most_sums = 32, most_points = 8;
  double least = INFINITY;
  for (FmaStage d : splits_of(best, stage.c_per_group() / best.depth)) {
    for (d.width = widest_dividing(stage.k_per_group(), 8); d.width > 0; d.width /= 2) {
      d.column_groups = stage.k / d.width * d.h.phases * d.w.phases;
      for (d.points = 1; d.points <= std::min({most_sums / d.width, most_points, d.length()});
           d.points *= 2) {
        if (d.threads() <= threads && d.own_weights() <= most_weights && cycles_of_stage(d) < least)
          least = cycles_of_stage(d), best = d;
      }
    }
  }
  return std::isfinite(least);
}

// While a stage runs, a thread holds its weights and the next one's, and the jobs of all that are left.
int64_t registers_of(std::span<const FmaStage> stages) {
  int64_t of_jobs = 0, of_next = 0, most = 0;
  for (auto d = stages.rbegin(); d != stages.rend(); ++d) {
    const int64_t constants = d->own_weights() + 2 * d->own_channels();
    of_jobs += 5;
    most = std::max(most, of_jobs + constants + of_next + d->points * d->width);
    of_next = constants;
  }
  return most + 20;
}

std::optional<FmaChain> design_for(const Target& target, const Params& params) {
  const Problem& p = target.problem;
  FmaChain design{};
  const std::span stages(design.stages, p.stages.size());
  int64_t points_h = params.tile_h, points_w = params.tile_w;
  for (auto s = std::ssize(stages); s-- > 0;) {
    FmaStage& d = stages[s] = shape_of(p.stages[s], points_h, points_w);
    points_h = d.input_rows(), points_w = d.input_columns();
    if (std::max(points_h, points_w) > chain::most_tile_points) return {};
    d.buffer_start = design.shared_bytes;
    design.shared_bytes += round_up(points_h * points_w * d.pitch * word_bytes, 16);
  }
  const FmaStage& last = stages.back();
  design.tiles_h = last.h.tiles(p.h().out, params.tile_h),
  design.tiles_w = last.w.tiles(p.w().out, params.tile_w);
  if (params.tile_h > 1 && last.h.tiles(p.h().out, params.tile_h / 2) == 1) return {};
  if (params.tile_w > 1 && last.w.tiles(p.w().out, params.tile_w / 2) == 1) return {};
  if (design.shared_bytes > shared_room(target.device, 1)) return {};
  for (const int64_t most_weights : {112, 80, 64, 48, 32, 16}) {
    int64_t weight_bytes = 0;
    for (std::size_t s = 0; s < stages.size(); ++s) {
      if (!share_out(stages[s], p.stages[s], params.threads, most_weights)) return {};
      stages[s].weights_start = round_up(weight_bytes, stage_weights_alignment);
      weight_bytes = stages[s].weights_start + stages[s].weights() * word_bytes;
    }
    if (registers_of(stages) <= registers_per_thread(params.threads, 1)) return design;
  }
  return {};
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
            {"threads", &Params::threads, {128, 256, 384, 512}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<FmaChain> design = design_for(target, params);
    if (!design) return {};
    const Problem& p = target.problem;
    constexpr double cycles_of_a_job = 60, weight_bytes_per_cycle = 64;
    double of_a_tile = 0;
    for (const FmaStage& d : std::span(design->stages, p.stages.size())) {
      of_a_tile += cycles_of_a_job * params.threads / 128 +
                   overlapped({cycles_of_stage(d), real(d.weights() * word_bytes) / weight_bytes_per_cycle});
    }
    const int64_t per_sm = ceil_div(p.n * design->tiles_h * design->tiles_w, target.device.sm_count);
    return chain::whole_us(target, real(per_sm) * of_a_tile);
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const FmaChain design = design_for(target, params).value();
    builder.use_kernel_file("variants/chain/fma/fma.cu", design, chain::stage_list(target));
    builder.launch("chain_fma", {.blocks = p.n * design.tiles_h * design.tiles_w,
                                 .threads = params.threads,
                                 .shared_bytes = design.shared_bytes,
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
