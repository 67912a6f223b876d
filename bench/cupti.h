#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/activity.h"

namespace convtune {

int cupti_version();

// Starts recording this process's GPU activity. Gives the reason if a profiler already does.
// Throws InputError if CUPTI is missing or of another version.
std::optional<std::string> start_recording_activity();

// All finished activity since the last call; nothing if records were dropped. Synchronise first.
std::optional<std::vector<Activity>> take_activity();

}  // namespace convtune
