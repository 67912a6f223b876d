#pragma once

#include <vector>

#include "tuner/candidate.h"

namespace convtune {

// The times beyond which one sample ends this candidate's trial, given the layer's trials so far.
PruneLimits prune_limits(const Candidate& candidate, const std::vector<Trial>& trials,
                         const Restrictions& restrictions);

}  // namespace convtune
