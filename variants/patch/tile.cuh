// Where a block works. Both ops are a window that slides over a grid of points.
//
// A tile is a box of grid points, and its patch is the input under their windows. A strip is config::strip
// points that are adjacent along the row. A job is 16 strips: the rows of a warp's products.
#pragma once

#include "device/kernel/shared.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/staging.cuh"
#include "variants/patch/geometry.cuh"

using namespace convtune::patch;

constexpr Grid grid = FROM_HOST(Grid);
constexpr InputPath input_path = FROM_HOST(InputPath);
constexpr Triple<convtune::SlidingWindow> window = grid.windows;
constexpr Triple<int> tile = grid.tile, patch = input_path.patch;
constexpr int threads = warp_size * config::column_warps * config::pixel_warps;

constexpr int strips_per_row = tile.w / config::strip;
constexpr int strips_per_tile = tile.d * tile.h * strips_per_row;

// The tensors as tiles see them: the batch is the depth of a layer that has none, and rows that the window
// does not tell apart are one long row.
struct Shape {
  Index n;
  Dims in, out;
  InStrides input;
  OutStrides output;

  INLINE explicit Shape(const Extents& e)
      : n(e.n), in(e.in), out(e.out), input(input_strides(e)), output(output_strides(e)) {
    if constexpr (grid.joined_rows) {
      in = {in.d, 1, in.h * in.w};
      out = {out.d, 1, out.h * out.w};
    }
    if constexpr (layer::rank < 3) {
      in.d = out.d = n;
      input.d = input.n;
      output.d = output.n;
      n = 1;
    }
  }

  INLINE Dims tiles() const {
    return {window.d.tiles(out.d, tile.d), window.h.tiles(out.h, tile.h), window.w.tiles(out.w, tile.w)};
  }
};

// The first grid point of a tile.
INLINE Corner tile_corner(const Shape& shape, UIndex number) {
  const Dims tiles = shape.tiles();
  const Index w = take(number, tiles.w), h = take(number, tiles.h), d = take(number, tiles.d);
  return {layer::rank < 3 ? 0 : static_cast<Index>(number), d * tile.d, h * tile.h, w * tile.w};
}

INLINE Corner input_corner(const Corner& point) {
  return {point.n, window.d.first_input(point.d), window.h.first_input(point.h),
          window.w.first_input(point.w)};
}

INLINE Corner output_corner(const Corner& point) {
  return {point.n, window.d.output_at(point.d), window.h.output_at(point.h), window.w.output_at(point.w)};
}

// A strip's plane, row and number in the row. The last job repeats the tile's last strip to fill itself.
INLINE Triple<int> strip_at(int number) {
  if constexpr (strips_per_tile % strips_per_job != 0) number = smaller(number, strips_per_tile - 1);
  return unflatten<tile.d, tile.h, strips_per_row>(number);
}
