// Brings a chain's weights and vectors to the L1 cache. Otherwise each stage would start with a miss, and one
// with many weights would have one after another.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/chain/common/stages.cuh"

// Copying one word of each sector leaves it in the cache. The copies land in a word for each lane at `spare`.
INLINE void bring_to_cache(const void* start, int bytes, u32* spare) {
  constexpr int sector_bytes = 32;
  NO_UNROLL
  for (int at = threadIdx.x * sector_bytes; at < bytes; at += config::threads * sector_bytes)
    copy_async<4>(spare + lane_index(), static_cast<const char*>(start) + at);
}

template <int s = 0>
INLINE void warm_cache(const KernelArgs& args, const Operands& operands, int weight_bytes, u32* spare) {
  using L = StageLayer<s>;
  if constexpr (s == 0) bring_to_cache(args.weights, weight_bytes, spare);
  Epilogue<1, L>::for_each_vector([&]<StepKey key>() {
    bring_to_cache(vector_of<key>(stage_args<s>(args, operands)), L::k * sizeof(float), spare);
  });
  if constexpr (s < last_stage) warm_cache<s + 1>(args, operands, weight_bytes, spare);
}
