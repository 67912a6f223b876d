#pragma once

#include <vector>

#include "tuner/candidates/candidate.h"
#include "tuner/worker/messages.h"

namespace convtune {

// The times beyond which a first look ends this candidate's trial, given the layer's trials so far.
PruneLimits prune_limits(const Candidate& candidate, const std::vector<Trial>& trials,
                         const Restrictions& restrictions);

}  // namespace convtune
