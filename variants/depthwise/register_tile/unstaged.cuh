// What depthwise.slide and depthwise.row share: a register tile for each thread, straight from global memory.
#pragma once

#include "variants/depthwise/register_tile/tile.cuh"

// Its accesses are free of branches, since a tile unrolls hundreds.
struct GlobalMemory {
  KernelArgs args;  // at the tile
  Place place;

  template <int N>
  INLINE Vector<In, N> load(InOffset offset, bool valid) const {
    if constexpr (layer::plain_input) return load_global_if<N>(valid, input_of(args) + offset_in(offset));
    return load_input<N>(args, offset, valid);
  }
  template <int N>
  INLINE void store(Index offset, const Vector<Out, N>& values, bool valid) const {
    store_global_if(valid, output_of(args) + offset, values);
  }
};

INLINE void compute_tile(const KernelArgs& args, const Place& place) {
  const GlobalMemory memory{advanced(args, place.input, place.output), place};
  wait_for_earlier_kernels();
  RegisterTile(args, memory, place).compute();
}

// `channel_lanes` adjacent threads go across channels, and the next ones along the row. Where the layout
// changes they are part of a warp, since one tensor is contiguous along each; otherwise, all the channels.
INLINE void compute_across_channels(const KernelArgs& args, const Tensors& tensors, UIndex id) {
  constexpr Index lanes = FROM_HOST(WarpShape).channel_lanes, run = lanes * channels;
  Index channel = take(id, lanes) * channels;
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  channel += take(id, ceil_div(layer::k, run)) * run;
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  if (id >= tensors.size.n || (layer::k % run != 0 && channel >= layer::k)) return;
  compute_tile(args, Place(tensors, id, channel, tile));
}
