#pragma once

#include <array>

#include "device/common/device_info.h"
#include "ops/problem.h"
#include "variants/user/formula.h"

namespace convtune::user {

// In the order of Extent: numbers, or the variables of a size-generic Plan.
using Sizes = std::array<Expr, 7>;

// The names that every declaration may use.
Symbols layer_symbols(const Problem& problem, const DeviceInfo& device, const Sizes& sizes);
// Those that it may use below `views: true`. Elsewhere they are free for its own use.
Symbols view_symbols(const Problem& problem);

}  // namespace convtune::user
