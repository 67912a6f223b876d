// A block's shared memory: two rings between those who load and those who multiply, and room to finish.
#pragma once

#include "device/kernel/bulk_copy.cuh"
#include "device/kernel/shared.cuh"
#include "variants/wgmma/kernel/tiles.cuh"

constexpr int multiplier_warps = 4 * config::warpgroups;
constexpr int block_warps = round_up(multiplier_warps + 1 + config::loaders, 4),
              block_threads = block_warps * warp_size;

constexpr int tap_bytes = weight_rows * row_bytes;
constexpr int stage_bytes = along<1>.stage_taps * along<2>.stage_taps * tap_bytes;
constexpr int plane_bytes = tiling.plane_pixels * row_bytes;
constexpr int slab_points = 64, slab_bytes = chunk_depth * 128,
              unit_slabs = ceil_div(unit_points, slab_points);

// Both sides count their turns from 0. Slots that are `kept` are filled only once.
template <int slots, bool kept = false>
struct Ring {
  PhaseBarrier full[slots], empty[slots];

  static INLINE u32 slot(u32 turn) { return turn % slots; }

  // A warp initialises its barriers one after another, so all take a share.
  INLINE void init(int warp, u32 fillers, u32 reading_warps) {
    NO_UNROLL
    for (int i = warp; i < slots; i += block_warps) {
      full[i].init(fillers);
      if constexpr (!kept) empty[i].init(reading_warps);
    }
  }

  // Returns the barrier on which to report the slot full.
  INLINE PhaseBarrier& wait_until_empty(u32 turn) {
    if constexpr (!kept) empty[slot(turn)].wait((turn / slots + 1) % 2);
    return full[slot(turn)];
  }
  INLINE void wait_until_full(u32 turn) { full[slot(turn)].wait(kept ? 0 : turn / slots % 2); }
  INLINE void release_if(bool condition, u32 turn) {
    if constexpr (!kept) empty[slot(turn)].arrive_if(condition & (lane_index() == 0));
  }
};

struct Shared {
  SharedRing<char, pipeline.patch_bytes, pipeline.patch_slots> patches;
  SharedRing<char, stage_bytes, pipeline.weight_slots> weights;
  [[no_unique_address]] SharedArray<In, pipeline.raw_slots * pipeline.raw_bytes / sizeof(In)> raw;
  char spare_cell[16];  // takes what a store of whole matrices has no place for
  alignas(16) ColumnConstants<Column, config::columns> constants[config::warpgroups];
  [[no_unique_address]] SharedArray<float, config::warpgroups * staging_floats(product_width) *
                                               pipeline.staged_passes>
      staging;
  Ring<pipeline.patch_slots> patch_ring;
  Ring<pipeline.weight_slots, pipeline.resident_weights> weight_ring;
  Ring<larger(pipeline.raw_slots, 1)> raw_ring;
  PhaseBarrier may_start[config::warpgroups];
};
static_assert(pipeline.patch_bytes % 1024 == 0 && plane_bytes % (8 * row_bytes) == 0);

INLINE Shared& shared() { return swizzled_shared_as<Shared, pipeline.shared_bytes>(); }

INLINE In* raw_slot(u32 turn) {
  return shared().raw.data() + shared().raw_ring.slot(turn) * (pipeline.raw_bytes / int{sizeof(In)});
}

// For warps that write a patch themselves. A cell is 16 bytes of a pixel's row.
INLINE char* cell_in(char* patch, u32 plane, u32 position, u32 cell) {
  return patch + swizzled<row_bytes>(plane * plane_bytes + position * row_bytes + cell * 16);
}
INLINE void publish_patch(u32 turn) {
  publish_operands();
  __syncwarp();
  shared().patch_ring.full[shared().patch_ring.slot(turn)].arrive_if(lane_index() == 0);
}
