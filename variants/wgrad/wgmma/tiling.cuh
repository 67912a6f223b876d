// How wgrad.wgmma cuts a layer, and where things lie in shared memory. Host and kernels share this file.
#pragma once

#include "ops/element_math.h"
#include "variants/common/from_host.cuh"

namespace convtune::wgrad::hopper {

// The warps beside the one that copies. They sum the gradient for the bias.
constexpr int bias_warps = 3, bias_threads = 32 * bias_warps, bias_cells_at_once = 4;
constexpr int padding_threads = 256;

struct TileAxis {
  Int tile, taps;              // points of a tile, and taps of a panel
  Int box, step;               // inputs that one copy brings, and the distance between them
  Int point_bytes, tap_bytes;  // from one to the next in a patch
  Int first_bias_tap;          // `stride` taps from here on meet each input once
};

// One tensor's share of a stage. Each slab is one copy.
struct Slabs {
  Int row_bytes;  // of the swizzle
  Int count, bytes;
  Int landing_bytes;  // of each

  constexpr Int all_bytes() const { return count * bytes; }
};

struct Tiling {
  Flag is_flat;  // a pointwise layer, whose pixels count as one row
  Int items;
  Triple<TileAxis> axes;
  Int channels;  // of the input, in a panel
  Int strip;     // the filter's rows that share a load from the patch

  // Along a row, a patch is cut into planes: in nhwc by the residues of the stride, in nchw into segments.
  Int planes;
  Int item_bytes, channel_bytes;
  Slabs patch, gradient;

  Int steps;  // products along a tile's points
  Int batch;  // loads whose products are issued together, at most
  Int stages, stage_bytes, shared_bytes;
  Int multiplier_registers, loader_registers;  // 0 if all keep those of the launch

  Int bias_from;                  // a BiasFrom: the sums that this kernel gives
  Int bias_channels, bias_terms;  // of a block

  constexpr bool sums(BiasFrom tensor) const { return bias_from == static_cast<Int>(tensor); }
  constexpr Int landing_bytes() const {
    return patch.count * patch.landing_bytes + gradient.count * gradient.landing_bytes;
  }
  constexpr Int points() const { return items * axes.d.tile * axes.h.tile * axes.w.tile; }
  // Along a tile: one for each step, and with a strip also for the lines of the halo.
  constexpr Int loads() const { return steps + (strip - 1) * (steps / axes.h.tile); }
  constexpr Int taps() const { return axes.d.taps * axes.h.taps * axes.w.taps; }
};

struct RowPadding {
  Int width;  // elements of a load
};

}  // namespace convtune::wgrad::hopper
