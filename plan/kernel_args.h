// The argument of users' kernels and of most of ours. Kernels and host code share this file.
// Stored cubins depend on this layout: add fields at the end only.
#pragma once

#include "ops/steps.h"

namespace convtune {

// In elements, for the axes that the tensor's layout has. Read only by a size-generic kernel, and only of a
// view. The pitch of the pixels is the same at all its sizes.
struct OuterStrides {
  long long group, n, d, h, channel;
};

struct StepOperand {
  const void* data;
  OuterStrides strides;
};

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

  const void* input_start;  // stays where it is when a kernel advances `input` in a copy
  OuterStrides input_strides, output_strides;
  // Of every step, by its StepKey. The five that are named above are here too.
  StepOperand operands[step_key_count];

  constexpr const StepOperand& operand(StepKey key) const { return operands[static_cast<int>(key)]; }
};

}  // namespace convtune
