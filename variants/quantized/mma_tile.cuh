// The tiles of quantized.mma, and the order of its packed weights.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/common/weights.cuh"
#include "variants/quantized/source.cuh"

using convtune::quantized::stage_depth;

constexpr int threads = warp_size * config::warps_down * config::warps_across;
constexpr int tile_rows = config::warps_down * config::warp_rows;
constexpr int tile_columns = config::warps_across * config::warp_columns;
constexpr int row_fragments = config::warp_rows / 16, column_fragments = config::warp_columns / 8;

// Groups that are merged make one product, whose weights are zeros off the diagonal.
constexpr Index run_columns = layer::k / source_runs, column_tiles = ceil_div(run_columns, tile_columns);
constexpr Index depth = layer::taps * source.run_bytes, steps = ceil_div(depth, stage_depth);

// The weights are [run, column tile, step] stages. After them comes the sum of each channel's, as an int.
constexpr int weight_stage_bytes = tile_columns * stage_depth;
constexpr i64 weight_bytes = i64{source_runs} * column_tiles * steps * weight_stage_bytes;

// The columns of a warp's fragments are so ordered that a thread's sums are of adjacent channels.
constexpr int columns_per_thread = 2 * column_fragments;

// A stage holds the fragments as lanes load them: for each, 16 bytes that serve two products.
PACKING_KERNEL(quantized_mma_pack) {
  pack_weights<Weight>(args, weight_bytes, [&](UIndex i) {
    const int byte = take(i, 4), word = take(i, 4), t = take(i, 4), g = take(i, 8);
    const int fragment = take(i, column_fragments), warp = take(i, config::warps_across);
    UIndex at_depth = take(i, steps) * stage_depth + 16 * word + 4 * t + byte;
    const Index column = take(i, column_tiles) * tile_columns + warp * config::warp_columns +
                         g / 2 * columns_per_thread + 2 * fragment + g % 2;
    const Index channel = take(at_depth, source.run_bytes) - column / layer::k_per_group * layer::c_per_group;
    const int s = take(at_depth, layer::filter.w), r = take(at_depth, layer::filter.h);
    return column < run_columns ? source_weight(args, i * run_columns + column, channel, at_depth, r, s)
                                : 0.0f;
  });
  if constexpr (has_quantizer<QuantKey::x_zero>) {
    constexpr int warps = packing_threads / warp_size;
    for (Index k = blockIdx.x * warps + threadIdx.x / warp_size; k < layer::k; k += gridDim.x * warps) {
      int sum = 0;
      for (UIndex term = lane_index(); term < layer::taps * layer::c_per_group; term += warp_size) {
        UIndex i = term;
        const int s = take(i, layer::filter.w), r = take(i, layer::filter.h), t = take(i, layer::filter.d);
        sum += static_cast<int>(source_weight(args, k, i, t, r, s));
      }
      for (int distance = warp_size / 2; distance > 0; distance /= 2) sum += shuffle_xor(sum, distance);
      if (lane_index() == 0)
        store_global(static_cast<u32*>(args.output) + weight_bytes / 4 + k,
                     Vector<u32, 1>{{static_cast<u32>(sum)}});
    }
  }
}
