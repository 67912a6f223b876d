#pragma once

#include "tuner/verify/test_passes.h"

namespace convtune {

// The ordinary passes, the non-finite ones, and then one that isolates each stage.
std::vector<Pass> passes_for_chain(const Problem& chain);

}  // namespace convtune
