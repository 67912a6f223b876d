#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tuner/layer_tuner.h"

namespace convtune {

// What can make one search of the same configs no substitute for another.
struct SearchConditions {
  bool restricted = false;  // the restrictions rule out a candidate, and so steer the search elsewhere
  bool disturbed = false;
};

// Whether the limits on workspace, determinism and NaN rule out any of these.
bool rules_out_any(const Restrictions& restrictions, const std::vector<Trial>& trials);

// Whether candidates of the variant that are current passed, but then did not build or load, so that it has
// no current finalist. That follows a full disk, or a return to an earlier library or source.
bool lost_its_finalists(const std::string& variant, const std::vector<Trial>& trials,
                        const std::function<bool(const Trial&)>& is_current);

// A fingerprint that lists every value of every parameter, to store beside a whole search.
std::string values_fingerprint(const ConfigList& list);
// The configs with a value that none of the variant's whole searches was offered; none if there was no such
// search.
std::vector<std::size_t> added_configs(const std::string& variant, const ConfigList& list,
                                       const std::vector<Search>& finished);

// Says whether a variant's search of a layer has been done, and what to store once it has.
class SearchRecord {
 public:
  // `first_hash`, of the variant's first candidate, stands for its sources, compiler and library.
  SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options);

  // A disturbed search satisfies only one that would be disturbed too.
  bool is_covered_by(const std::vector<Search>& finished, const SearchConditions& conditions) const;

  // A search that a limit cut short satisfies only later ones under the same limit.
  std::string fingerprint(std::size_t configs_tried, std::size_t opening_size,
                          const SearchConditions& conditions) const;

  bool is_whole(const std::string& fingerprint) const {
    return fingerprint == usual_ || fingerprint == exhaustive_;
  }

 private:
  std::string suffix(const SearchConditions& conditions) const;

  std::size_t size_;
  bool wants_all_;
  Restrictions restrictions_;
  std::string usual_, exhaustive_, limited_;
};

}  // namespace convtune
