// What the kernels of adapter.cu are told. Kernels and host code share this file.
#pragma once

#include "ops/geometry.h"
#include "ops/steps.h"

namespace convtune {

constexpr int adapter_threads = 256;
constexpr int adapter_vector = 8;  // elements that a thread of adapt_vectors moves at once
constexpr int most_walk_axes = 6;  // group, channel, item, depth, height and width

struct WalkedTensor {
  DType type;
  int exists;
  long long strides[most_walk_axes];  // 0 along the axes that it lacks
};

struct WalkedStep {
  StepKey key;
  Effect effect;
  Activation act;  // its number is the step's
  WalkedTensor operand;
};

// destination = steps(source), element by element.
struct Walk {
  long long count, rank;
  long long extents[most_walk_axes];  // the destination's fastest first
  WalkedTensor source, destination;
  DType value_type;  // results are rounded to it, though the destination may be wider
  int step_count;
  WalkedStep steps[step_key_count];
};

// The convolution whose sums a walk reads, if it does.
struct SumsOrigin {
  WalkedTensor numbers;  // of the sums in a dense output. Its type is that of the input and the weights
  long long input_extents[most_walk_axes], input_strides[most_walk_axes];  // the fastest first, then zeros
  long long weight_strides[3];
  Geometry geometry;
};

}  // namespace convtune
