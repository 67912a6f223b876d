// The host's side of common/element_order.cuh.
#pragma once

#include <numeric>

#include "variants/variant.h"

namespace convtune {

// As Target::vector_width(), for vectors that may straddle pixels, rows or planes. None then straddles a gap.
inline int64_t flat_width(const Target& target, Like side, int64_t width) {
  const bool is_input = side == Like::input;
  const auto& axes = (is_input ? target.problem.input() : target.problem.output()).axes;
  width = target.vector_width(side, width);
  int64_t run = 1;  // divides the elements between two gaps
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (!target.is_contiguous(side, axis->dim, axes.back().dim)) return std::gcd(width, run);
    run *= axis->dim != Dim::w ? axis->extent : is_input ? target.in_row_factor() : target.out_row_factor();
  }
  return width;
}

}  // namespace convtune
