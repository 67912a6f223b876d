// The time of a design of wgrad.patches, which chooses its tile and orders the configs.
#include <algorithm>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/wgrad/patch_design.h"

namespace convtune::wgrad {
namespace {

// Fitted to trials on an H200.
constexpr double launch_cycles = 1650, join_cycles = 4400, tile_cycles = 215, warp_cycles = 25,
                 step_cycles = 60;
constexpr double product_cycles = 7, lone_product_cycles = 5.5, lone_instruction_cycles = 3.35;
constexpr double copy_instructions = 4, side_instructions = 14, pixel_instructions = 14,
                 element_instructions = 4.2;
constexpr double copy_wavefronts = 4.2, latency_cycles = 1000;
constexpr double requested_bytes_per_cycle = 37, read_bytes_per_cycle = 21.5, part_bytes_per_cycle = 40;
constexpr double piece_bytes = 9.5, misalignment_share = 1.3;

// Of one tile, in a whole block.
struct Loading {
  double instructions = 0, wavefronts = 0, requested_bytes = 0;

  void add(const Side& side, const PatchParams& params, int64_t channels, int64_t rows,
           int64_t element_bytes) {
    const Lines& lines = side.lines;
    const double copies = real(lines.count * lines.copies) / 32;
    instructions += copies * copy_instructions + params.warps * side_instructions;
    wavefronts += copies * copy_wavefronts;
    // Each piece that lies apart from the others wastes a little, and much unless it is aligned to two
    // sectors.
    const int64_t line = lines.copies * lines.width;
    const bool splits_pixels = !lines.are_rows && line < channels;
    const int64_t advance =
        params.bundles * (side.chunks() > 1 ? std::gcd(side.bundle_channels, side.cells * cell_channels)
                                            : side.bundle_channels);
    const int64_t misalignment =
        splits_pixels ? 64 - widest_dividing(std::gcd(channels, advance) * element_bytes, 64) : 0;
    const int64_t pieces = lines.are_rows || splits_pixels ? lines.count : rows;
    requested_bytes +=
        real(lines.count * (lines.are_rows ? line : std::min(line, channels)) * element_bytes) +
        real(pieces + rows) * piece_bytes + real(pieces * misalignment) * misalignment_share;
    if (!side.is_unpacked()) return;
    const double cells = real(side.pixels * params.bundles * side.cells) / 32;
    const double elements =
        cells * std::min<double>(cell_channels, real(side.bundle_channels) / real(side.cells));
    instructions += elements * (element_instructions + (lines.are_aligned ? 0 : 1)) +
                    cells * (2 + pixel_instructions / real(side.cells_at_once));
    wavefronts += elements * (lines.are_rows ? 1 : 4) + cells * 2 * real(element_bytes);
  }
};

}  // namespace

double estimate_patches(const Target& target, const PatchParams& params, const PatchDesign& design,
                        int64_t turns, int64_t fragments) {
  const Problem& p = target.problem;
  const PatchTiling& t = design.tiling;
  const int64_t sms = target.device.sm_count, element_bytes = size_of(p.input().type);
  const int64_t on_sm = ceil_div(design.panels * design.splits, sms);
  const int64_t together = std::min<int64_t>(on_sm, params.blocks);
  Loading loading;
  loading.add(t.input, params, p.c, t.input.pixels / t.axes.w.patch(), element_bytes);
  loading.add(t.gradient, params, p.k, t.items * t.axes.d.tile * t.axes.h.tile, element_bytes);

  // Of one warp and tile.
  const PatchAxis& down = t.axes.h;
  const int64_t patch_rows =
      std::min(down.residues * (down.length - down.tile + t.strip), t.strip * down.box);
  const double steps = real(ceil_div(t.steps, t.point_warps)), products = steps * real(t.strip * fragments);
  const double cells = steps * real(patch_rows * t.warp_cells + t.strip * params.columns);
  const double loads = tile_cycles + loading.instructions / params.warps * lone_instruction_cycles;
  const double alone =
      loads + steps * step_cycles + products * lone_product_cycles + cells * (element_bytes == 2 ? 1.7 : 6.9);

  // The fullest scheduler sets the pace. A block's warps all load at once, unless they are staggered.
  const double sharers = real(ceil_div(together * params.warps, 4)) / real(together);
  const double tensor = products * product_cycles * sharers + (together == 1 && t.stages == 2 ? loads : 0);
  const double computing =
      overlapped({tensor, 2 * cells * params.warps + loading.wavefronts, alone / real(together),
                  (products + cells) * sharers + loading.instructions / 4}) +
      warp_cycles * params.warps;
  const double copying = loading.requested_bytes / requested_bytes_per_cycle;
  const double tile =
      overlapped({computing, copying, (latency_cycles + copying) / real((t.stages - 1) * together)});
  const double memory = real(compulsory_bytes(p)) / (read_bytes_per_cycle * real(sms));

  const double first_and_last = std::min(copying, computing) / 2;
  const double stores = real(t.image.size()) * (real(t.point_warps) / 12 + 0.25 / real(t.image.width));
  const double parts = real(design.splits * p.weight_elements()) * 8 / (part_bytes_per_cycle * real(sms));
  const bool joins = design.splits * std::max<int64_t>(t.bias_parts, 1) > 1;
  return launch_cycles + overlapped({real(on_sm * turns) * tile, memory}) +
         real(on_sm) * (first_and_last + stores) + (joins ? join_cycles + parts : 0);
}

}  // namespace convtune::wgrad
