#include "variants/chain/tiled/design.h"

#include <algorithm>
#include <span>

#include "ops/chain/parts.h"
#include "variants/chain/common/stage_list.h"
#include "variants/common/costs.h"
#include "variants/common/sized_window.h"

namespace convtune::chain {
namespace {

constexpr int64_t most_column_tiles = 8;
constexpr int64_t least_registers = 80;
constexpr int64_t spare_bytes = 128;  // of shared memory, for warm_cache()
// The kernel unrolls its loop over a filter's rows.
constexpr int64_t most_filter_rows = 16, most_row_span = 64;

bool has_filler(const SlidingWindow& window) {
  return window.taps * window.phases > window.layer_axis.filter;
}

// Adjacent points as the phases of one, which fills the columns that few channels leave idle.
SlidingWindow merged(SlidingWindow window, int64_t points) {
  if (points == 1) return window;
  auto& axis = window.layer_axis;
  // A conv of stride 1 is a deconv whose taps run backwards.
  if (!axis.transposed) axis = {true, axis.filter, 1, -1, -axis.pad};
  window.taps += points - 1, window.step = points, window.phases *= points;
  return window;
}

bool gains_by_merging(const Problem& stage, int64_t points) {
  const SizedWindow h = shortest_window(stage, stage.h());
  const int64_t columns = stage.k * h.phases * shortest_window(stage, stage.w()).phases;
  return h.taps > 1 && h.step == 1 && h.spacing == 1 && points * columns <= 8 && points < 2 * h.points() &&
         !adds_own_input(stage);
}

// All that does not depend on the tile.
StageDesign shape_of(const Problem& stage, bool is_first, int64_t merged_rows) {
  StageDesign d{.h = merged(shortest_window(stage, stage.h()), merged_rows),
                .w = shortest_window(stage, stage.w())};
  const int64_t per_chunk = per_vector(stage.factor_type());
  const int64_t apart = ceil_div(stage.c, per_chunk), folded = ceil_div(stage.c * d.w.taps, per_chunk);
  const int64_t tiles = ceil_div(stage.k * d.h.phases * d.w.phases, 8);
  d.is_diagonal = !stage.is_transposed() && stage.c > 8 && stage.c == stage.k && 8 % stage.c_per_group() == 0;
  d.is_folded = is_first && stage.c < per_chunk && folded < d.w.taps && !adds_own_input(stage);
  d.keeps_raw = adds_own_input(stage) && !stage.has_plain_input();
  d.chunks_read = d.is_diagonal ? 8 / per_chunk : d.is_folded ? folded : apart;
  d.chunks = d.is_diagonal ? tiles * d.chunks_read : d.chunks_read;
  d.column_groups = d.is_diagonal ? tiles : ceil_div(tiles, most_column_tiles);
  d.column_tiles = ceil_div(tiles, d.column_groups);
  d.interleaved_tiles = 1;
  d.needs_watching =
      stage.factor_type() == DType::f32 || stage.groups > 1 || has_filler(d.h) || has_filler(d.w);
  return d;
}

// A watched stage may have to read its input again.
bool can_take_registers(const Problem& stage, const StageDesign& d, const StageDesign& before) {
  return std::ranges::all_of(stage.axes, is_pointwise) && !d.needs_watching && d.column_groups == 1 &&
         before.column_groups == 1 && !adds_own_input(stage);
}

// Steps before the op are then taken in shared memory, on whole chunks.
bool can_be_copied(const Problem& first, const StageDesign& d) {
  const int64_t pixel_bytes = first.c * size_of(first.factor_type());
  if (first.input().layout != Layout::nhwc)
    return first.has_plain_input() && first.factor_type() == DType::f32;
  if (first.has_plain_input()) return pixel_bytes % 4 == 0;
  return !first.has(StepKey::add) && !d.is_folded && pixel_bytes == d.chunks * chunk_bytes;
}

// From the last stage back to the first.
bool spread_tile(ChainDesign& design, int64_t points_h, int64_t points_w) {
  for (int64_t s = design.count; s-- > 0;) {
    StageDesign& d = design.stages[s];
    d.points_h = points_h, d.points_w = points_w, d.is_stacked = d.h.taps > 1 || points_h > 1;
    points_h = d.input_rows = d.h.inputs_under(d.points_h);
    points_w = d.pitch = d.is_folded ? d.points_w : d.w.inputs_under(d.points_w);
    if (std::max(points_h, points_w) > most_tile_points) return false;
    // An odd number of chunks spreads the planes of one pixel over the banks.
    d.plane_bytes = (d.input_rows * d.pitch | 1) * chunk_bytes;
  }
  return true;
}

// So that a thread's outputs make vectors of up to 16 bytes.
int64_t interleaved_tiles(const Problem& last, const StageDesign& d) {
  if (last.output().layout != Layout::nhwc || d.h.phases * d.w.phases > 1 || last.k % 2 != 0) return 1;
  return std::min(widest_dividing(d.column_tiles, per_vector(last.output().type) / 2),
                  widest_dividing(last.k / 2, 4));
}

// Each run gets the rows that take it the least time. Returns the most that any has, or 0 if one outgrows the
// registers.
int64_t share_out_jobs(const Problem& chain, ChainDesign& design, const Params& params) {
  constexpr int64_t registers_besides = 40;
  const int64_t registers = registers_per_thread(params.threads, params.blocks);
  const int64_t sum_tiles = (registers < 128   ? 8
                             : registers < 255 ? 16
                                               : 32) /
                            (size_of(chain.factor_type()) / 2);
  int64_t most = 0;
  for (const auto [first, end] : runs_of(design)) {
    const std::span run(design.stages + first, design.stages + end);
    const int64_t widest = std::ranges::max(run, {}, &StageDesign::column_tiles).column_tiles;
    const int64_t room = run[0].is_stacked ? run[0].points_h : ceil_div(run[0].points_w, 16);
    int64_t best = 1;
    double least = INFINITY;
    const auto set_rows = [&](int64_t rows) {
      int64_t words = 4 * rows * widest + registers_besides;
      for (const StageDesign& d : run) words += d.units() * d.h.taps * d.column_tiles + 7 * d.column_tiles;
      for (StageDesign& d : run) d.rows = rows, d.holds_weights = d.column_groups == 1 && words <= registers;
    };
    const int64_t most_rows = std::min<int64_t>({params.rows, sum_tiles / widest, room});
    if (most_rows == 0) return 0;
    for (int64_t rows = ceil_div(most_rows, 3); rows <= most_rows; ++rows) {
      set_rows(rows);
      const double cycles = cycles_of_run(chain, design, {first, end}, params.threads / 32, params.blocks);
      if (cycles < least) least = cycles, best = rows;
    }
    set_rows(best);
    most = std::max(most, best);
  }
  return most;
}

// They take turns at the two ends of the shared memory, so only neighbours have to fit together.
void place_buffers(ChainDesign& design) {
  int64_t total = 0, previous = 0;
  for (const StageDesign& d : std::span(design.stages, design.count)) {
    if (d.in_registers) continue;
    total = std::max(total, previous + d.buffer_bytes());
    previous = d.buffer_bytes();
  }
  bool is_low = true;
  for (StageDesign& d : std::span(design.stages, design.count)) {
    if (d.in_registers) continue;
    d.buffer_start = is_low ? 0 : total - d.buffer_bytes();
    is_low = !is_low;
  }
  design.spare_start = total;
}

void place_weights(ChainDesign& design) {
  for (StageDesign& d : std::span(design.stages, design.count)) {
    d.weights_start = round_up(design.weight_bytes, stage_weights_alignment);
    design.weight_bytes = d.weights_start + d.column_groups * d.group_bytes();
  }
}

}  // namespace

std::vector<int> mergeable_rows(const Problem& last) {
  std::vector counts{1};
  for (int rows = 2; gains_by_merging(last, rows); rows *= 2) counts.push_back(rows);
  return counts;
}

std::optional<ChainDesign> design_for(const Target& target, const Params& params) {
  const Problem& chain = target.problem;
  if (registers_per_thread(params.threads, params.blocks) < least_registers) return {};

  if (params.merged < 1 || (params.merged > 1 && !gains_by_merging(chain.stages.back(), params.merged)))
    return {};

  ChainDesign design{.count = std::ssize(chain.stages)};
  for (int s = 0; s < design.count; ++s) {
    StageDesign& d = design.stages[s] =
        shape_of(chain.stages[s], s == 0, s + 1 == design.count ? params.merged : 1);
    if (d.h.taps > most_filter_rows || d.h.span() > most_row_span) return {};
    d.in_registers = s > 0 && can_take_registers(chain.stages[s], d, design.stages[s - 1]);
  }
  StageDesign& last = design.stages[design.count - 1];
  last.interleaved_tiles = interleaved_tiles(chain.stages.back(), last);
  design.tiles_h = last.h.tiles(chain.h().out, params.tile_h);
  design.tiles_w = last.w.tiles(chain.w().out, params.tile_w);
  if (params.tile_h > 1 && last.h.tiles(chain.h().out, params.tile_h / 2) == 1) return {};
  if (params.tile_w > 8 && last.w.tiles(chain.w().out, params.tile_w / 2) == 1) return {};
  if (!spread_tile(design, params.tile_h, params.tile_w)) return {};

  design.first_wave = int64_t{params.blocks} * target.device.sm_count;
  if (chain.n * design.tiles_h * design.tiles_w <= design.first_wave - target.device.sm_count) return {};
  design.copies_input = can_be_copied(chain.stages[0], design.stages[0]);
  place_buffers(design);
  if (shared_bytes_of(design) > shared_room(target.device, params.blocks)) return {};

  const int64_t rows = share_out_jobs(chain, design, params);
  if (rows == 0 || (params.rows > 2 && 2 * rows <= params.rows)) return {};
  place_weights(design);
  return design;
}

int64_t shared_bytes_of(const ChainDesign& design) { return design.spare_start + spare_bytes; }

std::vector<Run> runs_of(const ChainDesign& design) {
  std::vector<Run> runs;
  for (int64_t s = 0; s < design.count; ++s) {
    if (!design.stages[s].in_registers) runs.push_back({s});
    runs.back().end = s + 1;
  }
  return runs;
}

}  // namespace convtune::chain
