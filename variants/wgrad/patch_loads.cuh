// The work of wgrad.patches: a block's panel of weights, its tiles of points, and how they reach shared
// memory.
#pragma once

#include "variants/wgrad/patch_tiling.cuh"
#include "variants/wgrad/sums.cuh"

constexpr PatchTiling tiling = FROM_HOST(PatchTiling);
template <int axis>
constexpr PatchAxis along = tiling.axes[axis];

constexpr int block_warps = config::bundles * config::row_warps * config::column_warps * tiling.point_warps;
constexpr int block_threads = block_warps * 32;
constexpr Triple<int> filter{layer::filter.d, layer::filter.h, tiling.folds ? 1 : layer::filter.w};
constexpr int strips = along<1>.tile / tiling.strip;
constexpr int strip_points = tiling.items * along<0>.tile * strips * along<2>.tile;  // of one row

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
    split = static_cast<int>(block);
  }
};

struct Tile {
  Index item;
  Dims point;

  static INLINE UIndex count(const Sizes& sizes) {
    return ceil_div(sizes.n, tiling.items) * ceil_div(sizes.out.d, along<0>.tile) *
           ceil_div(sizes.out.h, along<1>.tile) * ceil_div(sizes.out.w, along<2>.tile);
  }
  INLINE Tile(const Sizes& sizes, UIndex number) {
    point.w = take(number, ceil_div(sizes.out.w, along<2>.tile)) * along<2>.tile;
    point.h = take(number, ceil_div(sizes.out.h, along<1>.tile)) * along<1>.tile;
    point.d = take(number, ceil_div(sizes.out.d, along<0>.tile)) * along<0>.tile;
    item = number * tiling.items;
  }
};

// Where a point of a strip's first row lies in its tile.
struct Point {
  int item;
  Triple<int> at;

  INLINE explicit Point(u32 number) {
    const Triple<int> outer = unflatten<tiling.items, along<0>.tile, strips>(number / along<2>.tile);
    item = outer.d;
    at = {outer.h, outer.w, static_cast<int>(number % along<2>.tile)};
  }
};

// A pixel of a tensor. Its column is apart from the rest, since folded taps move it.
struct Source {
  Index row_offset, x;
  bool row_exists;
};

// `first` is the panel's first channel in a bundle, and locate(pixel of the tile) gives a Source.
template <Side side, Index channels, bool folds, class Locate>
INLINE void load_side(In* cells, const In* tensor, const Strides& strides, Index columns, const Panel& panel,
                      Index first, Locate locate) {
  constexpr int pitch = side.pitch * cell_channels, run = side.cells * cell_channels;
  // Of an element of the block's channels; negative if the layer lacks it.
  const auto channel_of = [&](u32 element) -> Index {
    const Index in_bundle = first + element % run;
    const Index channel = (panel.first_bundle + element / run) * side.bundle_channels + in_bundle;
    return in_bundle < side.bundle_channels && (folds || channel < channels) ? channel : -1;
  };
  if constexpr (side.width > 1) {
    constexpr int vectors = config::bundles * run / side.width, at_once = block_threads / vectors;
    if (threadIdx.x >= at_once * vectors) return;
    const u32 element = threadIdx.x % vectors * side.width;
    const Index channel = channel_of(element);
    UNROLL_BY(2)
    for (u32 pixel = threadIdx.x / vectors; pixel < side.pixels; pixel += at_once) {
      const Source from = locate(pixel);
      copy_async<side.width * sizeof(In)>(cells + pixel * pitch + element,
                                          tensor + (from.row_offset + from.x * strides.w + channel),
                                          from.row_exists & inside(from.x, columns) & (channel >= 0));
    }
  } else {
    NO_UNROLL
    for (u32 pixel = threadIdx.x; pixel < side.pixels; pixel += block_threads) {
      const Source from = locate(pixel);
      UNROLL_BY(4)
      for (int element = 0; element < config::bundles * run; element += cell_channels) {
        Vector<In, cell_channels> cell{};
        UNROLL
        for (int i = 0; i < cell_channels; ++i) {
          const Index channel = channel_of(element + i);
          const Index x = from.x + (folds ? channel / channels * layer::dilation.w : 0);
          const Index offset =
              from.row_offset + x * strides.w + (folds ? channel % channels : channel) * strides.channel;
          const bool exists = from.row_exists & inside(x, columns) & (channel >= 0);
          cell.words[i * sizeof(In) / 4] |= load_global_if<1>(exists, tensor + offset).words[0]
                                            << i * sizeof(In) % 4 * 8;
        }
        store_shared(cells + pixel * pitch + element, cell);
      }
    }
  }
}

template <int axis>
INLINE Index input_coordinate(const Panel& panel, const Tile& tile, u32 in_patch) {
  constexpr int length = along<axis>.length, stride = layer::stride[axis];
  constexpr int dilation = layer::dilation[axis], pad = layer::pad[axis];
  const u32 residue = along<axis>.residues == 1 ? 0 : in_patch / length;
  return (tile.point[axis] + static_cast<int>(in_patch - residue * length)) * stride +
         static_cast<int>(residue) + panel.first_tap[axis] * dilation - pad;
}

INLINE void load_patch(In* cells, const KernelArgs& args, const Sizes& sizes, const Panel& panel,
                       const Tile& tile) {
  const Strides strides = dense_strides<layer::layout, layer::c, 1>(sizes.n, sizes.in);
  load_side<tiling.input, layer::c, tiling.folds>(
      cells, input_of(args), strides, sizes.in.w, panel, panel.first_channel, [&](u32 pixel) {
        const Triple<int> row =
            unflatten<tiling.items, along<0>.patch(), along<1>.patch()>(pixel / along<2>.patch());
        const Index item = tile.item + row.d, z = input_coordinate<0>(panel, tile, row.h),
                    y = input_coordinate<1>(panel, tile, row.w);
        return Source{strides.pixel(item, z, y, 0),
                      input_coordinate<2>(panel, tile, pixel % along<2>.patch()),
                      bool((item < sizes.n) & inside(z, sizes.in.d) & inside(y, sizes.in.h))};
      });
}

// As [row of the strip][point]. Points beyond the tile or the tensor are zero.
INLINE void load_gradients(In* cells, const KernelArgs& args, const Sizes& sizes, const Panel& panel,
                           const Tile& tile) {
  const Strides strides = dense_strides<layer::layout, layer::k, 1>(sizes.n, sizes.out);
  load_side<tiling.gradient, layer::k, false>(
      cells, gradient_of(args), strides, sizes.out.w, panel, panel.first_column, [&](u32 pixel) {
        const Triple<int> place = unflatten<1, tiling.strip, tiling.steps * step_points>(pixel);
        const Point point(place.w);
        const Index item = tile.item + point.item, z = tile.point.d + point.at.d,
                    y = tile.point.h + point.at.h + place.h;
        return Source{
            strides.pixel(item, z, y, 0), tile.point.w + point.at.w,
            bool((place.w < strip_points) & (item < sizes.n) & (z < sizes.out.d) & (y < sizes.out.h))};
      });
}
