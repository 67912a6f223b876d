#include "variants/chain/depthwise/design.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "variants/chain/common/stage_list.h"
#include "variants/common/costs.h"
#include "variants/common/sized_window.h"

namespace convtune::chain {
namespace {

constexpr int64_t largest_cluster = 8;
constexpr int64_t usual_norm_vectors = 3;  // of a lane
// The kernel unrolls a patch's taps, and a pointwise stage's depth.
constexpr int64_t most_patch_taps = 720, most_depth = 1024;
constexpr int64_t bytes_of_vectors_of_a_channel = 2 * constant_bytes_per_column;

// The least pitch that is an odd multiple of `unit`, so that adjacent pixels start in different banks.
int64_t odd_pitch(int64_t bytes, int64_t unit) { return (ceil_div(bytes, unit) | 1) * unit; }

// The jobs that take the least time.
void share_out(Pointwise& p, const Problem* expansion, const DepthwiseParams& params) {
  const int64_t most_rows = registers_per_thread(params.threads, params.blocks) < 96 ? 2 : 4;
  Pointwise best;
  double least = INFINITY;
  for (p.rows = 1; p.rows <= most_rows; ++p.rows) {
    for (const int64_t parts : {1, 2, 3, 4, 6, 8, 16}) {
      p.job_groups = ceil_div(p.groups, parts);
      const double cycles = cycles_of_pointwise(p, expansion, params.threads / 32, params.blocks);
      if (cycles < least) least = cycles, best = p;
      if (p.job_groups == 1) break;
    }
  }
  p = best;
}

// Each stage's output takes the place of the input of the stage before it.
void place_in_shared(const Problem& depthwise, const DepthwiseParams& params, DepthwiseDesign& d) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(d.shared_bytes, d.shared_bytes + round_up(bytes, 128));
  };
  d.hidden.pitch = d.expand.exists ? odd_pitch(2 * d.slice, 32) : 2 * d.slice;
  d.sums.pitch =
      d.project.exists ? odd_pitch(4 * d.project.groups * group_columns, 64) : totals_bytes * d.slice;
  const int64_t totals = depthwise.moment_groups > 0 ? params.patches() * d.sums.pitch : 0;
  d.hidden.start =
      take(std::max(d.input_rows * d.input_columns * d.hidden.pitch, d.project.pixels * d.sums.pitch));
  d.expand.input.start = d.filtered.start =
      take(std::max({d.expand.pixels * d.expand.input.pitch,
                     int64_t{params.tile_h} * params.tile_w * d.filtered.pitch, totals}));
  d.project.input = d.filtered;
  d.sums.start = d.project.exists ? d.hidden.start : d.expand.input.start;
  d.expand.shared_weights_start = take(d.expand.slice_bytes());
  d.shared_weights_start = take(d.slice_bytes());
  d.project.shared_weights_start = take(d.project.slice_bytes());
  d.vectors_start = take(d.slice * bytes_of_vectors_of_a_channel);
}

bool fits_registers(const DepthwiseParams& params, const Problem& depthwise) {
  const int64_t sums = 2 * params.rows * params.columns;
  const int64_t weights = 2 * std::min<int64_t>(params.rows, depthwise.h().filter) * depthwise.w().filter;
  return sums * (depthwise.moment_groups > 0 ? 5 : 4) / 4 + weights + 32 <=
         registers_per_thread(params.threads, params.blocks);
}

}  // namespace

std::optional<int> depthwise_stage_of(const Problem& chain) {
  const int at = is_plain_pointwise(chain.stages.front()) ? 1 : 0;
  const Problem& stage = chain.stages[at];
  const auto after = std::ssize(chain.stages) - at - 1;
  const bool is_depthwise = stage.op == Op::conv && stage.groups == stage.c && stage.k == stage.c;
  return is_depthwise && (after == 0 || (after == 1 && (is_plain_pointwise(chain.stages.back()) ||
                                                        !chain.stages.back().has_weights())))
             ? std::optional(at)
             : std::nullopt;
}

std::optional<DepthwiseDesign> design_for(const Target& target, const DepthwiseParams& params) {
  const Problem& chain = target.problem;
  if (params.tile_h % params.rows != 0 || params.tile_w % params.columns != 0) return {};
  const int at = depthwise_stage_of(chain).value();
  const Problem& depthwise = chain.stages[at];
  if (params.rows * params.columns * depthwise.taps() > most_patch_taps || !fits_registers(params, depthwise))
    return {};

  DepthwiseDesign d{{.h = SizedWindow(depthwise.h(), false),
                     .w = SizedWindow(depthwise.w(), false),
                     .tiles_h = ceil_div(depthwise.h().out, params.tile_h),
                     .tiles_w = ceil_div(depthwise.w().out, params.tile_w),
                     .slices = ceil_div(depthwise.k, params.slice),
                     .slice = params.slice}};
  d.input_rows = d.h.inputs_under(params.tile_h), d.image_rows = std::min(d.input_rows, depthwise.h().in);
  d.input_columns = d.w.inputs_under(params.tile_w),
  d.image_columns = std::min(d.input_columns, depthwise.w().in);
  if (at == 1) {
    if (chain.c > most_depth) return {};
    d.expand = {.exists = true,
                .pixels = d.image_rows * d.image_columns,
                .chunks = chain.c / 8,
                .groups = d.slice / group_columns};
    d.expand.input.pitch = odd_pitch(2 * chain.c, chunk_bytes);
  }
  if (at + 1 < std::ssize(chain.stages)) {
    const bool has_clusters = target.device.is_host() || target.device.compute_capability == 90;
    if (d.slice > most_depth || d.slices > (has_clusters ? largest_cluster : 1)) return {};
    d.filtered.pitch = odd_pitch(2 * d.slice, chunk_bytes);
    if (chain.stages.back().has_weights()) {
      d.project = {.exists = true,
                   .pixels = int64_t{params.tile_h} * params.tile_w,
                   .chunks = d.slice / 8,
                   .groups = ceil_div(chain.k, group_columns)};
    } else {
      d.norm_lanes =
          std::min<int64_t>(std::bit_ceil<uint64_t>(ceil_div(chain.k, 8 * usual_norm_vectors)), 32);
    }
  }
  place_in_shared(depthwise, params, d);
  if (d.shared_bytes > shared_room(target.device, params.blocks)) return {};
  // More blocks than there are leave nothing to share an SM with.
  const int64_t blocks = chain.n * d.tiles_h * d.tiles_w * d.slices;
  if (blocks <= int64_t{params.blocks - 1} * target.device.sm_count) return {};

  if (d.expand.exists) share_out(d.expand, &chain.stages.front(), params);
  if (d.project.exists) share_out(d.project, nullptr, params);
  d.weights_start = round_up(d.slices * d.expand.slice_bytes(), stage_weights_alignment);
  d.project.weights_start = d.weights_start + round_up(d.slices * d.slice_bytes(), stage_weights_alignment);
  return d;
}

}  // namespace convtune::chain
