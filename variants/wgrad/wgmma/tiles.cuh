// A block's work: one panel of the weights, over every so many tiles of points.
#pragma once

#include "device/kernel/bulk_copy.cuh"
#include "device/kernel/warp.cuh"
#include "device/kernel/warpgroup.cuh"
#include "variants/wgrad/sums.cuh"
#include "variants/wgrad/wgmma/tiling.cuh"

using namespace convtune::wgrad::hopper;
using convtune::BiasFrom;

constexpr Tiling tiling = FROM_HOST(Tiling);
template <int axis>
constexpr TileAxis along = tiling.axes[axis];

constexpr bool is_planar = layer::layout == Layout::nchw;
constexpr auto fused_bias = static_cast<BiasFrom>(tiling.bias_from);
constexpr int element_bytes = sizeof(In), cell_elements = 16 / element_bytes;
constexpr int step_points = product_depth_bytes / element_bytes;
constexpr int tile_points = tiling.points(), panel_taps = tiling.taps();
constexpr int panel_rows = panel_taps * tiling.channels;
// The rows that threads hold. Each stands for `strip` of the panel, one for each row of the filter.
constexpr int held_rows = panel_rows / tiling.strip;
constexpr int block_rows = config::warpgroups * config::products * tiling.strip * product_rows;
// A tile's points count line by line. A line is all those of one height.
constexpr int line_points = tile_points / along<1>.tile, line_steps = tiling.steps / along<1>.tile;
constexpr int multiplier_warps = 4 * config::warpgroups, multiplier_threads = multiplier_warps * warp_size;
constexpr int block_threads = multiplier_threads + warpgroup_size;
constexpr int splits = split_sums.splits * config::cluster;

constexpr Triple<int> tap_boxes{layer::filter.d / along<0>.taps, layer::filter.h / along<1>.taps,
                                layer::filter.w / along<2>.taps};

// One of a panel's rows. They count in the order of the input's layout, or of the output's.
struct Row {
  int channel, tap;

  template <bool channels_first>
  static INLINE Row at(u32 number) {
    constexpr u32 inner = channels_first ? panel_taps : tiling.channels;
    const int fast = number % inner, slow = number / inner;
    return channels_first ? Row{slow, fast} : Row{fast, slow};
  }
  static INLINE Row held(u32 number, int in_strip = 0) {
    constexpr u32 taps = panel_taps / tiling.strip, width = along<2>.taps;
    const u32 channel = is_planar ? number / taps : number % tiling.channels;
    u32 tap = is_planar ? number % taps : number / tiling.channels;
    if constexpr (tiling.strip > 1) tap = (tap / width * tiling.strip + in_strip) * width + tap % width;
    return {static_cast<int>(channel), static_cast<int>(tap)};
  }
  template <bool channels_first>
  INLINE int number() const {
    return channels_first ? channel * panel_taps + tap : tap * tiling.channels + channel;
  }
  INLINE Triple<int> taps() const { return unflatten<along<0>.taps, along<1>.taps, along<2>.taps>(tap); }
};

// Blocks that read the same tiles are neighbours, and so run at the same time.
struct Panel {
  int rank, part;  // in the cluster, and of the cluster among those of this panel
  int tap_box;
  int group, channel, column;  // the last two within the group
  Triple<int> tap;

  INLINE Panel() {
    UIndex number = blockIdx.x;
    rank = take(number, config::cluster);
    tap_box = take(number, tap_boxes.volume());
    channel = take(number, ceil_div(layer::c_per_group, tiling.channels)) * tiling.channels;
    column = take(number, ceil_div(layer::k_per_group, config::columns)) * config::columns;
    group = take(number, layer::groups);
    part = number;
    const Triple<int> box = unflatten<tap_boxes.d, tap_boxes.h, tap_boxes.w>(tap_box);
    tap = {box.d * along<0>.taps, box.h * along<1>.taps, box.w * along<2>.taps};
  }

  // That its first tap reads at a point.
  template <int axis>
  INLINE int input_at(int point) const {
    constexpr int stride = layer::stride[axis], dilation = layer::dilation[axis], pad = layer::pad[axis];
    return point * stride + tap[axis] * dilation - pad;
  }

  // Within the group. The panels that read the same gradient share its sums out.
  INLINE int first_bias_channel() const {
    if constexpr (fused_bias == BiasFrom::input) return channel;
    return column + (channel / tiling.channels * tap_boxes.volume() + tap_box) * tiling.bias_channels;
  }
  INLINE bool gives_bias() const {
    if constexpr (fused_bias == BiasFrom::gradient) return first_bias_channel() < column + config::columns;
    return fused_bias == BiasFrom::input && column == 0;
  }
};

// Whether a point past the output's end can read an input, which might be infinite.
template <int axis>
constexpr bool overhangs = [] {
  if (tiling.is_flat || along<axis>.tile == 1 || (axis == 1 && tiling.strip > 1)) return false;
  const i64 out = layer_spec.out[axis];
  return layer::size_generic ||
         (out % along<axis>.tile != 0 && out * layer::stride[axis] - layer::pad[axis] < layer_spec.in[axis]);
}();

struct Tile {
  int item;
  Triple<int> point, left;  // the first, and how many the output has from there on

  // Where this is false, the input counts as zero.
  INLINE bool has(const Triple<int>& own) const {
    return (!overhangs<0> || own.d < left.d) & (!overhangs<1> || own.h < left.h) &
           (!overhangs<2> || own.w < left.w);
  }
};

// A place in the ring of stages.
struct Turn {
  u32 slot = 0, parity = 0;

  INLINE u32 offset() const { return slot * tiling.stage_bytes; }
  INLINE void advance() {
    if (++slot == tiling.stages) slot = 0, parity ^= 1;
  }
};

template <class Visit>
INLINE void for_each_tile(const KernelArgs& args, const Panel& panel, Visit visit) {
  Sizes sizes = sizes_of(args);
  if constexpr (tiling.is_flat) {
    sizes.out = {1, 1, sizes.out.volume() * (is_planar ? 1 : sizes.n)};
    if constexpr (!is_planar) sizes.n = 1;
  }
  const Dims out = sizes.out;
  const Dims tiles{ceil_div(out.d, along<0>.tile), ceil_div(out.h, along<1>.tile),
                   ceil_div(out.w, along<2>.tile)};
  const u32 count = ceil_div(sizes.n, tiling.items) * tiles.volume();
  Turn turn;
  NO_UNROLL
  for (u32 number = panel.part * config::cluster + panel.rank; number < count; number += splits) {
    UIndex rest = number;
    const int x = take(rest, tiles.w) * along<2>.tile, y = take(rest, tiles.h) * along<1>.tile,
              z = take(rest, tiles.d) * along<0>.tile;
    visit(Tile{static_cast<int>(rest) * tiling.items,
               {z, y, x},
               {static_cast<int>(out.d) - z, static_cast<int>(out.h) - y, static_cast<int>(out.w) - x}},
          turn);
    turn.advance();
  }
}

// A stage is a tile of the gradient and the patch of the input under it. In the end, the sums take their
// place: a column after another, at a pitch that spreads a warp's stores over all banks.
constexpr int patch_start = tiling.gradient.all_bytes(), sums_pitch = round_up(panel_rows, 16) + 4;

struct Shared {
  union {
    char stages[tiling.stages * tiling.stage_bytes];
    float sums[config::columns * sums_pitch];
  };
  alignas(16) u32 zeros[4];
  float bias[tiling.bias_terms][tiling.bias_channels];
  PhaseBarrier full[tiling.stages], empty[tiling.stages];
};

INLINE Shared& shared() { return swizzled_shared_as<Shared, tiling.shared_bytes>(); }

INLINE void release_if(bool condition, u32 slot) {
  shared().empty[slot].arrive_if(condition & (lane_index() == 0));
}
