#pragma once

#include "tuner/verify/test_passes.h"

namespace convtune {

// As passes_for(), of a quantised layer.
std::vector<Pass> passes_for_quantized(const Problem& layer, const Problem& pattern);

}  // namespace convtune
