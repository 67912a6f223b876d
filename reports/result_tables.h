#pragma once

#include <string>
#include <vector>

#include "reports/results.h"

namespace convtune {

// Each has one section for each workload, device and cache mode.
std::string winners_table(const std::vector<LayerResult>& results);
void write_trials_table(const TrialStream& trials, const TextSink& sink);

}  // namespace convtune
