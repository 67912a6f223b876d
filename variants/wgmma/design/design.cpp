#include "variants/wgmma/design/design.h"

#include <algorithm>
#include <numeric>

namespace convtune::wgmma {
namespace {

constexpr int64_t most_patch_slots = 8, most_weight_slots = 16, most_resident_stages = 96;
constexpr int64_t barrier_bytes = 8, raw_ring_bytes = 36 << 10;
// A warp's waits and releases hide under so many cycles of products.
constexpr double shortest_stage_cycles = 600;
// Overlapped runs pause at the end of each stage.
constexpr double shortest_overlapped_stage_cycles = 2000;

bool share_registers(const Problem& problem, const Form& form, Design& design) {
  const Block& block = design.block;
  const int64_t warpgroups = block.threads() / 128;
  const int64_t at_launch = std::min<int64_t>(512 / warpgroups / 8 * 8, 248);
  const int64_t to_finish =
      8 * problem.count(Like::moments) + (block.column_rows || form.planar_output ? 72 : 48);
  const int64_t to_multiply = block.overlaps_runs()  ? block.sums() + 32
                              : block.has_short_sums ? block.product_width() / 2 + 32
                                                     : 0;
  const int64_t needed = round_up(block.sums() + std::max(to_finish, to_multiply), 8);
  // The assembler holds each product against the registers at launch.
  if (block.product_width() / 2 + 32 > at_launch) return false;
  int64_t loader = at_launch;
  if (needed > at_launch) {
    const int64_t total = at_launch * warpgroups;
    const int64_t to_copy = block.has_short_sums && block.warpgroups == 3 ? 32 : 40;
    const int64_t fewest = form.is_gathered()    ? 88
                           : form.is_copied()    ? to_copy
                           : form.is_rewritten() ? 72
                                                 : 64;
    loader = !form.is_gathered() ? fewest
                                 : (total - needed * block.warpgroups) / block.loading_warpgroups() / 8 * 8;
    design.pipeline.loader_registers = loader;
    design.pipeline.multiplier_registers =
        std::min<int64_t>((total - loader * block.loading_warpgroups()) / block.warpgroups / 8 * 8, 248);
    if (design.pipeline.multiplier_registers < needed || loader < fewest) return false;
  }
  if (form.is_gathered()) design.loads.registers = std::min<int64_t>(loader - 48, 104);
  return true;
}

// The fewest taps that keep the tensor cores busy. Patches that differ in their taps go by single ones.
void choose_stages(Design& design) {
  auto& [d, h, w] = design.tiling.axes;
  const double shortest =
      design.block.overlaps_runs() ? shortest_overlapped_stage_cycles : shortest_stage_cycles;
  const int64_t most_bytes = (design.block.overlaps_runs() ? 36 : 32) << 10;
  const auto should_grow = [&](const TileAxis& axis) {
    return !axis.is_ragged &&
           design.block.tap_cycles() * static_cast<double>(design.stage_taps()) < shortest &&
           design.stage_taps() * axis.taps * design.tap_bytes <= most_bytes &&
           design.stage_taps() * axis.taps <= 16;
  };
  d.stage_taps = h.stage_taps = w.stage_taps = 1;
  if (should_grow(w)) w.stage_taps = w.taps;
  if (w.stage_taps == w.taps && should_grow(h)) h.stage_taps = h.taps;
  design.stage_bytes = design.stage_taps() * design.tap_bytes;
}

double stages_per_patch(const Design& design) {
  return design.taps / design.patches / static_cast<double>(design.stage_taps());
}

bool has_uneven_phases(const Form& form) {
  return form.axes.d.has_uneven_phases() || form.axes.h.has_uneven_phases() ||
         form.axes.w.has_uneven_phases();
}

bool fill_shared_memory(const Target& target, const Form& form, Design& design) {
  const Block& block = design.block;
  Pipeline& pipeline = design.pipeline;
  const int64_t per_warpgroup = block.columns * constant_bytes_per_column + barrier_bytes +
                                pipeline.staged_passes * 4 * staging_floats(block.product_width());
  pipeline.raw_bytes = design.raw_bytes;
  pipeline.raw_slots =
      design.raw_bytes == 0 ? 0 : std::clamp<int64_t>(raw_ring_bytes / design.raw_bytes, 2, 6);
  const int64_t fixed = block.warpgroups * per_warpgroup + pipeline.raw_slots * design.raw_bytes + 16;
  const auto bytes_with = [&](int64_t patches, int64_t stages) {
    const int64_t slots =
        patches + stages + (form.is_rewritten() ? patches : std::max<int64_t>(pipeline.raw_slots, 1));
    return round_up(
        fixed + patches * design.patch_bytes + stages * design.stage_bytes + slots * 2 * barrier_bytes, 16);
  };
  const auto fits = [&](int64_t patches, int64_t stages) {
    return bytes_with(patches, stages) <= target.device.shared_bytes_per_block;
  };
  const int64_t stages =
      design.chunks * form.product(&FormAxis::terms) / design.stage_taps() / design.planes_per_weights;
  const int64_t tiles_per_block =
      block.splits > 1 ? 1 : ceil_div(design.boxes * design.panels, target.device.sm_count);
  // More slots than a block has loads would only keep the next kernel's blocks off the SM.
  const auto useful = [&](int64_t per_tile, int64_t most) {
    return target.sizing == Sizing::generic
               ? most
               : std::min(most, ceil_div(per_tile, block.splits) * tiles_per_block);
  };
  const int64_t patch_limit = useful(design.patches_per_tile(), most_patch_slots);
  int64_t patches = 2, slots = 2;
  // A grid that keeps each block to a panel must not leave many SMs idle.
  pipeline.resident_weights = (tiles_per_block > 1 || form.stacks_planes) && !has_uneven_phases(form) &&
                              stages <= most_resident_stages && design.panels <= target.device.sm_count &&
                              target.device.sm_count % design.panels <= target.device.sm_count / 16 &&
                              fits(stages_per_patch(design) > 1.5 || design.stage_taps() > 1 ? 2 : 4, stages);
  if (pipeline.resident_weights) slots = stages;
  if (!fits(patches, slots) || (form.stacks_planes && !pipeline.resident_weights)) return false;
  const int64_t slot_limit = pipeline.resident_weights ? slots : useful(stages, most_weight_slots);
  // The ring that reaches less far ahead grows first.
  while (true) {
    const bool more_patches = patches < patch_limit && fits(patches + 1, slots);
    const bool more_slots = slots < slot_limit && fits(patches, slots + 1);
    if (!more_patches && !more_slots) break;
    const bool patches_lag =
        static_cast<double>(patches - 1) * stages_per_patch(design) <= static_cast<double>(slots - 1);
    ++(more_patches && (patches_lag || !more_slots) ? patches : slots);
  }
  pipeline.patch_bytes = design.patch_bytes;
  pipeline.patch_slots = patches;
  pipeline.weight_slots = slots;
  pipeline.shared_bytes = bytes_with(patches, slots);
  if (form.is_rewritten()) pipeline.raw_slots = patches;
  return true;
}

// Enough to cover an epilogue, as far as both rings can hold the stages between the first and the last.
int64_t lead_of(const Target& target, const Form& form, const Design& design) {
  const Block& block = design.block;
  if (block.tile_warpgroups() == 1 || block.splits > 1 || has_uneven_phases(form)) return 0;
  const Pipeline& pipeline = design.pipeline;
  const TileAxis &h = design.tiling.axes.h, &w = design.tiling.axes.w;
  const int64_t patch_stages = (h.taps - h.is_ragged) * w.taps / design.stage_taps();
  const int64_t in_patches = (2 * pipeline.patch_slots - 3) * patch_stages / 2;
  const int64_t stages = design.chunks * form.product(&FormAxis::terms) / design.stage_taps();
  const int64_t in_weights = pipeline.resident_weights ? stages : pipeline.weight_slots - 3;
  const double own_stage = block.tap_cycles() * static_cast<double>(design.stage_taps()) / block.warpgroups;
  const auto wanted = static_cast<int64_t>(design.epilogue_cycles(target.problem) / own_stage + 1);
  // Short sums cannot take turns, but where the epilogue is the longer part they can start as if they did.
  const bool has_many_tiles = design.boxes * design.panels > int64_t{4} * target.device.sm_count;
  if (block.has_short_sums && has_many_tiles && wanted >= stages &&
      std::min(in_patches, in_weights) >= stages)
    return stages;
  return std::max<int64_t>(0, std::min({wanted, std::min(in_patches, in_weights) / (block.warpgroups - 1),
                                        stages / block.warpgroups}));
}

void choose_grid(const Target& target, const Form& form, Design& design) {
  int64_t &band = design.pipeline.band, &blocks = design.most_blocks;
  band = design.panels;
  blocks = target.device.sm_count;
  if (design.pipeline.resident_weights) {
    blocks -= blocks % design.panels;
    return;
  }
  // Each half of the L2 cache keeps a copy of what all SMs read.
  band = std::clamp<int64_t>(target.device.l2_bytes / 4 / design.panel_bytes(), 1, design.panels);
  while (design.panels % band != 0) --band;
  // Otherwise some blocks would get only the phases with most taps, or no plane that they can skip.
  while (has_uneven_phases(form) && std::gcd(blocks, band) > 1) --blocks;
  const int64_t depths = ceil_div(form.axes.d.points, design.tiling.axes.d.tile);
  if (!design.pipeline.skips_planes || depths == 1) return;
  const int64_t tiles = design.boxes * design.panels;
  int64_t even = blocks;
  while (std::gcd(even, band * depths) > 1) --even;
  if (ceil_div(tiles, even) == ceil_div(tiles, blocks)) blocks = even;
}

ColumnOrder column_order(const Pipeline& pipeline) {
  // A lane of a quad then sums a whole vector.
  if (pipeline.staged_passes == 0 && pipeline.store_width > 2) return {2, 4, pipeline.store_width / 2};
  // Two reads of the staging then give a vector of eight, without a bank conflict.
  return pipeline.store_width == 8 ? ColumnOrder{4, 8, 2} : ColumnOrder{1, 1, 1};
}

// Weights of tf32 must be rounded first. A map's zeros lie only beyond whole periods.
bool can_read_matrix(const Problem& p, const Form& form, const ColumnOrder& order) {
  return form.is_copied() && p.op == Op::conv && p.taps() == 1 && p.groups == 1 && form.element_bytes == 2 &&
         p.c % 8 == 0 && p.k % order.period() == 0;
}

}  // namespace

std::optional<Design> design_of(const Target& target, const Form& form, const Block& block) {
  Design design{.block = block};
  if (!share_registers(target.problem, form, design)) return {};
  const std::optional<TileShape> shape = best_tile_shape(target, form, block);
  if (!shape) return {};
  const int64_t load_registers = design.loads.registers;
  static_cast<TileShape&>(design) = *shape;
  design.loads.registers = load_registers;
  design.chunks = ceil_div(form.depth * form.element_bytes, block.chunk);
  design.panels = target.problem.groups * form.product(&FormAxis::tile_phases) *
                  ceil_div(form.columns, block.tile_columns());
  const Problem& p = target.problem;
  design.tap_bytes =
      (form.stacks_planes ? p.axes[0].filter * p.k_per_group() : block.tile_columns()) * block.chunk;
  design.planes_per_weights = form.stacks_planes ? form.axes.d.terms : 1;
  design.pipeline.column_rows = block.column_rows;
  design.pipeline.overlaps_runs = block.overlaps_runs();
  design.pipeline.staged_passes = block.splits > 1
                                      ? block.products() * ceil_div(block.product_width(), staging_side)
                                      : static_cast<int64_t>(block.column_rows || form.planar_output);
  design.pipeline.store_width = design.store_width;
  design.pipeline.columns = column_order(design.pipeline);
  design.pipeline.weights_are_matrix = can_read_matrix(target.problem, form, design.pipeline.columns);
  choose_stages(design);
  if (!fill_shared_memory(target, form, design)) return {};
  // Resident weights must all arrive with a block's first tile.
  design.pipeline.skips_planes =
      !design.pipeline.resident_weights && share_of_input_planes(target.problem) < 1;
  design.pipeline.lead = lead_of(target, form, design);
  choose_grid(target, form, design);
  return design;
}

}  // namespace convtune::wgmma
