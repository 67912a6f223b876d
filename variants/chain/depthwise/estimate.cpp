#include "variants/chain/common/stage_list.h"
#include "variants/chain/common/work.h"
#include "variants/chain/depthwise/design.h"

namespace convtune::chain {
namespace {

double cycles_of_depthwise(const Problem& stage, const DepthwiseParams& params, const DepthwiseChain& d,
                           double blocks) {
  const double points = params.rows * params.columns, taps = real(stage.taps());
  const double loads =
      taps + std::min(real(d.h.inputs_under(params.rows) * d.w.inputs_under(params.columns)), points * taps);
  const double of_an_output = taps + instructions_to_finish(stage) + (stage.moment_groups > 0 ? 6 : 1);
  return cycles_of(
      {.instructions = 30 + 3 * loads + 2 * points * of_an_output, .shared_cycles = loads + points},
      ceil_div(params.patches() * d.slice / 2, 32), params.threads / 32, blocks);
}

// Adding up the slices' sums, and storing them.
double cycles_of_outputs(const Problem& chain, const DepthwiseChain& d, int64_t warps, double blocks) {
  constexpr double cycles_of_a_remote_load = 20;
  const double slices = real(d.slices);
  const Job job{.instructions = 45 + 6 * slices,
                .shared_cycles = d.slices > 1 ? slices * cycles_of_a_remote_load : 4};
  return cycles_of(job, ceil_div(d.project.pixels * chain.k, 128 * d.slices), warps, blocks);
}

// A cluster lies in one GPC, of which the smaller ones have 16 SMs.
int64_t usable_sms(const DeviceInfo& device, int64_t cluster) {
  return cluster <= 2 ? device.sm_count
                      : std::max(device.sm_count * 7 / 8 / 16, 1) * (16 / cluster * cluster);
}

}  // namespace

double cycles_of_pointwise(const Pointwise& p, const Problem* expansion, int64_t warps, double blocks) {
  const double rows = real(p.rows), steps = real(p.steps()), groups = real(p.job_groups);
  const double input_loads = rows * steps * (p.holds_inputs() ? 1 : groups),
               products = 2 * rows * steps * groups;
  const double of_a_sum = expansion != nullptr ? instructions_to_finish(*expansion) : 0;
  const Job job{
      .instructions =
          20 + 22 * rows + input_loads + products + groups * (6 + steps + rows * (2 + 8 * of_a_sum)),
      .products = products,
      .shared_cycles = 4 * input_loads + groups * (4 * steps + 2 + rows * (expansion != nullptr ? 4 : 8))};
  return cycles_of(job, p.row_jobs() * p.group_jobs(), warps, blocks);
}

double estimated_us(const Target& target, const DepthwiseParams& params, const DepthwiseDesign& d) {
  constexpr double join_us = 1.8, cluster_cycles = 700;
  const Problem& chain = target.problem;
  const Problem& depthwise = chain.stages[d.expand.exists ? 1 : 0];
  const int64_t warps = params.threads / 32, tiles = d.tiles_h * d.tiles_w;
  const int64_t per_sm = ceil_div(chain.n * tiles * d.slices, usable_sms(target.device, d.cluster()));
  const double waves = real(ceil_div(per_sm, params.blocks)), together = real(per_sm) / waves;

  double cycles = cycles_of_depthwise(depthwise, params, d, together);
  if (d.expand.exists) cycles += cycles_of_pointwise(d.expand, &chain.stages.front(), warps, together);
  if (d.project.exists)
    cycles += cycles_of_pointwise(d.project, nullptr, warps, together) +
              cycles_of_outputs(chain, d, warps, together);
  if (d.norm_lanes > 0) {
    const int64_t pixels = ceil_div(int64_t{params.tile_h} * params.tile_w, d.slices);
    cycles += cycles_of({.instructions = 120 + 14 * real(chain.k) / real(d.norm_lanes)},
                        ceil_div(pixels * d.norm_lanes, 32), warps, together);
  }
  if (d.cluster() > 1) cycles += cluster_cycles;
  const int64_t inputs =
      d.expand.exists ? d.expand.pixels * chain.c : d.input_rows * d.input_columns * d.slice;
  const int64_t awaited_bytes =
      2 * inputs + d.expand.slice_bytes() + d.slice_bytes() + d.project.slice_bytes() / 2;
  const double loading = memory_latency_cycles + together * real(awaited_bytes) / bytes_per_cycle_of_one_sm;
  // Blocks that share an SM hide each other's loads, once they are out of step.
  return whole_us(target, loading + waves * cycles + (waves - 1) * loading / together) +
         (depthwise.moment_groups > 0 && tiles > 1 ? join_us : 0);
}

}  // namespace convtune::chain
