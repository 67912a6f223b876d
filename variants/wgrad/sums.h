// The host's side of sums.cuh.
#pragma once

#include "variants/plan_builder.h"
#include "variants/wgrad/split_sums.cuh"

namespace convtune::wgrad {

// Kernels get the gradient in place of weights.
inline Routing with_gradient() { return {.weights = {Slot::gradient}}; }

// `gives_bias` if the kernel that multiplies also stores the parts of the bias gradient.
SplitSums split_sums(const Target& target, int64_t splits, bool gives_bias);

// For a kernel that stores `bias_splits` parts of the bias gradient by store_bias_part(). A single one goes
// straight to the second output, so that whole sums need no second launch.
SplitSums split_sums_and_biases(const Target& target, int64_t splits, int64_t bias_splits);

// The tensor cores round towards zero, so a sum's error grows with the steps that one block takes, and the
// bound only with the root of all points. This many points may be cut into so many splits.
int64_t most_points(const Problem& p, int64_t splits);

// For such a kernel: more points than that are served only as far as the verifier has seen them.
void require_short_sums(const Problem& p, int64_t splits, PlanBuilder& builder);

// After that kernel: the workspace, and the launches that are left. Its file must include sums.cuh.
void finish_sums(const SplitSums& sums, PlanBuilder& builder);

}  // namespace convtune::wgrad
