#pragma once

#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/candidates/candidate.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct Challenger {
  const Trial* trial;  // from the search
  Candidate candidate;
};

struct FinalRound {
  struct Failure {
    Trial trial;
    bool unusable = false;  // its stored Plan no longer loads
  };

  std::vector<Trial> finalists;
  std::vector<std::string> plans;  // of the finalists
  std::vector<Failure> failures;
};

// Times the best of a search again, interleaved with the stored Plans of `defenders`. Stores nothing.
FinalRound hold_final_round(std::vector<Challenger> challengers, const std::vector<Trial>& defenders,
                            TuningDevice& device, const Database& database);

}  // namespace convtune
