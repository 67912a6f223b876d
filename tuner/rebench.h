#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/database.h"
#include "ops/workload.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct Rebenched {
  std::vector<Trial> trials;  // new ones, first of the finalists and then of the others; they are not stored
  std::optional<double> floor_us;
};

// Verifies the Plans of the stored `finalists` and of the `others`, which it compiles, and times them afresh,
// interleaved.
Rebenched rebench(const Layer& layer, const std::vector<Trial>& finalists,
                  const std::vector<Candidate>& others, const Database& database, TuningDevice& device,
                  bool line_info);

}  // namespace convtune
