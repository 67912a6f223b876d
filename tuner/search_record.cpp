#include "tuner/search_record.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/hash.h"

namespace convtune {

SearchRecord::SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options)
    : size_(list.configs.size()), wants_all_(options.exhaustive) {
  std::string covered = first_hash;
  for (const Config& config : list.configs) covered.append(";").append(to_text(config));
  usual_ = content_hash(covered);
  exhaustive_ = content_hash(covered + ";exhaustive");
  limited_ = content_hash(fmt::format("{};{} candidates;{} s;{}", usual_,
                                      options.selection.max_candidates.value_or(0),
                                      options.budget_seconds.value_or(0), wants_all_));
}

bool SearchRecord::is_covered_by(const std::vector<Search>& finished) const {
  return std::ranges::any_of(finished, [&](const Search& done) {
    return done.fingerprint == exhaustive_ || done.fingerprint == limited_ ||
           (done.fingerprint == usual_ && !wants_all_);
  });
}

std::string SearchRecord::fingerprint(std::size_t configs_tried, std::size_t opening_size) const {
  if (configs_tried >= size_) return exhaustive_;
  return wants_all_ || configs_tried < opening_size ? limited_ : usual_;
}

}  // namespace convtune
