// The one argument of every kernel in a Plan. Kernels and host code share this file.
// Stored cubins depend on this layout: add fields at the end only.
#pragma once

namespace convtune {

struct KernelArgs {
  const void* input;
  const void* add;
  const void* weights;  // packed; for a packing kernel, the caller's
  const float* bias;
  const float* scale;
  const float* slopes;
  const void* residual;
  void* output;  // for a packing kernel, the packed weights
  void* workspace;

  // Read only by size-generic kernels. Depth, height, width.
  long long n;
  long long in[3];
  long long out[3];

  // Read only by packing kernels: the caller's weights, as weight_strides() and a DType.
  long long weight_strides[3];
  int weight_dtype;
};

}  // namespace convtune
