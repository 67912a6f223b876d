// A layer's shape as plain numbers. Kernels and host code share this file.
#pragma once

#include "ops/element_math.h"

namespace convtune {

struct Geometry {
  Op op;
  Layout layout, out_layout;
  long long n, c, k, groups;
  long long in[3], out[3], filter[3], stride[3], dilation[3], pad[3];  // depth, height, width
};

// Of a layer that upsamples, along one axis: the caller's taps whose sum is one tap of the deconv.
struct GivenTaps {
  long long count;  // in the caller's filter
  long long first, end;

  constexpr GivenTaps(long long tap, long long filter, long long stride)
      : count(filter - stride + 1),
        first(tap < count ? count - 1 - tap : 0),
        end(tap < stride ? count : filter - tap) {}
};

struct Problem;
Geometry geometry_of(const Problem& problem);  // on the host

}  // namespace convtune
