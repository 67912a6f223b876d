#pragma once

#include <string>
#include <vector>

#include "db/results/records.h"
#include "tuner/search/tune_options.h"

// When one search of a variant makes another needless.
namespace convtune {

// The search that these options ask for, so far unrestricted and undisturbed. Its reach is the least that
// will do.
Search planned_search(const std::string& variant, const ConfigList& list, const std::string& first_hash,
                      const TuneOptions& options);

// Notes the restrictions in `search`, if they rule out any of these trials.
void note_restrictions(const Restrictions& restrictions, const std::vector<Trial>& trials, Search& search);

bool makes_needless(const Search& finished, const Search& planned);

// False if the variant that outran it is gone from the ranking, or has fallen behind it.
bool holds_under(const Search& finished, const std::vector<Trial>& ranking);

// The configs with a value that none of the variant's finished searches could choose; none if there was no
// such search. One counts only if its first candidate is among `current`, so that its sources were today's.
std::vector<std::size_t> added_configs(const Search& planned, const ConfigList& list,
                                       const std::vector<Search>& finished,
                                       const std::vector<Trial>& current);

}  // namespace convtune
