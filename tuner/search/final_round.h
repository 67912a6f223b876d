#pragma once

#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct FinalRound {
  std::vector<Trial> finalists;
  std::vector<std::string> plans;  // of the finalists
  std::vector<Measurement> failures;
};

// Times a search's best `candidates` again, interleaved with the Plans of the `stored` finalists. Stores
// nothing.
FinalRound hold_final_round(std::vector<BuiltCandidate> candidates, const std::vector<Trial>& stored,
                            TuningDevice& device, const Database& database);

}  // namespace convtune
