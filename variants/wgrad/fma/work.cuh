// The work of a block of wgrad.fma: its panel of weights, its tiles of points, and where they lie.
#pragma once

#include "variants/wgrad/fma/boxes.cuh"
#include "variants/wgrad/sums.cuh"

constexpr FmaTiling tiling = FROM_HOST(FmaTiling);
constexpr int block_threads = tiling.block_threads();
constexpr Triple<int> tile_points{tiling.steps.d, tiling.steps.h* tiling.points.h,
                                  tiling.steps.w* tiling.points.w};

template <int axis>
constexpr int panel_extent = tiling.panel.axes[axis].extent;

// Its first weight.
struct Panel {
  Index filter, channel, group;
  Triple<int> tap;
  int split;

  INLINE explicit Panel(UIndex block) {
    const auto next = [&](Index size, int extent) { return take(block, ceil_div(size, extent)) * extent; };
    filter = next(layer::k_per_group, panel_extent<outer_axis>);
    channel = next(layer::c_per_group, panel_extent<channel_axis>);
    tap.w = next(layer::filter.w, panel_extent<width_axis>);
    tap.h = next(layer::filter.h, panel_extent<height_axis>);
    tap.d = next(layer::filter.d, panel_extent<depth_axis>);
    group = next(layer::groups, panel_extent<group_axis>);
    split = split_sums.splits == 1 ? 0 : static_cast<int>(block);
  }

  // In the output, or in the parts, which are in krsc.
  INLINE Region region() const {
    constexpr bool is_kcrs = split_sums.splits == 1 && layer::out_layout == Layout::nchw;
    constexpr Index of_filter = layer::taps * layer::c_per_group, of_tap = is_kcrs ? 1 : layer::c_per_group;
    return {{filter, group, channel, tap.d, tap.h, tap.w},
            {layer::k_per_group, layer::groups, layer::c_per_group, layer::filter.d, layer::filter.h,
             layer::filter.w},
            {of_filter, layer::k_per_group * of_filter, is_kcrs ? layer::taps : 1,
             of_tap * layer::filter.h * layer::filter.w, of_tap * layer::filter.w, of_tap}};
  }
};

// Its first point.
struct Tile {
  Index item;
  Dims point;

  static INLINE UIndex count(const Sizes& sizes) {
    return ceil_div(sizes.n, tiling.items) * ceil_div(sizes.out.d, tile_points.d) *
           ceil_div(sizes.out.h, tile_points.h) * ceil_div(sizes.out.w, tile_points.w);
  }
  INLINE Tile(const Sizes& sizes, UIndex number) {
    point.w = take(number, ceil_div(sizes.out.w, tile_points.w)) * tile_points.w;
    point.h = take(number, ceil_div(sizes.out.h, tile_points.h)) * tile_points.h;
    point.d = take(number, ceil_div(sizes.out.d, tile_points.d)) * tile_points.d;
    item = number * tiling.items;
  }

  INLINE Region in_input(const Sizes& sizes, const Panel& panel) const {
    return region<layer::c>(
        sizes.n, sizes.in, panel.group, panel.channel,
        {point.d * layer::stride.d + panel.tap.d * layer::dilation.d - layer::pad.d,
         point.h * layer::stride.h + panel.tap.h * layer::dilation.h - layer::pad.h,
         point.w * layer::stride.w + panel.tap.w * layer::dilation.w - layer::pad.w - tiling.input.lead});
  }
  INLINE Region in_gradient(const Sizes& sizes, const Panel& panel) const {
    return region<layer::k>(sizes.n, sizes.out, panel.group, panel.filter, point);
  }

 private:
  template <Index channels>
  INLINE Region region(Index items, Dims size, Index group, Index channel, Dims first) const {
    const Strides strides = dense_strides<layer::layout, channels, layer::groups>(items, size);
    return {{item, group, channel, first.d, first.h, first.w},
            {items, layer::groups, channels / layer::groups, size.d, size.h, size.w},
            {strides.n, strides.group, strides.channel, strides.d, strides.h, strides.w}};
  }
};

// A thread's channel number `own`, counted from its first.
template <Box box>
INLINE constexpr int own_channel(int own, int threads) {
  constexpr int run = box.channel_run();
  return own / run * run * threads + own % run;
}
INLINE constexpr int own_filter(int own) { return own_channel<tiling.gradient>(own, tiling.threads.filter); }
INLINE constexpr int own_channel(int own) { return own_channel<tiling.input>(own, tiling.threads.channel); }

// The first weight of a thread in its panel, and its slice.
INLINE Role first_of_thread() {
  constexpr FmaTiling of = tiling;
  Role first = of.role_of(threadIdx.x);
  first.filter *= of.gradient.channel_run();
  first.channel *= of.input.channel_run();
  first.tap.h *= of.taps.h;
  first.tap.w *= of.taps.w;
  return first;
}
