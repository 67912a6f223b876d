// The argument of pass.cu's kernels. Kernels and host code share this file.
#pragma once

#include "ops/activations.h"
#include "ops/geometry.h"

namespace convtune {

constexpr int pass_threads = 256;
constexpr int pass_vector = 8;  // elements that a thread of pass_vectors moves at once
constexpr int pass_axes = 4;

struct PassAxis {
  long long extent = 1;
  long long source_stride = 0;
  long long channel_stride = 0;  // in scale, bias and slopes
};

// The bare convolution whose sums a pass reads. Its operands have the sums' type.
struct SumsOrigin {
  const void* input = nullptr;  // null if the source holds no sums
  const void* weights = nullptr;
  Geometry geometry{};
  long long weight_strides[3]{};  // of PyTorch's first two axes, and of the taps
};

// destination = act((source + add) * scale + bias + residual), without the operands that are null.
struct PassArgs {
  const void* source = nullptr;
  const void* add = nullptr;  // like the source
  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* slopes = nullptr;
  const void* residual = nullptr;  // like the destination
  void* destination = nullptr;     // dense

  long long count = 0;
  int rank = 0;
  PassAxis axes[pass_axes];  // of the destination, fastest first

  DType source_type = DType::f32;
  DType value_type = DType::f32;  // results are rounded to it, though the destination may be wider
  DType destination_type = DType::f32;
  Act act = Act::none;
  float slope = 0;
  SumsOrigin origin{};
};

}  // namespace convtune
