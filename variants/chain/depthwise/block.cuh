// A block's share of the chain: one tile of one item, and one slice of the depthwise stage's channels.
#pragma once

#include "device/kernel/barrier.cuh"
#include "device/kernel/warp.cuh"
#include "variants/chain/common/stages.cuh"
#include "variants/chain/depthwise/geometry.cuh"

using convtune::chain::DepthwiseChain;
using convtune::chain::Pointwise;
using convtune::chain::Region;

inline constexpr DepthwiseChain design = FROM_HOST(DepthwiseChain);
constexpr bool expands = design.expand.exists, projects = design.project.exists,
               norms = design.norm_lanes > 0;
constexpr int depthwise_stage = expands ? 1 : 0, slice = design.slice;
using Depthwise = StageLayer<depthwise_stage>;
constexpr bool has_whole_slices = Depthwise::k % slice == 0;

template <class T = In>
INLINE T* pixel_in(Region region, int pixel) {
  return shared_memory<T>(region.start + pixel * region.pitch);
}

struct Block {
  const KernelArgs& args;
  const Operands& operands;
  int slice_number, tile_number;
  Index item;
  Point first, first_input;  // of the depthwise stage

  INLINE Block(const KernelArgs& of_chain, const Operands& of_steps) : args(of_chain), operands(of_steps) {
    constexpr DepthwiseChain d = design;
    UIndex number = blockIdx.x;
    slice_number = take(number, d.slices), tile_number = take(number, d.tiles_h * d.tiles_w), item = number;
    first = {tile_number / d.tiles_w * config::tile_h, tile_number % d.tiles_w * config::tile_w};
    first_input = {d.h.first_input(first.y), d.w.first_input(first.x)};
  }

  INLINE int first_channel() const { return slice_number * slice; }
  INLINE bool has_channel(int in_slice) const {
    return has_whole_slices || first_channel() + in_slice < Depthwise::k;
  }
  // Of the pixels under the tile that are no padding.
  INLINE Point first_in_image() const { return {larger(first_input.y, 0), larger(first_input.x, 0)}; }

  template <int s>
  INLINE KernelArgs args_of() const {
    return stage_args<s>(args, operands);
  }
};

// Where a stage follows the depthwise one, the blocks of a tile's slices are a cluster.
template <int blocks = design.cluster()>
INLINE void wait_for_slices() {
  if constexpr (blocks > 1) {
    share_with_cluster();
  } else {
    __syncthreads();
  }
}

template <int N, class T, int blocks = design.cluster()>
INLINE Vector<T, N> load_of_slice(u32 number, const T* address) {
  if constexpr (blocks > 1) {
    return load_shared_of_block<N>(number, address);
  } else {
    return load_shared<N>(address);
  }
}

template <int blocks = design.cluster()>
INLINE void leave_slices() {
  if constexpr (blocks > 1) leave_cluster();
}

// The slice's part of a vector of the expansion or the depthwise stage.
template <int s, StepKey key>
INLINE float* shared_vector() {
  constexpr int start = design.vectors_start;
  return shared_memory<float>(start) + (s * most_vectors + vector_number<key>)*slice;
}

template <int s, int N>
INLINE Epilogue<N, StageLayer<s>> shared_epilogue(int channel) {
  Epilogue<N, StageLayer<s>> epilogue;
  epilogue.for_each_vector([&]<StepKey key>() {
    epilogue.vectors[vector_number<key>] = load_shared<N>(shared_vector<s, key>() + channel);
  });
  return epilogue;
}
