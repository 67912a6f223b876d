#pragma once

#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/search/tune_options.h"

namespace convtune {

// Unless the search is thorough, takes out the libraries that are predicted to be far behind,
// before they are loaded and asked for their engines. One stays if it has won a similar layer, or has a
// finalist of this one, which may need replacing. Returns their names.
std::vector<std::string> leave_out_unlikely_libraries(std::vector<SearchSpace>& spaces, const Target& target,
                                                      const TuningKey& key, const TuneOptions& options,
                                                      const Database& database);

}  // namespace convtune
