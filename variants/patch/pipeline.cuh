// The life of a block: load a patch, multiply, store, and go on to another tile with the same weights.
#pragma once

#include "variants/common/input.cuh"
#include "variants/patch/stores.cuh"

// Where a piece of a patch comes from and goes to.
struct Copy {
  int destination;  // bytes into the patch
  Index source;     // elements into the input
  bool valid;       // else it is padding, and becomes zeros
};

// Brings `outer` x `inner` pieces of `width` elements to a patch, as copy_at(i, o) says.
template <int width, int inner, int outer, class CopyAt>
INLINE void copy_pieces(char* destination, const KernelArgs& args, CopyAt copy_at) {
  if constexpr (derived::asynchronous) {
    transfer<inner, outer, 12>([](u32, u32, bool) { return 0; },
                               [&](u32 i, u32 o, int) {
                                 const Copy copy = copy_at(i, o);
                                 copy_async<width * sizeof(In)>(destination + copy.destination,
                                                                input_of(args) + copy.source, copy.valid);
                               });
  } else {
    transfer<inner, outer, width * sizeof(In) <= 4 ? 16 : 6>(
        [&](u32 i, u32 o, bool exists) {
          const Copy copy = copy_at(i, o);
          return load_input<width>(args, copy.source, exists & copy.valid);
        },
        [&](u32 i, u32 o, const Vector<In, width>& piece) {
          store_shared(reinterpret_cast<In*>(destination + copy_at(i, o).destination), piece);
        });
  }
}

// The body of a kernel. A Method has
//   load(patch, args, shape, corner, first_bundle): all threads start to fill a patch;
//   accumulate(sums, patch, job, bundle_in_block, weights): a warp multiplies one job.
template <class Method>
INLINE void convolve_tiles(const KernelArgs& args) {
  ASSUME(threadIdx.x < threads);
  const Shape shape(extents_of(args));
  const u32 warp = warp_index();
  const int column_warp = warp % config::column_warps;
  const int pixel_warp = config::pixel_warps == 1 ? 0 : warp / config::column_warps;
  const int first_slice = blockIdx.x % column_blocks * config::column_warps;
  const int bundle_in_block = bundles_per_block == 1 ? 0 : bundle_of(column_warp);
  const UIndex tile_count = shape.n * shape.tiles().volume(), tile_step = gridDim.x / column_blocks;

  const auto patch_in = [](int buffer) { return shared_memory<char>(buffer * derived::patch_bytes); };
  const auto load = [&](const Corner& point, int buffer) {
    Method::load(patch_in(buffer), args, shape, input_corner(point), bundle_of(first_slice));
  };

  // Whatever does not wait for its data goes first.
  UIndex number = blockIdx.x / column_blocks;
  Corner point = tile_corner(shape, number);
  if constexpr (derived::asynchronous) load(point, 0);
  Weights weights(args, first_slice, column_warp);
  const Finisher finisher(args, first_slice + column_warp);
  const Stage stage(first_slice);
  if constexpr (!derived::asynchronous) load(point, 0);

  for (int buffer = 0;; buffer ^= config::stages - 1) {
    const Corner corner = output_corner(point);
    number += tile_step;
    const bool more = derived::persistent && number < tile_count;
    point = tile_corner(shape, number);

    commit_copies();
    wait_copies<0>();
    __syncthreads();
    if (config::stages == 2 && more) load(point, buffer ^ 1);

    constexpr int jobs = ceil_div(strips_per_tile, strips_per_job);
    NO_UNROLL
    for (int first_job = 0; first_job < jobs; first_job += config::pixel_warps) {
      const int job = first_job + pixel_warp;
      if (jobs % config::pixel_warps != 0 && job >= jobs) break;
      Sums sums = {};
      Method::accumulate(sums, patch_in(buffer), job, bundle_in_block, weights);
      finisher.store(args, shape, corner, stage, job, sums);
    }

    if (config::staged || (config::stages == 1 && more)) __syncthreads();
    if (config::stages == 1 && derived::asynchronous && more) load(point, 0);
    if constexpr (config::staged) stage.flush(args, shape, corner);
    if (!more) break;
    if constexpr (config::stages == 1 && !derived::asynchronous) load(point, 0);
  }
}
