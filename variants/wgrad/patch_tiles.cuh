// The work of wgrad.patches: a block's panel of weights, its tiles of points, and what a tile needs of each
// tensor.
#pragma once

#include "variants/wgrad/patch_tiling.cuh"
#include "variants/wgrad/sums.cuh"

constexpr PatchTiling tiling = FROM_HOST(PatchTiling);
template <int axis>
constexpr PatchAxis along = tiling.axes[axis];

constexpr int panel_warps = config::bundles * config::row_warps * config::column_warps;
constexpr int block_threads = panel_warps * tiling.point_warps * warp_size;
constexpr int splits = split_sums.splits, step_points = step_bytes / sizeof(In);
constexpr Triple<int> filter{layer::filter.d, layer::filter.h, tiling.folds ? 1 : layer::filter.w};
constexpr int strips = along<1>.tile / tiling.strip;
constexpr int strip_rows = tiling.items * along<0>.tile * strips;  // that are the first of a strip
constexpr int strip_points = strip_rows * along<2>.tile;

template <int axis>
constexpr bool divides_output(int size = along<axis>.tile) {
  constexpr i64 extent = layer_spec.out[axis];
  return size == 1 || (!layer::size_generic && extent % size == 0);
}
constexpr bool has_whole_items =
    tiling.items == 1 || (!layer::size_generic && layer_spec.n % tiling.items == 0);
constexpr bool has_whole_steps = strip_points % step_points == 0;
// All the points of all steps exist.
constexpr bool has_whole_tiles =
    has_whole_steps && has_whole_items && divides_output<0>() && divides_output<1>() && divides_output<2>();

struct Panel {
  Index first_column, first_channel;  // in a bundle
  Triple<int> first_tap;
  Index first_bundle;
  int split;

  INLINE explicit Panel(UIndex block) {
    first_column = take(block, tiling.gradient.chunks()) * tiling.gradient.cells * cell_channels;
    first_channel = take(block, tiling.input.chunks()) * tiling.input.cells * cell_channels;
    first_tap.w = take(block, ceil_div(filter.w, along<2>.box)) * along<2>.box;
    first_tap.h = take(block, ceil_div(filter.h, along<1>.box)) * along<1>.box;
    first_tap.d = take(block, ceil_div(filter.d, along<0>.box)) * along<0>.box;
    first_bundle =
        take(block, ceil_div(layer::groups, tiling.bundle_groups * config::bundles)) * config::bundles;
    split = splits == 1 ? 0 : static_cast<int>(block);
  }

  INLINE bool has_biases() const {
    return sums_input ? first_column == 0 : (first_channel | first_tap.d | first_tap.h | first_tap.w) == 0;
  }
};

// Of a pixel, in a tensor or from the corner of a tile.
struct alignas(16) Position {
  Index item;
  Dims at;

  INLINE Index offset(const Strides& strides) const { return strides.pixel(item, at.d, at.h, at.w); }
};

INLINE UIndex tile_count(const Sizes& sizes) {
  return ceil_div(sizes.n, tiling.items) * ceil_div(sizes.out.d, along<0>.tile) *
         ceil_div(sizes.out.h, along<1>.tile) * ceil_div(sizes.out.w, along<2>.tile);
}

// Its first point.
INLINE Position tile_at(const Sizes& sizes, UIndex number) {
  const Index x = take(number, ceil_div(sizes.out.w, along<2>.tile)) * along<2>.tile;
  const Index y = take(number, ceil_div(sizes.out.h, along<1>.tile)) * along<1>.tile;
  const Index z = take(number, ceil_div(sizes.out.d, along<0>.tile)) * along<0>.tile;
  return {sizes.n <= tiling.items ? 0 : static_cast<Index>(number) * tiling.items, {z, y, x}};
}

// Where a point of a strip's first row lies in its tile.
INLINE Position point_at(u32 number) {
  const Triple<int> row = unflatten<tiling.items, along<0>.tile, strips>(number / along<2>.tile);
  return {row.d, {row.h, row.w * tiling.strip, static_cast<Index>(number % along<2>.tile)}};
}

// A pixel in shared memory: one of the rows that a tile needs, and a column from the tile's corner on.
struct Pixel {
  int row, x;
  bool exists;
};

// A Region is what a tile needs of one tensor. The input's is its patch.
struct InputRegion {
  static constexpr Side side = tiling.input;
  static constexpr Index channels = layer::c;
  static constexpr bool folds = tiling.folds, is_always_inside = false;

  static INLINE const In* tensor(const KernelArgs& args) { return input_of(args); }
  static INLINE Dims size(const Sizes& sizes) { return sizes.in; }
  static INLINE Index first_channel(const Panel& panel) { return panel.first_channel; }

  static INLINE Position corner(const Panel& panel, const Position& tile) {
    return {tile.item, {start<0>(panel, tile), start<1>(panel, tile), start<2>(panel, tile)}};
  }
  static INLINE Position row_at(u32 number) {
    const Triple<int> row = unflatten<tiling.items, along<0>.patch(), along<1>.patch()>(number);
    return {row.d, {coordinate<0>(row.h), coordinate<1>(row.w), 0}};
  }
  static INLINE Pixel pixel_at(u32 number) {
    return {static_cast<int>(number / along<2>.patch()), coordinate<2>(number % along<2>.patch()), true};
  }

 private:
  template <int axis>
  static INLINE Index start(const Panel& panel, const Position& tile) {
    constexpr int stride = layer::stride[axis], dilation = layer::dilation[axis], pad = layer::pad[axis];
    return tile.at[axis] * stride + panel.first_tap[axis] * dilation - pad;
  }
  template <int axis>
  static INLINE int coordinate(u32 in_patch) {
    constexpr int length = along<axis>.length, stride = layer::stride[axis];
    const u32 residue = along<axis>.residues == 1 ? 0 : in_patch / length;
    return static_cast<int>((in_patch - residue * length) * stride + residue);
  }
};

// As [row of the strip][point]. Points beyond the tile or the tensor are zero.
struct GradientRegion {
  static constexpr Side side = tiling.gradient;
  static constexpr Index channels = layer::k;
  static constexpr bool folds = false, is_always_inside = has_whole_tiles;

  static INLINE const In* tensor(const KernelArgs& args) { return gradient_of(args); }
  static INLINE Dims size(const Sizes& sizes) { return sizes.out; }
  static INLINE Index first_channel(const Panel& panel) { return panel.first_column; }

  static INLINE Position corner(const Panel& /*panel*/, const Position& tile) { return tile; }
  static INLINE Position row_at(u32 number) {
    const Triple<int> place = unflatten<1, tiling.strip, strip_rows>(number);
    Position row = point_at(place.w * along<2>.tile);
    row.at.h += place.h;
    return row;
  }
  static INLINE Pixel pixel_at(u32 number) {
    const Triple<int> place = unflatten<1, tiling.strip, tiling.steps * step_points>(number);
    const Triple<int> point = unflatten<1, strip_rows, along<2>.tile>(place.w);
    return {place.h * strip_rows + point.h, point.w, has_whole_steps || place.w < strip_points};
  }
};
