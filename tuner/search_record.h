#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tuner/layer_tuner.h"

namespace convtune {

// Says whether a variant's search of a layer has been done, and what to store once it has.
class SearchRecord {
 public:
  // `first_hash`, of the variant's first candidate, stands for its sources, compiler and library.
  SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options);

  bool is_covered_by(const std::vector<Search>& finished) const;

  // A search that a limit cut short satisfies only later ones under the same limit.
  std::string fingerprint(std::size_t configs_tried, std::size_t opening_size) const;

 private:
  std::size_t size_;
  bool wants_all_;
  std::string usual_, exhaustive_, limited_;
};

}  // namespace convtune
