// A layer's shape as plain numbers. Kernels and host code share this file.
#pragma once

#include "ops/element_math.h"

namespace convtune {

struct Geometry {
  Op op;
  Layout layout, out_layout;
  long long n, c, k, groups;
  long long in[3], out[3], filter[3], stride[3], dilation[3], pad[3];  // depth, height, width
  PadMode pad_mode;
};

// The input that stands at a position of the padded axis; negative for a zero.
template <class Integer>
constexpr Integer padded_source(PadMode mode, Integer position, Integer extent) {
  if (position >= 0 && position < extent) return position;
  if (mode == PadMode::zeros) return -1;
  if (mode == PadMode::replicate) return position < 0 ? 0 : extent - 1;
  return position < 0 ? -position : 2 * (extent - 1) - position;
}

// Of a layer that upsamples, along one axis: the caller's taps whose sum is one tap of the deconv.
struct GivenTaps {
  long long count;  // in the caller's filter
  long long first, end;

  constexpr GivenTaps(long long tap, long long filter, long long stride)
      : count(filter - stride + 1),
        first(tap < count ? count - 1 - tap : 0),
        end(tap < stride ? count : filter - tap) {}
};

// Of a layer that shuffles: which of the caller's weights a tap of the deconv is.
struct ShuffledTap {
  long long phase = 0;  // among the caller's channels that make one of the output
  long long tap = 0;    // in the caller's filter

  // The slowest axis comes first.
  constexpr void add_axis(long long own_tap, long long filter, long long stride) {
    phase = phase * stride + own_tap % stride;
    tap = (tap + 1) * (filter / stride) - 1 - own_tap / stride;
  }
};

struct Problem;
Geometry geometry_of(const Problem& problem);  // on the host

}  // namespace convtune
