#pragma once

#include <vector>

#include "tuner/worker/messages.h"

namespace convtune {

// The times beyond which a first look ends the trial of this candidate, given the layer's trials so far.
PruneLimits prune_limits(const Trial& candidate, const std::vector<Trial>& trials,
                         const Restrictions& restrictions);

}  // namespace convtune
