// Scales that follow the data, for a layer of floats that is multiplied in e4m3. An infinity makes its scale
// infinite and so the outputs NaN: it must not saturate unnoticed.
#pragma once

#include "device/kernel/warp.cuh"
#include "runtime/packing/pack_batch_args.h"

namespace convtune {

// All lanes get it.
template <class Join>
INLINE float joined_in_warp(float own, Join join) {
  UNROLL
  for (int distance = warp_size / 2; distance > 0; distance /= 2) own = join(own, shuffle_xor(own, distance));
  return own;
}

// All threads get it.
template <class Join>
INLINE float joined_in_block(float own, Join join) {
  __shared__ float of_warps[pack_threads / warp_size];
  own = joined_in_warp(own, join);
  __syncthreads();  // all have read those of an earlier call
  if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = own;
  __syncthreads();
  float all = 0;
  UNROLL
  for (const float other : of_warps) all = join(all, other);
  return all;
}

INLINE float largest_in_block(float own) {
  return joined_in_block(own, [](float a, float b) { return fmaxf(a, b); });
}

// Its reciprocal is finite, even for a tensor of zeros.
INLINE float scale_for(float largest) {
  return fmaxf(largest / static_cast<float>(largest_value(DType::e4m3)), 0x1p-120f);
}

}  // namespace convtune
