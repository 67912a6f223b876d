#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/options.h"
#include "ops/workload.h"
#include "tuner/rig.h"
#include "tuner/selection.h"

// From flags to the tuner's own types, for the commands that run candidates.
namespace convtune::cli {

Selection selection_of(const Options& options);

RigOptions rig_options_of(const Options& options, const std::string& device, bool timing);

// Opens the one device that --device names, and prints its warnings.
std::unique_ptr<Rig> open_rig(const Options& options, bool timing);

std::vector<Layer> layers_of(const std::vector<Workload>& workloads);

}  // namespace convtune::cli
