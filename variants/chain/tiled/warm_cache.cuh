// Brings a chain's weights and vectors to the L1 cache. Otherwise each stage would start with a miss, and one
// with many weights would have one after another.
#pragma once

#include "variants/chain/tiled/stages.cuh"

// Copying one word of each sector leaves it in the cache. The copies land in a spare word for each lane.
INLINE void bring_to_cache(const void* start, int bytes) {
  constexpr int sector_bytes = 32, spare_start = design.spare_start;
  NO_UNROLL
  for (int at = threadIdx.x * sector_bytes; at < bytes; at += config::threads * sector_bytes)
    copy_async<4>(shared_memory<u32>(spare_start) + lane_index(), static_cast<const char*>(start) + at);
}

template <int s = 0>
INLINE void warm_cache(const KernelArgs& args, const Operands& operands) {
  using L = StageLayer<s>;
  constexpr int weight_bytes = design.weight_bytes;
  if constexpr (s == 0) bring_to_cache(args.weights, weight_bytes);
  Epilogue<1, L>::for_each_vector([&]<StepKey key>() {
    bring_to_cache(vector_of<key>(stage_args<s>(args, operands)), L::k * sizeof(float));
  });
  if constexpr (s < last_stage) warm_cache<s + 1>(args, operands);
}
