// Where a block works. Both ops are a window that slides over a grid of points; see design.h.
//
// A tile is a box of grid points, and its patch is the input under their windows. A strip is config::strip
// points that are adjacent along the row. A job is 16 strips: the rows of a warp's products.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/common/layer.cuh"

namespace window {
constexpr Triple<int> taps{derived::taps_d, derived::taps_h, derived::taps_w};
constexpr Triple<int> stride{derived::stride_d, derived::stride_h, derived::stride_w};
constexpr Triple<int> dilation{derived::dilation_d, derived::dilation_h, derived::dilation_w};
constexpr Triple<int> pad{derived::pad_d, derived::pad_h, derived::pad_w};
constexpr Triple<int> phases{derived::phases_d, derived::phases_h, derived::phases_w};
constexpr Triple<int> shift{derived::shift_d, derived::shift_h, derived::shift_w};
}  // namespace window

constexpr int threads = warp_size * config::column_warps * config::pixel_warps;
constexpr Triple<int> tile{derived::tile_d, derived::tile_h, derived::tile_w};
constexpr Triple<int> patch{derived::patch_d, derived::patch_h, derived::patch_w};

constexpr int strips_per_job = 16;
constexpr int strips_per_row = tile.w / config::strip;
constexpr int strips_per_tile = tile.d * tile.h * strips_per_row;

// The tensors as tiles see them: the batch is the depth of a layer that has none, and rows that the window
// does not tell apart are one long row.
struct Shape {
  Index n;
  Dims in, out;
  Strides input, output;

  INLINE explicit Shape(const Extents& e)
      : n(e.n), in(e.in), out(e.out), input(input_strides(e)), output(output_strides(e)) {
    if constexpr (derived::joined_rows) {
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
    return {ceil_div(out.d + window::shift.d, tile.d * window::phases.d),
            ceil_div(out.h + window::shift.h, tile.h * window::phases.h),
            ceil_div(out.w + window::shift.w, tile.w * window::phases.w)};
  }
};

// The first element of a box in a tensor. It may lie outside.
struct Corner {
  Index n, d, h, w;

  INLINE Index offset(const Strides& strides) const { return strides.pixel(n, d, h, w); }
};

// The first grid point of a tile.
INLINE Corner tile_corner(const Shape& shape, UIndex number) {
  const Dims tiles = shape.tiles();
  const Index w = take(number, tiles.w), h = take(number, tiles.h), d = take(number, tiles.d);
  return {layer::rank < 3 ? 0 : static_cast<Index>(number), d * tile.d, h * tile.h, w * tile.w};
}

INLINE Corner input_corner(const Corner& point) {
  using namespace window;
  return {point.n, point.d * stride.d - pad.d, point.h * stride.h - pad.h, point.w * stride.w - pad.w};
}

INLINE Corner output_corner(const Corner& point) {
  using namespace window;
  return {point.n, point.d * phases.d - shift.d, point.h * phases.h - shift.h, point.w * phases.w - shift.w};
}

// Splits a number below depth * height * width. Unit extents cost no instruction.
template <int depth, int height, int width>
INLINE constexpr Triple<int> unflatten(u32 number) {
  const u32 row = depth * height == 1 ? 0 : number / width;
  const u32 plane = depth == 1 ? 0 : row / height;
  return {static_cast<int>(plane), static_cast<int>(row - plane * height),
          static_cast<int>(number - row * width)};
}

// A strip's plane, row and number in the row. The last job repeats the tile's last strip to fill itself.
INLINE Triple<int> strip_at(int number) {
  if constexpr (strips_per_tile % strips_per_job != 0) number = smaller(number, strips_per_tile - 1);
  return unflatten<tile.d, tile.h, strips_per_row>(number);
}
