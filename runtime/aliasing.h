#pragma once

#include "ops/tensor.h"

namespace convtune {

// Whether two tensors share a byte, where the second starts `distance_bytes` after the first. Slices of one
// buffer may interleave without that. It is exact, but for strides so unrelated that it gives up and says
// yes. It allocates nothing.
bool may_alias(const Tensor& first, const Tensor& second, int64_t distance_bytes);

}  // namespace convtune
