#pragma once

#include <array>
#include <vector>

#include "device/device_info.h"
#include "ops/problem.h"
#include "variants/user/formula.h"

namespace convtune::user {

// In the order of Extent: numbers, or the variables of a size-generic Plan.
using Sizes = std::array<Expr, 7>;

// The names that every declaration may use, and their values in the same order.
std::vector<Symbol> layer_symbols();
std::vector<Expr> layer_values(const Problem& problem, const DeviceInfo& device, const Sizes& sizes);

}  // namespace convtune::user
