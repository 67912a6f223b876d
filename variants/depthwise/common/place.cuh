// Where a tile lies in the tensors, and which of its inputs and outputs exist there.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/depthwise/common/axis_tile.cuh"
#include "variants/depthwise/common/tensors.cuh"
#include "variants/depthwise/common/unrolled.cuh"

using namespace convtune::depthwise;

inline constexpr AxisTile depth = FROM_HOST(AxisTiles).depth, height = FROM_HOST(AxisTiles).height,
                          width = FROM_HOST(AxisTiles).width;
constexpr int multiplier = layer::k_per_group;
constexpr bool changes_layout = layer::layout != layer::out_layout;
constexpr bool planar_output = layer::out_layout == Layout::nchw;

// The arguments with their tensors advanced to a tile, so that offsets within it become immediates.
INLINE KernelArgs advanced(KernelArgs args, InOffset input, OutOffset output) {
  args.input = input_of(args) + offset_in(input);
  args.add = static_cast<const In*>(args.add) + offset_in_operand<StepKey::add>(input);
  args.output = static_cast<Out*>(args.output) + offset_in(output);
  return residuals_from(args, output, [](const Out* address) { return address; });
}

// Takes a tile's number along each axis off a flat one.
INLINE Dims take_tile(UIndex& number, const Sizes& sizes) {
  const Index w = take(number, width.tiles(sizes.out.w)), h = take(number, height.tiles(sizes.out.h));
  return {take(number, depth.tiles(sizes.out.d)), h, w};
}

template <const AxisTile& axis>
struct AxisPlace {
  Index first_output, first_input, in_extent, out_extent;

  INLINE AxisPlace(Index tile, Index in_extent, Index out_extent)
      : first_output(axis.first_output(static_cast<UIndex>(tile))),
        first_input(axis.first_input(first_output)),
        in_extent(in_extent),
        out_extent(out_extent) {}

  INLINE bool is_inside(int input) const { return inside(first_input + input * axis.input_step, in_extent); }
  INLINE bool is_stored(int output) const { return first_output + output * axis.output_step < out_extent; }

  // The same tests for a constant, which cost nothing where every tile has the same answer.
  INLINE bool has_input(int input) const {
    return !axis.never_inside(input) && (axis.always_inside(input) || is_inside(input));
  }
  INLINE bool has_output(int output) const { return axis.always_stored(output) || is_stored(output); }
};

// Arguments named plane, row and column count the tile's own inputs or outputs.
struct Place {
  AxisPlace<depth> d;
  AxisPlace<height> h;
  AxisPlace<width> w;
  Index channel;  // of the output
  InOffset input;
  OutOffset output;
  InStrides from;
  OutStrides to;

  INLINE Place(const Tensors& tensors, Index item, Index channel, Dims tile)
      : d(tile.d, tensors.size.in.d, tensors.size.out.d),
        h(tile.h, tensors.size.in.h, tensors.size.out.h),
        w(tile.w, tensors.size.in.w, tensors.size.out.w),
        channel(channel),
        from(tensors.from),
        to(tensors.to) {
    const Index in_channel = static_cast<UIndex>(channel) / multiplier;
    input = from.pixel(item, d.first_input, h.first_input, w.first_input) + in_channel * from.channel;
    output = to.pixel(item, d.first_output, h.first_output, w.first_output) + channel * to.channel;
  }

  // From the tile's first input or output.
  INLINE InOffset input_offset(int plane, int row, int column) const {
    return from.pixel(0, plane * depth.input_step, row * height.input_step, column * width.input_step);
  }
  INLINE OutOffset output_offset(int plane, int row, int column) const {
    return to.pixel(0, plane * depth.output_step, row * height.output_step, column * width.output_step);
  }
  INLINE Dims output_at(int plane, int row, int column) const {
    return {d.first_output + plane * depth.output_step, h.first_output + row * height.output_step,
            w.first_output + column * width.output_step};
  }
};

// The same tile in up to `items` items and `channels` channels. Arguments count from the first of each.
template <int items, int channels>
struct PlaceOfMany : Place {
  Index items_left;

  INLINE PlaceOfMany(const Tensors& tensors, Index item, Index channel, Dims tile)
      : Place(tensors, item, channel, tile), items_left(tensors.size.n - item) {}

  INLINE bool has_item(int item) const { return item < items && item < items_left; }
  INLINE bool has_channel(int in_block) const {
    return layer::k % channels == 0 || channel + in_block < layer::k;
  }
};
