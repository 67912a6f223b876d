#include "variants/igemm/tiled_shape.h"

#include <algorithm>

namespace convtune::igemm {
namespace {

// Longer slabs need fewer barriers, but more shared memory and a longer compilation.
constexpr int64_t most_slab_bytes_per_warp = 5 * 1024;
constexpr int64_t most_slab_products = 320;

int64_t warp_products(const TiledParams& params) { return params.pixels / 8 * params.columns / 16; }

// The share of a patch that lies inside the input, and so comes from memory.
double share_inside(const Problem& p, const Tiling& tiling) {
  double share = 1;
  for (int axis = 0; axis < 3 && !tiling.flat; ++axis)
    share *= std::min(1.0, 1.0 * p.axes[axis].in / tiling.patch[axis].inputs);
  return share;
}

// The share of the window that the average block phase multiplies.
double share_of_taps(const Problem& p, const Tiling& tiling) {
  double share = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const GridAxis& along = tiling.grid.axes[axis];
    if (!along.all_taps_exist) share *= 1.0 * p.axes[axis].filter / (along.taps * along.block_phases);
  }
  return share;
}

// What a block does after its last product.
double ending_cycles(const Problem& p, const TiledParams& params, const TiledShape& shape) {
  const double outputs = shape.tiling.points() * params.block_columns();
  const double bytes = outputs * (params.splits > 1 ? 4 : size_of(p.output().type));
  const bool scattered = p.output().layout == Layout::nchw && shape.tiling.grid.axes.w.block_phases > 1;
  const double stores = bytes * (scattered ? 2 * shape.tiling.grid.axes.w.block_phases : 1) / 32;
  const double instructions = outputs / 128 * (3 + 16.0 / shape.store_width);
  const double staging =
      shape.staged_output ? 150 + outputs * params.slices * 10 / shared_bytes_per_cycle : 0;
  return staging + overlapped({stores, instructions});
}

}  // namespace

TiledShape::TiledShape(const Target& target, const TiledParams& params)
    : TiledLayout{}, tiling(choose_tiling(target, params.merged_axes, params.block_pixels())) {
  lay_out_slabs(target.problem, params);
  lay_out_patches(target, params);
  lay_out_output(target, params);
  count_resources(target, params);
}

void TiledShape::lay_out_slabs(const Problem& p, const TiledParams& params) {
  const int64_t column_blocks =
      ceil_div(p.k_per_group() * tiling.grid.product(&GridAxis::merged_phases), params.block_columns());
  panels = column_blocks * tiling.grid.product(&GridAxis::block_phases) * p.groups * params.splits;
  chunks = ceil_div(p.c_per_group() * size_of(p.input().type), params.chunk_bytes() * params.splits);

  phase_per_tile = p.output().layout == Layout::nchw && tiling.merged_tap_share(p) < 1 &&
                   params.columns / 16 % tiling.grid.product(&GridAxis::merged_phases) == 0;
  has_zero_weights = tiling.merged_tap_share(p) < 1 && !phase_per_tile;

  const int64_t tap_bytes = params.chunk_bytes() * params.block_columns();
  const int64_t tap_products =
      params.depth * warp_products(params) * (p.arithmetic == Arithmetic::f32 ? 3 : 1);
  slab_taps = tiling.taps_in_slab(
      std::min(most_slab_bytes_per_warp * params.warps() / tap_bytes, most_slab_products / tap_products));
  slabs = chunks * tiling.grid.product(&GridAxis::taps) / slab_taps;
  slab_bytes = slab_taps * tap_bytes;
}

void TiledShape::lay_out_patches(const Target& target, const TiledParams& params) {
  const Problem& p = target.problem;
  load_channels = adjacent_channels(target);
  load_rounds = ceil_div(tiling.patch_inputs() * params.chunk_bytes() / 16, 32 * params.warps());
  async_patch =
      p.has_plain_input() && p.input().layout == Layout::nhwc && load_channels * size_of(p.input().type) >= 4;
  const auto bytes = tiling.pitches(params.chunk_bytes());
  item_pitch = bytes[0];
  pitch = {bytes[1], bytes[2], bytes[3]};
  patch_ring = std::min(chunks, async_patch ? 1 + ceil_div(params.stages - 1, slabs / chunks) : 2);
}

void TiledShape::lay_out_output(const Target& target, const TiledParams& params) {
  const Problem& p = target.problem;
  const int64_t widest = params.splits > 1 ? 4 : per_vector(p.output().type);
  sum_width =
      p.output().layout == Layout::nhwc ? widest_dividing(p.k, target.vector_width(Like::output, 4)) : 1;
  // Whatever must be aligned is a multiple of this at most. Splits store to the workspace, which is dense.
  const int64_t view_width = params.splits > 1 ? 16 : target.vector_width(Like::output, 16);
  store_pixels = 1;
  place_words = params.merged_axes == 0 ? 1 : params.merged_axes == 1 ? 2 : 4;
  // The pitches send the lanes of a warp, which hold 8 columns of 4 pixels, to different banks.
  if (p.output().layout == Layout::nhwc) {
    const int64_t alignment = p.k_per_group() | view_width;
    staged_output = params.slices > 1 || alignment % 2 == 1;
    store_width = staged_output ? widest_dividing(alignment, 4)
                                : widest_dividing(alignment | params.columns / 8, widest);
    staging_pitch = params.block_columns() + 8;
    staging_slice_pitch = params.block_pixels() * staging_pitch;
    return;
  }
  const GridAxis& row = tiling.grid.axes.w;
  const int64_t row_length =
      tiling.flat && target.sizing == Sizing::fixed ? p.out_pixels() : target.out_row_factor();
  const int64_t row_alignment = row.block_phases == 1 ? row_length | row.shift | view_width : 1;
  // A lane can store a pixel's merged phases itself, if four pixels' worth fill a sector of 32 bytes.
  const int64_t phase_run = widest_dividing(row_alignment | row.merged_phases() | params.columns / 8, widest);
  staged_output = params.slices > 1 || phase_run * size_of(p.output().type) < 8;
  store_width = staged_output ? widest_dividing(row_alignment | tiling.patch.w.tile * row.merged_phases(), 4)
                              : phase_run;
  // Longer pieces of a row take fewer requests to L2.
  const int64_t pair = 2 * row.merged_phases();
  if (!staged_output && 2 * store_width == pair && pair <= widest && row_alignment % pair == 0 &&
      tiling.patch.w.tile % 2 == 0)
    store_pixels = 2;
  staging_pitch = (params.block_pixels() + 4) * row.merged_phases();
  staging_slice_pitch = params.block_columns() / row.merged_phases() * staging_pitch;
}

void TiledShape::count_resources(const Target& target, const TiledParams& params) {
  const Problem& p = target.problem;
  const int64_t rings =
      std::min<int64_t>(params.stages, slabs) * slab_bytes + patch_ring * tiling.items * item_pitch;
  const int64_t staging = staged_output ? 4 * params.slices * staging_slice_pitch : 0;
  // Operands with strides of their own add offsets to the tables.
  const int64_t input_offsets = p.has_views() ? p.count(Like::input) : 1;
  const int64_t output_offsets = p.has_views() && p.count(Like::output) > 1 ? p.count(Like::output) : 0;
  const int64_t table_bytes = round_up(params.block_columns() * constant_bytes_per_column +
                                           4 * (place_words + output_offsets) * params.block_pixels() +
                                           round_up(4 * input_offsets + 4, 8) * tiling.patch_inputs(),
                                       128);
  shared_bytes = table_bytes + std::max(rings, staging);

  const int64_t fragments = (params.pixels + params.columns) / 4;
  const int64_t held =
      async_patch || chunks == 1 ? 0 : std::max<int64_t>(4, per_vector(p.input().type) / load_channels);
  const int64_t registers =
      4 * warp_products(params) + fragments * (p.arithmetic == Arithmetic::f32 ? 7 : 3) / 2 +
      load_rounds * (1 + held) + params.pixels / 16 + (target.sizing == Sizing::generic ? 46 : 38);
  blocks_per_sm = std::min({resident_blocks(target.device, params.warps(), registers, shared_bytes),
                            ceil_div(tiling.boxes * panels, target.device.sm_count), int64_t{8}});
  shared_bytes = round_up(shared_bytes, 128);  // as a struct of that alignment is
}

double estimate_cycles(const Target& target, const TiledParams& params, const TiledShape& shape) {
  const Problem& p = target.problem;
  const Tiling& tiling = shape.tiling;
  const int64_t blocks = tiling.boxes * shape.panels;
  const int64_t sm_blocks = ceil_div(blocks, target.device.sm_count);
  const double waves = ceil_div(sm_blocks, shape.blocks_per_sm);
  const int64_t sm_warps = shape.blocks_per_sm * params.warps();

  // One block's use of each unit of its SM.
  const double warp_steps = shape.slabs * shape.slab_taps * params.depth;
  const double step_cycles = warp_products(params) * cycles_per_product(p);
  const double taps = (sm_blocks > 1 ? (1 + share_of_taps(p, tiling)) / 2 : 1) *
                      (shape.phase_per_tile ? tiling.merged_tap_share(p) : 1);
  const double products = warp_steps * step_cycles * taps * round_up(sm_warps, 4) / shape.blocks_per_sm;
  const double weight_bytes = shape.slabs * shape.slab_bytes;
  const double patch_bytes = shape.chunks * tiling.patch_inputs() * params.chunk_bytes();
  const double load_bytes = shape.load_channels * size_of(p.input().type);
  const double shared = (warp_steps * params.warps() * 32 * (params.pixels + params.columns) + weight_bytes) /
                            shared_bytes_per_cycle +
                        patch_bytes / (load_bytes == 16  ? 64
                                       : load_bytes == 8 ? 40
                                                         : 24);
  const bool short_pieces =
      p.input().layout == Layout::nhwc && params.chunk_bytes() == 32 && shape.chunks > 1;
  const double l2_bytes = weight_bytes + patch_bytes * share_inside(p, tiling) * (short_pieces ? 1.5 : 1);
  const double l2 =
      l2_bytes * std::max(blocks / l2_bytes_per_cycle / target.device.sm_count, sm_blocks / 45.0);
  const double memory = compulsory_bytes(p) / memory_bytes_per_cycle / target.device.sm_count;

  // One block's time if nothing competed with it.
  const double slab_cycles = 120 + warp_steps / shape.slabs * std::max(4.3 * step_cycles * taps, 40.0);
  const double waits = std::max(
      {shape.slabs * slab_cycles,
       std::max<int64_t>(0, shape.slabs + 1 - params.stages) * memory_latency_cycles / (params.stages - 1.4),
       shape.async_patch ? 0 : (shape.chunks - 1) * memory_latency_cycles});
  const double start = memory_latency_cycles + 30 * shape.load_rounds + l2_bytes / shape.slabs / 40;
  const double end = ending_cycles(p, params, shape);

  // Other blocks of the SM fill one block's barriers, start and end, once they have drifted apart.
  const double exposed = 1.0 / shape.blocks_per_sm;
  const double loop =
      overlapped({sm_blocks * products, sm_blocks * shared, l2, memory, 0.8 * waves * waits}) +
      waves * shape.slabs * (40 + 300.0 / params.stages) * exposed;
  const double ends = start + end * shape.blocks_per_sm + (waves - 1) * (start * exposed + end);
  const double second_kernel = params.splits == 1 ? 0
                                                  : 3500 + 4.0 * params.splits * p.output_elements() /
                                                               l2_bytes_per_cycle / target.device.sm_count;
  return loop + ends + second_kernel;
}

}  // namespace convtune::igemm
