#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "ops/workload.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct Contender {
  Trial trial;
  std::string plan;  // serialized; the worker reports an empty one as damaged
};

struct Rebenched {
  std::vector<Trial> trials;  // new ones, in the order asked for; they are not stored
  std::optional<double> floor_us;
};

// Verifies their Plans, and times them afresh, interleaved.
Rebenched rebench(const Layer& layer, const std::vector<Contender>& contenders, TuningDevice& device,
                  bool line_info);

}  // namespace convtune
