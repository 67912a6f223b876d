#pragma once

#include <vector>

#include "plan/plan.h"

namespace convtune::chain {

// The Plan that runs those of a chain's parts in turn, with the tensors between them in its workspace.
// Each must be for one size.
Plan concatenation(const Problem& chain, std::vector<Plan> parts);

}  // namespace convtune::chain
