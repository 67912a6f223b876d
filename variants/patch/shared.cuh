// The shared memory of a patch kernel.
#pragma once

#include "variants/patch/columns.cuh"

constexpr Occupancy occupancy = FROM_HOST(Occupancy);

// A lane has two words of weights for each product of a step.
constexpr int step_count = input_path.passes * input_path.pass_steps;
constexpr int step_words = warp_size * 2 * products, slice_words = step_count * step_words;
// For the current tile, and for those on their way.
constexpr int patch_buffers = input_path.asynchronous ? config::stages : 1;

struct Shared {
  SharedRing<In, input_path.patch_bytes / sizeof(In), patch_buffers> patches;
  [[no_unique_address]] SharedArray<Out, round_up(stores.stage_bytes, 128) / sizeof(Out)> stage;
  [[no_unique_address]] SharedArray<u32,
                                    config::weights == in_shared ? config::column_warps * slice_words : 0>
      weights;
};

INLINE Shared& shared() { return shared_as<Shared, occupancy.shared_bytes>(); }
