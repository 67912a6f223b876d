// The host's side of flat_pass.cuh, for a Problem whose op is bias_act.
#pragma once

#include "variants/elementwise/geometry.cuh"
#include "variants/plan_builder.h"

namespace convtune {

// Every config is near the copy time. These are the likeliest to be best.
constexpr int usual_flat_threads = 256;
int usual_flat_vectors(const Target& target);

FlatPass flat_pass(const Target& target, int threads, int vectors);
Launch flat_launch(const FlatPass& pass, const Expr& elements);

}  // namespace convtune
