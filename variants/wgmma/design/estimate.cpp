// The constants are fitted to timings of some thousand configs on an H200.
#include <algorithm>

#include "variants/wgmma/design/design.h"

namespace convtune::wgmma {
namespace {

constexpr double launch_cycles = 3300, cluster_cycles = 3000;
constexpr double product_share = 0.99, stage_cycles_beyond = 11, lone_stage_cycles = 30;
// From L2, with every SM asking and with one. A copy also pays for each of its rows.
constexpr double crowded_bytes_per_cycle = 85, lone_bytes_per_cycle = 540, row_cycles = 0.33;
constexpr double patch_latency_cycles = 1200, weight_latency_cycles = 750;
constexpr double store_share = 0.84, gather_share = 1.7, turner_share = 0.55, first_load_share = 1.7,
                 memory_share = 0.85;
constexpr double operand_share = 0.9, copy_share = 0.39, turning_share = 4.1, raw_latency_cycles = 1500;
// Of an epilogue: in all, and for each sum or vector of a thread.
constexpr double tile_cycles = 100, sum_cycles = 2.9, staging_cycles = 11, residual_cycles = 13,
                 moments_cycles = 10;
constexpr double instruction_cycles = 1.7, vector_cycles = 28, staged_vector_cycles = 15;
// An epilogue beside another warpgroup's products runs slower, and slows them a little.
constexpr double crowded_epilogue = 2.3, hidden_epilogue_share = 0.33, lockstep_share = 0.52;
// Between two runs of short sums: in all, and for each sum of a thread.
constexpr double run_cycles = 70, short_sum_cycles = 1.5;
constexpr double lost_run_cycles = 18;  // of the tensor cores, in each

// Of one stage.
double busy_cycles(const Block& block, int64_t taps) {
  const double products = product_share * block.tap_cycles() * real(taps);
  if (!block.has_short_sums) return products;
  const int64_t runs = block.products() * ceil_div(taps * block.chunk / 32, longest_short_sum);
  const double pauses = real(block.overlaps_runs() ? 1 : runs) *
                        (run_cycles + real(block.product_width()) / 2 * short_sum_cycles);
  return overlapped({products + real(runs * block.tile_warpgroups()) * lost_run_cycles,
                     products / real(block.tile_warpgroups()) + pauses});
}

}  // namespace

double Design::epilogue_cycles(const Problem& problem) const {
  const double per_vector = vector_cycles + (pipeline.staged_passes > 0 ? staged_vector_cycles : 0);
  const double per_sum = sum_cycles + instruction_cycles * traits_of(problem.act().kind).instructions +
                         (pipeline.staged_passes > 0 ? staging_cycles : 0) +
                         problem.residuals() * residual_cycles +
                         problem.count(Like::moments) * moments_cycles + per_vector / real(store_width);
  return tile_cycles + real(block.sums()) * per_sum;
}

double estimate_cycles(const Target& target, const Form& form, const Design& design) {
  const Block& block = design.block;
  const Pipeline& pipeline = design.pipeline;
  const int64_t sms = target.device.sm_count, tiles = design.boxes * design.panels * block.splits;
  // Clusters leave some SMs of each group over.
  const int64_t at_once = block.splits > 2 ? std::max<int64_t>(sms * 15 / 16, 1) : design.most_blocks;
  const double waves = real(ceil_div(tiles, at_once)), busy = real(std::min(tiles, at_once)) / real(sms);

  // Skipping shortens the slowest block only if each has its turn at every depth.
  const bool all_skip =
      pipeline.skips_planes && design.tiling.axes.d.tile == 1 && waves >= real(form.axes.d.points);
  const double chunks = (all_skip ? std::max(share_of_input_planes(target.problem), 0.1) : 1) *
                        real(ceil_div(design.patches_per_tile(), block.splits) * design.chunks) /
                        real(design.patches_per_tile());
  const double patches = chunks * design.patches, stages = chunks * design.taps / real(design.stage_taps());
  const double stage_cycles = busy_cycles(block, design.stage_taps()) +
                              (block.tile_warpgroups() == 1 ? lone_stage_cycles : stage_cycles_beyond);
  const double products = stages * stage_cycles;

  const double weight_bytes = stages * real(design.stage_bytes) / (pipeline.resident_weights ? waves : 1);
  const double patch_bytes = patches * real(design.patch_bytes);
  const double rate = lone_bytes_per_cycle + busy * (crowded_bytes_per_cycle - lone_bytes_per_cycle);
  const double traffic = (patch_bytes + weight_bytes) / rate + patch_bytes / block.chunk * row_cycles +
                         store_share * design.store_cycles / block.splits;
  // A ring must reach as far ahead as a load takes, beyond what the last warpgroup still reads.
  const double lag = real(pipeline.lead * (block.warpgroups - 1)) / 2 + 1;
  const double patches_ahead = std::max(real(pipeline.patch_slots) - lag * patches / stages, 0.5);
  const double stages_ahead = std::max(real(pipeline.weight_slots) - lag, 0.5);
  const double raw_wait =
      pipeline.raw_bytes == 0
          ? 0
          : raw_latency_cycles * real(ceil_div(block.chunk, slice_bytes)) / real(pipeline.raw_slots);
  double patch_wait = raw_wait + (form.is_gathered() ? gather_share : turner_share) * design.patch_cycles;
  if (form.is_copied()) patch_wait = patch_latency_cycles / patches_ahead;
  if (form.is_rewritten())
    patch_wait = std::max(patch_wait, (patch_latency_cycles + patch_wait) / patches_ahead);
  const double waits = std::max(
      patches * patch_wait, pipeline.resident_weights ? 0 : stages * weight_latency_cycles / stages_ahead);

  // Products, copies, turning and staging all share the bandwidth of shared memory.
  const double operand_bytes =
      stages * real(design.stage_taps() * block.products() * block.tile_warpgroups() * block.chunk) *
      (64 + block.mean_width());
  const double raw_bytes = patches * real(design.raw_bytes * ceil_div(block.chunk, slice_bytes));
  const double staged_bytes =
      pipeline.staged_passes > 0 ? real(8 * block.tile_points() * block.tile_columns()) : 0;
  const double sharing =
      (operand_share * operand_bytes + copy_share * (patch_bytes + weight_bytes) + turning_share * raw_bytes +
       staged_bytes + (form.is_rewritten() ? 2 * patch_bytes : 0)) /
      shared_bytes_per_cycle;

  const double epilogue = design.epilogue_cycles(target.problem);
  const double last_epilogue = epilogue * (1 + lockstep_share * real(block.tile_warpgroups() - 1));
  double multiplying = products + hidden_epilogue_share * epilogue;
  if (block.sharing == take_turns) {
    multiplying = std::max(multiplying, (products + crowded_epilogue * epilogue) / block.warpgroups);
  } else {
    const double hidden = real(pipeline.lead) * stage_cycles / block.warpgroups / crowded_epilogue;
    multiplying += std::max(0.0, last_epilogue - hidden);
  }
  const double last_tile = overlapped({std::max(products, sharing), traffic, waits});
  const double all_tiles =
      (waves - 1) * overlapped({std::max(multiplying, sharing), traffic, waits}) + last_tile + last_epilogue;
  const double start =
      launch_cycles + first_load_share * design.patch_cycles + (block.splits > 1 ? cluster_cycles : 0);
  const double memory = real(compulsory_bytes(target.problem)) / (memory_bytes_per_cycle * real(sms));
  return (block.splits > 1 ? waves : 1) * start + overlapped({all_tiles, memory_share * memory});
}

}  // namespace convtune::wgmma
