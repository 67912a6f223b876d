#pragma once

#include <string>
#include <vector>

#include "tuner/layer_tuner.h"

namespace convtune {

// What can make one search of the same configs no substitute for another.
struct SearchConditions {
  bool restricted = false;  // the restrictions rule out a candidate, and so steer the search elsewhere
  bool disturbed = false;
};

// Whether the limits on workspace and determinism rule out any of these.
bool rules_out_any(const Restrictions& restrictions, const std::vector<Trial>& trials);

// A fingerprint that lists every value of every parameter, to store beside a whole search. `first_hash` is as
// for a SearchRecord.
std::string values_fingerprint(const ConfigList& list, const std::string& first_hash);
// The configs with a value that none of the variant's whole searches was offered; none if there was no such
// search. One counts only if its first candidate is among `current`, so that its sources were today's.
std::vector<std::size_t> added_configs(const std::string& variant, const ConfigList& list,
                                       const std::vector<Search>& finished,
                                       const std::vector<Trial>& current);

// Says whether a variant's search of a layer has been done, and what to store once it has.
class SearchRecord {
 public:
  // `first_hash`, of the variant's first candidate, stands for its sources, compiler and library.
  SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options);

  // A disturbed search satisfies only one that would be disturbed too.
  bool is_covered_by(const std::vector<Search>& finished, const SearchConditions& conditions) const;

  // A search that a limit cut short satisfies only later ones under the same limit, unless it went as far as
  // the default effort.
  std::vector<std::string> fingerprints(std::size_t configs_tried, bool reached_default,
                                        const SearchConditions& conditions) const;

 private:
  std::string suffix(const SearchConditions& conditions) const;

  std::size_t size_;
  bool is_default_, wants_more_;
  std::string values_;  // empty if the list is only a part of the variant's
  Restrictions restrictions_;
  std::string usual_, exhaustive_, limited_;
};

}  // namespace convtune
