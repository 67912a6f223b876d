#pragma once

#include <optional>
#include <vector>

#include "db/database.h"
#include "tuner/rig.h"

namespace convtune {

struct Rebenched {
  std::vector<Trial> trials;  // new ones, in the order asked for; they are not stored
  std::optional<double> floor_us;
};

// Verifies the stored Plans of these finalists again, and times them afresh, interleaved.
Rebenched rebench(const Layer& layer, const std::vector<Trial>& finalists, Rig& rig, const Database& database,
                  bool line_info = false);

}  // namespace convtune
