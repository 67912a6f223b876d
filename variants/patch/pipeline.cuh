// The life of a block: load a patch, multiply, store, and go on to another tile with the same weights.
#pragma once

#include "variants/patch/repair.cuh"
#include "variants/patch/stores.cuh"

// The body of a kernel. A Method has
//   load(patch, box): all threads start to fill a patch;
//   accumulate(sums, patch, job, bundle_in_block, weights): a warp multiplies one job.
template <class Method>
INLINE void convolve_tiles(const KernelArgs& args) {
  ASSUME(threadIdx.x < threads);
  const Shape shape(extents_of(args));
  const u32 warp = warp_index();
  const int column_warp = warp % config::column_warps;
  const int pixel_warp = config::pixel_warps == 1 ? 0 : warp / config::column_warps;
  const int first_slice = blockIdx.x % columns.blocks * config::column_warps;
  const int bundle_in_block = columns.bundles_per_block == 1 ? 0 : bundle_of(column_warp);
  const UIndex tile_count = shape.n * shape.tiles().volume(), tile_step = gridDim.x / columns.blocks;

  constexpr int ahead = larger(patch_buffers - 1, 1);
  UIndex number = blockIdx.x / columns.blocks;
  Corner points[ahead + 1];
  const auto exists = [&](int later) {
    return occupancy.persistent && number + later * tile_step < tile_count;
  };
  const auto box_at = [&](int later) {
    return InputBox{args, shape.in, shape.input, input_corner(points[later]),
                    bundle_of(first_slice) * bundle_inputs};
  };
  const auto load = [&](int later, int buffer) {
    Method::load(shared().patches.buffer(buffer), box_at(later));
  };

  points[0] = tile_corner(shape, number);
  wait_for_earlier_kernels();
  // Whatever does not wait for its data goes first.
  if constexpr (input_path.asynchronous) load(0, 0);
  Weights weights(args, first_slice, column_warp);
  const Finisher finisher(args, first_slice + column_warp);
  if constexpr (!input_path.asynchronous && config::weights != in_registers) {
    load(0, 0);
  } else if constexpr (!input_path.asynchronous) {
    // The weights' loads would sink below the patch's stores, and so start only once the input has come.
    without_loads_crossing([&] { load(0, 0); });
  }
  UNROLL
  for (int later = 1; later < ahead; ++later) {
    commit_copies();
    points[later] = tile_corner(shape, number + later * tile_step);
    if (exists(later)) load(later, later);
  }

  Witness witness;
  bool alarmed = false;
  // The test is last, or the assembler would copy the whole body to move it there.
  for (int buffer = 0;;) {
    const Stage stage{{shape, output_corner(points[0]), column_at(first_slice, 0).channel}};
    const bool more = exists(1);
    points[ahead] = tile_corner(shape, number + ahead * tile_step);

    commit_copies();
    wait_copies<ahead - 1>();
    __syncthreads();
    if constexpr (patch_buffers > 1) {
      if (exists(ahead)) load(ahead, (buffer == 0 ? patch_buffers : buffer) - 1);
    } else if (config::stages > 1 && more) {
      prefetch_box<threads, patch.d, patch.h, patch.w, columns.bundles_per_block * bundle_inputs>(box_at(1));
    }

    constexpr int jobs = ceil_div(strips_per_tile, strips_per_job);
    NO_UNROLL
    for (int first_job = 0; first_job < jobs; first_job += config::pixel_warps) {
      const int job = first_job + pixel_warp;
      if (jobs % config::pixel_warps != 0 && job >= jobs) break;
      Sums sums = {};
      Method::accumulate(sums, shared().patches.buffer(buffer), job, bundle_in_block, weights);
      finisher.store(args, stage, job, sums);
      if constexpr (needs_repair) watch_sums(witness, sums);
    }

    if constexpr (needs_repair && config::staged != unstaged) {
      alarmed = __syncthreads_or(witness.is_alarmed());  // other warps store what this one has staged
    } else if (config::staged != unstaged || (patch_buffers == 1 && more)) {
      __syncthreads();
    }
    if (patch_buffers == 1 && input_path.asynchronous && more) load(1, 0);
    if constexpr (config::staged != unstaged) stage.flush(args);
    if (!input_path.asynchronous && more) load(1, 0);

    number += tile_step;
    UNROLL
    for (int later = 0; later < ahead; ++later) points[later] = points[later + 1];
    buffer = buffer + 1 < patch_buffers ? buffer + 1 : 0;
    if (!more) break;
  }

  if constexpr (needs_repair) {
    if constexpr (config::staged == unstaged) alarmed = any_in_warp(witness.is_alarmed());
    if (!alarmed) return;
    config::staged == unstaged ? __syncwarp() : __syncthreads();
    repair_tiles<Method>(args);
  }
}
