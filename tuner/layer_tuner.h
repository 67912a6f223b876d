#pragma once

#include <functional>
#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/search/tune_options.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

struct LayerSummary {
  bool was_tuned = false;  // nothing had to be measured
  int trials = 0;
  std::vector<Trial> rejected;  // of the trials
  std::vector<std::string> warnings;
  std::vector<std::string> weak_baselines;  // variants of which the limits left essential configs untried
  bool lacks_baseline = false;              // cuDNN was left out, since it is not predicted to win
};

// Searches the variants that the database has no current search of, stores each trial as it ends, and then
// the finalists. `spaces` come from search_spaces(). Throws OutOfMemory if the layer does not fit.
LayerSummary tune_layer(const Layer& layer, std::vector<SearchSpace> spaces, const TuneOptions& options,
                        TuningDevice& device, Database& database,
                        const std::function<void(const Trial&)>& on_trial);

}  // namespace convtune
