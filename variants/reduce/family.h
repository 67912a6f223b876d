// What the host descriptions of the reduce variants share.
#pragma once

#include "variants/common/terms.h"
#include "variants/plan_builder.h"
#include "variants/reduce/geometry.cuh"

namespace convtune::reduce {

using namespace geometry;

inline Support supports_op(const Problem& p) {
  if (!p.is_reduce()) return Support::no("computes only conv_reduce and deconv_reduce");
  if (p.taps() > 1 << 24) return Support::no("needs a filter of at most 2^24 taps");
  return Support::yes();
}

inline Tile tile_of(const Problem& p, const Axis& axis, int64_t size) {
  if (!p.is_transposed()) {
    return {.size = size,
            .window = (size - 1) * axis.stride + axis.span(),
            .advance = size * axis.stride,
            .origin = -axis.pad};
  }
  const int64_t skipped = floor_div(axis.pad, axis.stride), advance = ceil_div(size, axis.stride);
  const int64_t halo = (axis.span() - 1) / axis.stride;
  return {size, axis.pad - skipped * axis.stride, advance + halo, halo, advance, skipped - halo};
}

// The inputs that a tile reads, without padding.
inline int64_t inputs_under(const Problem& p, const Axis& axis, int64_t size) {
  return std::min(tile_of(p, axis, size).window, axis.in);
}

}  // namespace convtune::reduce
