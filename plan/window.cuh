// The definition of every op, one output at a time, with 64-bit indices and no concern for speed.
#pragma once

#include "device/kernel/portable.cuh"
#include "ops/geometry.h"

namespace naive {

using convtune::Geometry;
using convtune::Layout;
using convtune::Op;

struct Position {
  i64 item, channel, pixel;
};

INLINE i64 offset_of(const Position& at, Layout layout, i64 n, i64 channels, i64 groups, i64 pixels) {
  if (layout == Layout::nchw) return (at.item * channels + at.channel) * pixels + at.pixel;
  if (layout == Layout::nhwc) return (at.item * pixels + at.pixel) * channels + at.channel;
  const i64 per_group = channels / groups;
  return ((at.channel / per_group * n + at.item) * pixels + at.pixel) * per_group + at.channel % per_group;
}

INLINE Position output_position(const Geometry& g, i64 offset) {
  const i64 pixels = g.out[0] * g.out[1] * g.out[2];
  if (g.out_layout == Layout::nchw) return {offset / pixels / g.k, offset / pixels % g.k, offset % pixels};
  const i64 pitch = g.out_layout == Layout::nhwc ? g.k : g.k / g.groups;
  const i64 row = offset / pitch;
  return {row / pixels % g.n, row / pixels / g.n * pitch + offset % pitch, row % pixels};
}

// Of a layer that shuffles: the caller's channel that an output comes from.
INLINE i64 unshuffled_channel(const Geometry& g, const Position& at) {
  const i64 z = at.pixel / g.out[2] / g.out[1], y = at.pixel / g.out[2] % g.out[1], x = at.pixel % g.out[2];
  return ((at.channel * g.stride[0] + z % g.stride[0]) * g.stride[1] + y % g.stride[1]) * g.stride[2] +
         x % g.stride[2];
}

// The input coordinate that a tap brings to an output coordinate; negative if there is none.
INLINE i64 source_coordinate(const Geometry& g, int axis, i64 output, i64 tap) {
  i64 input = output * g.stride[axis] - g.pad[axis] + tap * g.dilation[axis];
  if (g.op == Op::deconv || g.op == Op::deconv_reduce) {
    input = output + g.pad[axis] - tap * g.dilation[axis];
    if (g.stride[axis] > 1) input = input % g.stride[axis] == 0 ? input / g.stride[axis] : -1;
  }
  return convtune::padded_source(g.pad_mode, input, g.in[axis]);
}

// Calls term(input offset, channel in group, tap) for each term of the sum at `at`.
template <class Term>
INLINE void for_each_term(const Geometry& g, const Position& at, Term term) {
  const bool has_weights = g.op == Op::conv || g.op == Op::deconv;
  const bool is_reduce = g.op == Op::conv_reduce || g.op == Op::deconv_reduce;
  const Layout layout = is_reduce ? Layout::nhwc : g.layout;
  const i64 pixels = g.in[0] * g.in[1] * g.in[2], taps = g.filter[0] * g.filter[1] * g.filter[2];
  const i64 channels = has_weights ? g.c / g.groups : 1;
  const i64 first_channel = has_weights ? at.channel / (g.k / g.groups) * channels : at.channel;
  const i64 origin = offset_of({at.item, first_channel, 0}, layout, g.n, g.c, g.groups, pixels);
  const i64 pixel_step = layout == Layout::nchw ? 1 : layout == Layout::nhwc ? g.c : g.c / g.groups;
  const i64 channel_step = layout == Layout::nchw ? pixels : 1;
  const i64 out_z = at.pixel / g.out[2] / g.out[1], out_y = at.pixel / g.out[2] % g.out[1],
            out_x = at.pixel % g.out[2];

  NO_UNROLL
  for (i64 t = 0; t < g.filter[0]; ++t) {
    const i64 z = source_coordinate(g, 0, out_z, t);
    NO_UNROLL
    for (i64 r = 0; r < g.filter[1] && z >= 0; ++r) {
      const i64 y = source_coordinate(g, 1, out_y, r);
      NO_UNROLL
      for (i64 s = 0; s < g.filter[2] && y >= 0; ++s) {
        const i64 x = source_coordinate(g, 2, out_x, s);
        if (x < 0) continue;
        const i64 offset = origin + ((z * g.in[1] + y) * g.in[2] + x) * pixel_step;
        const i64 tap = (t * g.filter[1] + r) * g.filter[2] + s;
        for (i64 j = 0; j < channels; ++j)
          term(is_reduce ? offset * taps + tap : offset + j * channel_step, j, tap);
      }
    }
  }
}

// One output of a wgrad. `channel` counts over all groups.
struct Weight {
  i64 out_channel, channel, tap;
};

INLINE Weight weight_at(const Geometry& g, i64 offset) {
  const i64 channels = g.c / g.groups, taps = g.filter[0] * g.filter[1] * g.filter[2];
  const i64 out_channel = offset / channels / taps, first = out_channel / (g.k / g.groups) * channels;
  if (g.out_layout == Layout::nchw) return {out_channel, first + offset / taps % channels, offset % taps};
  return {out_channel, first + offset % channels, offset / channels % taps};
}

// Calls term(input offset, gradient offset) for the pixels of every so many rows of the gradient. The input's
// is negative in the padding.
template <class Term>
INLINE void for_each_gradient_term(const Geometry& g, const Weight& at, i64 first_row, i64 row_step,
                                   Term term) {
  const i64 in_pixels = g.in[0] * g.in[1] * g.in[2], rows = g.out[0] * g.out[1];
  const i64 in_step = g.layout == Layout::nchw ? 1 : g.c, out_step = g.layout == Layout::nchw ? 1 : g.k;
  const i64 first_x = at.tap % g.filter[2] * g.dilation[2] - g.pad[2];
  NO_UNROLL
  for (i64 row = first_row; row < g.n * rows; row += row_step) {
    const i64 z = source_coordinate(g, 0, row % rows / g.out[1], at.tap / g.filter[2] / g.filter[1]);
    const i64 y = source_coordinate(g, 1, row % g.out[1], at.tap / g.filter[2] % g.filter[1]);
    const i64 input =
        offset_of({row / rows, at.channel, (z * g.in[1] + y) * g.in[2]}, g.layout, g.n, g.c, 1, in_pixels);
    const i64 gradient = offset_of({row / rows, at.out_channel, row % rows * g.out[2]}, g.layout, g.n, g.k, 1,
                                   rows * g.out[2]);
    for (i64 i = 0, x = first_x; i < g.out[2]; ++i, x += g.stride[2])
      term(z < 0 || y < 0 || x < 0 || x >= g.in[2] ? -1 : input + x * in_step, gradient + i * out_step);
  }
}

}  // namespace naive
