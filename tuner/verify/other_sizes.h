#pragma once

#include <functional>
#include <vector>

#include "plan/plan.h"

namespace convtune {

// Where a size-generic Plan is checked too: at the smallest size, a small odd one, and one larger than the
// layer's own, if only by one row where no more `fits`. At the first two, its views have other outer strides.
std::vector<Problem> other_sizes(const Plan& plan, const Problem& layer,
                                 const std::function<bool(const Problem&)>& fits);

}  // namespace convtune
