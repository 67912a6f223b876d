#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/candidates/candidate.h"
#include "tuner/candidates/selection.h"

// What stored winners and pins tell a search to try.
namespace convtune {

// Of the nearest few layers that differ only in size. The first is the layer's own, if it has one.
std::vector<Trial> winners_of_similar_layers(const Database& database, const Problem& problem,
                                             const TuningKey& key);

// The present form of the pinned config, or else of a stale winner, if it is in the space and has yet to run.
std::optional<Candidate> untried_winner(const SearchSpace& space, const Target& target, const FileSet& files,
                                        const std::optional<Pin>& pin, const std::optional<Trial>& winner,
                                        const std::vector<Trial>& trials);

// The present form of a retired winner, and then those to try while each turns out flawed: its variant's
// other stored configs, fastest first, and then its list. The space is its variant's.
std::vector<Candidate> replacements_for(const SearchSpace& space, const Target& target, const FileSet& files,
                                        const Trial& winner, std::vector<Trial> trials);

// A warning if the layer has a pin that names no finalist.
std::optional<std::string> idle_pin(const Database& database, const TuningKey& key);

}  // namespace convtune
