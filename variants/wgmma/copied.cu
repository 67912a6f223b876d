// Patches arrive by the tensor memory accelerator, whose zeros outside the input are the padding. One thread
// does it all, so the multipliers get nearly every register. It needs an aligned input without steps.
#include "variants/wgmma/kernel/copies.cuh"
#include "variants/wgmma/kernel/skeleton.cuh"

// Each channel is a row of 64 pixels, as in nchw. No tap could move along it, so the layer is pointwise.
INLINE void copy_slabs_of(const TensorMap& input, const Tile& tile, const Patch& patch, char* slot,
                          PhaseBarrier& full) {
  full.arrive_expecting(tile_units * unit_slabs * slab_bytes);
  const int channel = tile.panel.group * layer::c_per_group + patch.first_depth, item = tile.item;
  UNROLL
  for (int slab = 0; slab < tile_units * unit_slabs; ++slab) {
    const int x = tile.point.w + slab / unit_slabs * unit_points + slab % unit_slabs * slab_points;
    copy_box(slot + slab * slab_bytes, input, {x, channel, item, 0, 0}, full);
  }
}

INLINE void copy_patches(const TensorMap& input, const Tiles& tiles) {
  if (!is_elected()) return;
  u32 turn = 0;
  tiles.for_each([&](const Tile& tile, u32 /*earlier_tiles*/) {
    for_each_patch(tile, [&](const Patch& patch) {
      PhaseBarrier& full = shared().patch_ring.wait_until_empty(turn);
      if constexpr (loads.kind == copy_slabs) {
        copy_slabs_of(input, tile, patch, shared().patches[turn++], full);
      } else {
        copy_planes(input, tile, patch, shared().patches[turn++], full);
      }
    });
  });
}

// A Plan launches one of the two, and the other is empty.
KERNEL_OF(wgmma_copied, block_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, MAP_ARGUMENT input) {
  if constexpr (!pipeline.weights_are_matrix) {
    if (threadIdx.x == block_threads - 1) prefetch_map(input);
    run_block<1>(args, [&](const Tiles& tiles, int /*warp*/) { copy_patches(input, tiles); });
  }
}

KERNEL_OF(wgmma_matrix, block_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, MAP_ARGUMENT input,
          MAP_ARGUMENT weights) {
  if constexpr (pipeline.weights_are_matrix) {
    if (threadIdx.x == block_threads - 1) prefetch_map(input), prefetch_map(weights);
    run_block<1>(
        args, [&](const Tiles& tiles, int /*warp*/) { copy_patches(input, tiles); }, &weights);
  }
}
