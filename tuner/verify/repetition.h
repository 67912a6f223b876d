#pragma once

#include <array>

#include "ops/problem.h"
#include "tuner/verify/kernels/kernel_arguments.h"

namespace convtune {

// The expectations of a large layer would take more memory than its tensors, and minutes to compute. So its
// test data repeats along batch and space, with a prime period. Each output then equals one of a smaller
// layer, the model, that has the same borders.
class Repetition {
 public:
  // With the longest period that leaves the model `most_outputs`; with none if the layer has no more.
  Repetition(const Problem& layer, int64_t most_outputs);

  // Its tensors are dense.
  const Problem& model() const { return model_; }
  // Has the extents of the distinct parts of the tensors that are read. It is no valid layer.
  const Problem& pattern() const { return pattern_; }

  // From the layer's tensor, or the model's, to the pattern's.
  Fold fold_to_pattern(const Problem& size, const Tensor& tensor) const;
  // From the layer's output to the model's.
  Fold output_fold() const;

 private:
  void repeat_every(const Problem& layer, int64_t steps);

  Problem model_, pattern_;
  std::array<AxisFold, 4> outputs_;  // batch, depth, height, width
};

}  // namespace convtune
