// The guard of the Plans that use common/split.cuh.
#pragma once

#include "variants/common/terms.h"
#include "variants/plan_builder.h"

namespace convtune {

// Three tf32 products meet the f32 bound only in long sums, and an input smaller than the filter makes them
// shorter. So a size-generic Plan serves only the sizes at which terms_per_output() is still `fewest`.
inline void require_f32_terms(const Problem& p, int64_t fewest, PlanBuilder& builder) {
  if (p.arithmetic != Arithmetic::f32 || p.c_per_group() >= fewest) return;
  Expr terms = p.c_per_group();
  for (int a = 0; a < 3; ++a) terms = terms * min(geometry::terms(p, p.axes[a]), builder.extents().in[a]);
  builder.require(fewest <= terms);
}

}  // namespace convtune
