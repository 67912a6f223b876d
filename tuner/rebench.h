#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "ops/workload.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct Rebenched {
  std::vector<Trial> trials;  // new ones, in the order asked for; they are not stored
  std::optional<double> floor_us;
};

// Verifies their Plans, and times them afresh, interleaved.
Rebenched rebench(const Layer& layer, std::vector<BuiltCandidate> candidates, TuningDevice& device,
                  bool line_info);

}  // namespace convtune
