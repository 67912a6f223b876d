// What the host descriptions of the reduce variants share. It mirrors tile.cuh.
#pragma once

#include "variants/common/terms.h"
#include "variants/plan_builder.h"

namespace convtune::reduce {

using namespace geometry;

inline Support supports_op(const Problem& p) {
  if (!p.is_reduce()) return Support::no("computes only conv_reduce and deconv_reduce");
  if (p.taps() > 1 << 24) return Support::no("needs a filter of at most 2^24 taps");
  return Support::yes();
}

// How far before the output the first tile starts.
inline int64_t tile_shift(const Problem& p, const Axis& axis) {
  return axis.pad - floor_div(axis.pad, phases(p, axis)) * phases(p, axis);
}

// The inputs that a tile of `size` outputs reads.
inline int64_t window(const Problem& p, const Axis& axis, int64_t size) {
  return p.is_transposed() ? ceil_div(size, axis.stride) + (axis.span() - 1) / axis.stride
                           : (size - 1) * axis.stride + axis.span();
}

}  // namespace convtune::reduce
