#pragma once

#include <span>
#include <vector>

#include "db/results/records.h"

namespace convtune {

// The trial that speaks for each candidate of a tuning key: its standing finalist, or else its latest.
std::vector<Trial> one_for_each_candidate(std::span<const Trial> oldest_first);

}  // namespace convtune
