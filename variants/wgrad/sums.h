// The host's side of sums.cuh.
#pragma once

#include "variants/plan_builder.h"
#include "variants/wgrad/split_sums.cuh"

namespace convtune::wgrad {

// Kernels get the gradient in place of weights.
inline Routing with_gradient() { return {.weights = {Slot::gradient}}; }

// The kernel that multiplies stores `bias_parts` parts of the bias gradient by store_bias_part(). A single
// one goes straight to the second output, so that whole sums need no second launch. With none, a launch of
// its own sums the channels.
SplitSums split_sums(const Target& target, int64_t splits, int64_t bias_parts = 0);

// The tensor cores round towards zero, so a sum's error grows with the steps that one block takes, and the
// bound only with the root of all points. This many points may be cut into so many splits.
int64_t most_points(const Problem& p, int64_t splits);

// For such a kernel: more points than that are served only as far as the verifier has seen them.
void require_short_sums(const Problem& p, int64_t splits, PlanBuilder& builder);

// After that kernel: the workspace, and the launches that are left. Its file must include sums.cuh.
void finish_sums(const SplitSums& sums, PlanBuilder& builder);

// Launches a kernel that takes its KernelArgs and the bias gradient, and finishes its sums.
void launch_and_finish_sums(const std::string& entry, Launch launch, const SplitSums& sums,
                            PlanBuilder& builder);

}  // namespace convtune::wgrad
