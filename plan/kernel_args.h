// The argument of users' kernels and of most of ours. Kernels and host code share this file.
// Stored cubins depend on this layout: add fields at the end of ViewArgs only.
#pragma once

#include "ops/quantization.h"
#include "ops/steps.h"

namespace convtune {

// In elements, for the axes that the tensor's layout has. The pitch of the pixels is the same at all sizes.
struct OuterStrides {
  long long group, n, d, h, channel;
};

constexpr int most_step_keys = 12;  // with room for later steps, which must not move what follows
static_assert(step_key_count <= most_step_keys);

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

  const void* input_start;               // stays where it is when a kernel advances `input` in a copy
  const void* operands[most_step_keys];  // by StepKey. The five that are named above are here too

  constexpr const void* operand(StepKey key) const { return operands[static_cast<int>(key)]; }
};

// What a size-generic kernel of views takes, and one with scales or zero points. The host fills one for every
// kernel, but a launch copies only as many bytes as its kernel declares.
struct ViewArgs : KernelArgs {
  OuterStrides input_strides, output_strides, operand_strides[most_step_keys];
  const float* quantizers[quant_key_count];  // by QuantKey
};

}  // namespace convtune
