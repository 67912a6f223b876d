// From the sizes and strides that other tools give to those of a Problem.
#pragma once

#include <vector>

#include "ops/problem.h"

namespace convtune {

// Whether the strides are those of `layout`, without gaps. Both lists are in the order batch, channels,
// extents.
bool is_dense(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, Layout layout);

}  // namespace convtune
