#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tuner/layer_tuner.h"

namespace convtune {

struct SweepSummary {
  int measured = 0;
  int already_tuned = 0;
  int skipped = 0;  // reported on standard error, with the reason
  int trials = 0;
  int rejected = 0;
  std::map<std::string, int> weak_baselines;  // layers, by variant. See LayerSummary
  int without_baseline = 0;                   // of the measured layers. Likewise
};

// Tunes each distinct layer once for each GPU model among the devices. Devices of one model share the work,
// and take over from one whose GPU fails.
SweepSummary sweep(const std::vector<Layer>& layers, const std::vector<TuningDevice*>& devices,
                   const std::filesystem::path& database, const TuneOptions& options);

}  // namespace convtune
