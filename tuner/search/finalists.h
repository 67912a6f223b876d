#pragma once

#include <vector>

#include "db/results/records.h"

namespace convtune {

// The trials of a search that are worth timing again and keeping a Plan for, fastest first: those that might
// win, each variant's best and its best sound one, the baseline's best, the best under each restriction, and
// the pinned config.
std::vector<const Trial*> choose_finalists(const std::vector<Trial>& trials, const Restrictions& restrictions,
                                           const std::optional<Pin>& pin = {});

}  // namespace convtune
