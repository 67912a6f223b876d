// depthwise.slide and depthwise.row where the output's layout differs from the input's. One tensor is then
// contiguous along channels and the other along the row, so a warp spreads over both: `channel_lanes` lanes
// across channels, and the rest along the row.
#pragma once

#include "variants/depthwise/register_tile/tile.cuh"

INLINE void compute_with_layout_change(const KernelArgs& args, const Tensors& tensors, UIndex id) {
  constexpr Index lanes = derived::channel_lanes, run = lanes * channels;
  Index channel = take(id, lanes) * channels;
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  channel += take(id, ceil_div(layer::k, run)) * run;
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  if (id >= tensors.size.n || channel >= layer::k) return;
  const Place place(tensors, id, channel, tile);
  RegisterTile(args, GlobalMemory(args, place), place).compute();
}
