#include "variants/chain/tiled/design.h"

#include <algorithm>
#include <span>

#include "variants/common/costs.h"
#include "variants/common/sized_window.h"

namespace convtune::chain {
namespace {

static_assert(most_tiled_stages == most_stages);

constexpr int64_t most_column_tiles = 8;
constexpr int64_t least_registers = 128;
// The kernel unrolls its loop over a filter's rows.
constexpr int64_t most_filter_rows = 16, most_row_span = 64;
// Far beyond any shared memory, and far from any overflow.
constexpr int64_t most_points = 1 << 16;

SizedWindow window_of(const Problem& stage, const Axis& axis) {
  const SizedWindow window(axis, stage.is_transposed());
  if (!stage.is_transposed()) return window;
  SizedWindow shortest = window.for_all_phases(0);
  for (int64_t shift = 1; shift < axis.stride; ++shift) {
    if (window.for_all_phases(shift).taps < shortest.taps) shortest = window.for_all_phases(shift);
  }
  return shortest;
}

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
  const SizedWindow h = window_of(stage, stage.h());
  const int64_t columns = stage.k * h.phases * window_of(stage, stage.w()).phases;
  return h.taps > 1 && h.step == 1 && h.spacing == 1 && points * columns <= 8 && points < 2 * h.points();
}

// All that does not depend on the tile.
StageDesign shape_of(const Problem& stage, bool is_first, int64_t merged_rows) {
  StageDesign d{.h = merged(window_of(stage, stage.h()), merged_rows), .w = window_of(stage, stage.w())};
  const int64_t per_chunk = per_vector(stage.factor_type());
  const int64_t apart = ceil_div(stage.c, per_chunk), folded = ceil_div(stage.c * d.w.taps, per_chunk);
  const int64_t tiles = ceil_div(stage.k * d.h.phases * d.w.phases, 8);
  d.is_diagonal = is_diagonal(stage);
  d.is_folded = is_first && stage.c < per_chunk && folded < d.w.taps;
  d.chunks_read = d.is_diagonal ? 8 / per_chunk : d.is_folded ? folded : apart;
  d.chunks = d.is_diagonal ? tiles * d.chunks_read : d.chunks_read;
  d.column_groups = d.is_diagonal ? tiles : ceil_div(tiles, most_column_tiles);
  d.column_tiles = ceil_div(tiles, d.column_groups);
  d.is_stacked = d.h.taps > 1;
  d.needs_watching =
      stage.factor_type() == DType::f32 || stage.groups > 1 || has_filler(d.h) || has_filler(d.w);
  return d;
}

// A watched stage may have to read its input again.
bool can_take_registers(const Problem& stage, const StageDesign& d, const StageDesign& before) {
  return std::ranges::all_of(stage.axes, is_pointwise) && !d.needs_watching && d.column_groups == 1 &&
         before.column_groups == 1;
}

// From the last stage back to the first.
bool spread_tile(ChainDesign& design, int64_t points_h, int64_t points_w) {
  for (int64_t s = design.count; s-- > 0;) {
    StageDesign& d = design.stages[s];
    d.points_h = points_h, d.points_w = points_w;
    points_h = d.input_rows = d.h.inputs_under(d.points_h);
    points_w = d.pitch = d.is_folded ? d.points_w : d.w.inputs_under(d.points_w);
    if (std::max(points_h, points_w) > most_points) return false;
    // An odd number of chunks spreads the planes of one pixel over the banks.
    d.plane_bytes = (d.input_rows * d.pitch | 1) * chunk_bytes;
  }
  return true;
}

// Stages that pass their values on in registers share their jobs. Returns the most rows that any takes.
int64_t share_out_jobs(ChainDesign& design, int64_t wanted_rows, int64_t sum_tiles) {
  int64_t most = 0;
  for (int64_t first = 0, end = 1; first < design.count; first = end++) {
    const StageDesign& head = design.stages[first];
    int64_t widest = head.column_tiles;
    for (; end < design.count && design.stages[end].in_registers; ++end)
      widest = std::max(widest, design.stages[end].column_tiles);
    const int64_t room = head.is_stacked ? head.points_h : ceil_div(head.points_h * head.points_w, 16);
    const int64_t rows = std::min({wanted_rows, sum_tiles / widest, room});
    for (int64_t s = first; s < end; ++s) design.stages[s].rows = rows;
    most = std::max(most, rows);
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
}

void place_constants(const Problem& chain, ChainDesign& design) {
  int64_t weight_bytes = 0;
  for (StageDesign& d : std::span(design.stages, design.count)) {
    d.weights_start = weight_bytes;
    weight_bytes += round_up(d.column_groups * d.group_bytes(), stage_weights_alignment);
    std::ranges::fill(d.operand_numbers, -1);
  }
  for (const Tensor& tensor : chain.tensors) {
    if (tensor.step)
      design.stages[tensor.stage - 1].operand_numbers[static_cast<int>(*tensor.step)] =
          design.operand_count++;
  }
}

// What one job keeps each of an SM's units busy for.
double cycles_of_a_job(const Problem& stage, const StageDesign& d) {
  constexpr double cycles_of_a_product = 1.6, instructions_of_a_sum = 4, schedulers = 4;
  const double tiles = real(d.rows * d.column_tiles), steps = real(d.depth_steps() * d.h.taps);
  const double products = tiles * steps * (stage.factor_type() == DType::f32 ? 4 : 1);
  const int64_t input_rows = std::min(d.rows * d.h.taps, d.is_stacked ? d.h.inputs_under(d.rows) : d.rows);
  const double moved = (d.in_registers ? 0 : real(input_rows * d.units() * 16 * chunk_bytes)) +
                       real(d.group_bytes()) + tiles * fragment_bytes;
  const double finishing = tiles * 4 * (instructions_of_a_sum + traits_of(stage.act().kind).instructions);
  return overlapped({products * cycles_of_a_product, moved / shared_bytes_per_cycle, finishing / schedulers});
}

}  // namespace

bool is_diagonal(const Problem& stage) {
  return !stage.is_transposed() && stage.c > 8 && stage.c == stage.k && 8 % stage.c_per_group() == 0;
}

std::optional<ChainDesign> design_for(const Target& target, const Params& params) {
  const Problem& chain = target.problem;
  const int64_t registers = registers_per_thread(params.threads, params.blocks);
  if (registers < least_registers) return {};
  if (params.merged > 1 && !gains_by_merging(chain.stages.back(), params.merged)) return {};

  ChainDesign design{.count = std::ssize(chain.stages)};
  for (int s = 0; s < design.count; ++s) {
    StageDesign& d = design.stages[s] =
        shape_of(chain.stages[s], s == 0, s + 1 == design.count ? params.merged : 1);
    if (d.h.taps > most_filter_rows || d.h.span() > most_row_span) return {};
    d.in_registers = s > 0 && can_take_registers(chain.stages[s], d, design.stages[s - 1]);
  }
  const StageDesign& last = design.stages[design.count - 1];
  design.tiles_h = last.h.tiles(chain.h().out, params.tile_h);
  design.tiles_w = last.w.tiles(chain.w().out, params.tile_w);
  if (params.tile_h > 1 && last.h.tiles(chain.h().out, params.tile_h / 2) == 1) return {};
  if (params.tile_w > 8 && last.w.tiles(chain.w().out, params.tile_w / 2) == 1) return {};
  if (!spread_tile(design, params.tile_h, params.tile_w)) return {};

  const int64_t sum_tiles =
      (registers < 2 * least_registers - 1 ? 16 : 32) / (size_of(chain.factor_type()) / 2);
  if (2 * share_out_jobs(design, params.rows, sum_tiles) <= params.rows) return {};
  place_buffers(design);
  if (shared_bytes_of(design) > shared_room(target.device, params.blocks)) return {};
  place_constants(chain, design);
  return design;
}

int64_t shared_bytes_of(const ChainDesign& design) {
  int64_t end = 0;
  for (const StageDesign& d : std::span(design.stages, design.count))
    end = std::max(end, d.buffer_start + d.buffer_bytes());
  return end;
}

// Counted from the kernel's source, and fitted to no measurement.
double estimated_us(const Target& target, const Params& params, const ChainDesign& design) {
  constexpr double launch_us = 1.5, cycles_to_start_a_job = 200, slowness_of_one_warp = 4;
  const Problem& chain = target.problem;
  double busy = 0, alone = memory_latency_cycles;
  int64_t jobs = 0;
  for (int s = 0; s < design.count; ++s) {
    const StageDesign& d = design.stages[s];
    if (!d.in_registers) jobs = d.jobs();
    const double cycles = cycles_of_a_job(chain.stages[s], d);
    busy += real(jobs) * cycles;
    alone +=
        real(ceil_div(jobs, params.threads / 32)) * (cycles_to_start_a_job + slowness_of_one_warp * cycles);
  }
  const int64_t per_sm = ceil_div(chain.n * design.tiles_h * design.tiles_w, target.device.sm_count);
  const double memory = real(compulsory_bytes(chain)) / memory_bytes_per_cycle / target.device.sm_count;
  const double cycles =
      overlapped({real(per_sm) * busy, real(ceil_div(per_sm, params.blocks)) * alone, memory});
  return launch_us + cycles / target.cycles_per_us();
}

}  // namespace convtune::chain
