#pragma once

#include <vector>

#include "ops/problem.h"

namespace convtune {

// In PyTorch's order of axes: batch, channels, and one to three more.
struct TorchTensor {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;  // empty if unknown
};

// The layout in which PyTorch runs a convolution. It copies the input into that layout if need be.
Layout torch_layout(const TorchTensor& input, const TorchTensor& weights);

}  // namespace convtune
