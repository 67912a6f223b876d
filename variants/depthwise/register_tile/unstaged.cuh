// What depthwise.slide and depthwise.row share: a register tile for each thread, straight from global memory.
#pragma once

#include "variants/depthwise/register_tile/tile.cuh"

struct GlobalMemory {
  static constexpr bool is_last_tile = true;
  KernelArgs args;  // at the tile
  Place place;

  template <int N>
  INLINE Vector<In, N> load(InOffset offset, bool valid) const {
    return load_input_if<N>(valid, args, offset);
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

// One tensor is contiguous along channels and the other along the row, so a warp spreads over both:
// `channel_lanes` lanes across channels, and the rest along the row.
INLINE void compute_with_layout_change(const KernelArgs& args, const Tensors& tensors, UIndex id) {
  constexpr Index lanes = FROM_HOST(WarpShape).channel_lanes, run = lanes * channels;
  Index channel = take(id, lanes) * channels;
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  channel += take(id, ceil_div(layer::k, run)) * run;
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  if (id >= tensors.size.n || channel >= layer::k) return;
  compute_tile(args, Place(tensors, id, channel, tile));
}
