#pragma once

#include "tuner/sweep.h"

namespace convtune {

// As sweep(), but it chooses where to cut each chain. It tunes the stages as layers, then the fusions that
// promise most, and last times a few cuts of their winners whole. The summary counts all of those.
SweepSummary sweep_with_cuts(const std::vector<Layer>& layers, const std::vector<TuningDevice*>& devices,
                             const std::filesystem::path& database, const TuneOptions& options);

}  // namespace convtune
