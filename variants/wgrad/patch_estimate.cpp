#include <algorithm>

#include "variants/common/costs.h"
#include "variants/wgrad/patch_design.h"

namespace convtune::wgrad {
namespace {

constexpr double launch_cycles = 3000, join_cycles = 2800, cluster_cycles = 1800, tile_cycles = 150;
constexpr double product_cycles = 1.55, part_bytes_per_cycle = 20;
constexpr double copy_instructions = 9, tile_instructions = 110, step_instructions = 16,
                 pixel_instructions = 30;

double real(int64_t count) { return static_cast<double>(count); }

// Of one tile, in a whole block.
struct Work {
  double products = 0, instructions = 0, wavefronts = 0, requested_bytes = 0;
};

void add_loads(Work& work, const Side& side, int64_t bundles, int64_t element_bytes) {
  const Lines& lines = side.lines;
  const double copies = real(lines.count * lines.copies) / 32,
               line_bytes = real(lines.copies * lines.width * element_bytes);
  work.instructions += copies * copy_instructions;
  work.wavefronts += copies * 5;
  work.requested_bytes += real(lines.count) * (lines.are_rows ? line_bytes + 24 : std::max(line_bytes, 48.0));
  if (!side.is_unpacked()) return;
  const double cells = real(side.pixels * bundles * side.cells) / 32;
  const double elements =
      real(side.pixels * bundles * std::min(side.cells * cell_channels, side.bundle_channels)) / 32;
  work.instructions += elements * (lines.are_aligned ? 1.5 : 2.5) +
                       cells * (2 + pixel_instructions / real(side.cells_at_once));
  work.wavefronts += elements * (lines.are_rows ? 1 : 4) + cells * 2 * real(element_bytes);
}

}  // namespace

double estimate_patches(const Target& target, const PatchParams& params, const PatchDesign& design,
                        int64_t turns, int64_t fragments) {
  const Problem& p = target.problem;
  const PatchTiling& t = design.tiling;
  const int64_t sms = target.device.sm_count, element_bytes = size_of(p.input().type);
  const int64_t on_sm = ceil_div(design.panels * design.splits, sms),
                together = std::min<int64_t>(on_sm, params.blocks);
  const double warps = real(together * params.warps);
  const double steps = real(ceil_div(t.steps, t.point_warps) * params.warps);
  const int64_t patch_rows =
      std::min(t.axes.h.residues * (t.axes.h.length - t.axes.h.tile + t.strip), t.strip * t.axes.h.box);
  const double cells = steps * real(patch_rows * t.warp_cells + t.strip * params.columns);
  Work work{.products = steps * real(t.strip * fragments), .wavefronts = 2 * cells};
  work.instructions = work.products + cells * (element_bytes == 2 ? 0.5 : 2) + steps * step_instructions +
                      params.warps * tile_instructions;
  add_loads(work, t.input, params.bundles, element_bytes);
  add_loads(work, t.gradient, params.bundles, element_bytes);

  // The fullest scheduler sets the pace, and one with a single warp issues in about every other cycle.
  const double imbalance = real(round_up(together * params.warps, 4)) / warps;
  const double issuing = work.instructions / 4 * (1 + 6 / warps) * imbalance;
  const double computing = overlapped({work.products * product_cycles * imbalance, work.wavefronts, issuing});
  const double copying = work.requested_bytes / l2_bytes_per_cycle;
  const double tile =
      overlapped({computing, copying, (memory_latency_cycles + copying) / real((t.stages - 1) * together)}) +
      tile_cycles / real(together);
  const double memory = real(compulsory_bytes(p)) / (memory_bytes_per_cycle * real(sms));

  const int64_t parts = design.splits / t.cluster;
  const double sums = real(fragments * params.warps);
  const double exchange = t.point_warps * t.cluster > 1 ? sums * (t.cluster > 1 ? 20 : 8) : 0;
  const double stores = sums * 12 / real(t.point_warps * t.cluster);
  const double joining =
      (t.cluster > 1 ? cluster_cycles : 0) +
      (parts * std::max<int64_t>(t.bias_parts, 1) > 1 ? join_cycles : 0) +
      (parts > 1 ? real(parts * p.weight_elements()) * 8 / (part_bytes_per_cycle * real(sms)) : 0);
  return launch_cycles + overlapped({real(on_sm * turns) * tile, memory}) +
         real(on_sm) *
             (exchange + stores + memory_latency_cycles / real(together) + std::min(copying, computing)) +
         joining;
}

}  // namespace convtune::wgrad
