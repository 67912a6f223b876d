#include "tuner/history/search_record.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "db/results/ranking.h"

namespace convtune {
namespace {

// No search outlives a retirement: the trials that it rested on may be gone. The others are reused.
std::string verified(std::string_view text) {
  return fmt::format("verification {} {}", current_verification(), text);
}

}  // namespace

bool rules_out_any(const Restrictions& restrictions, const std::vector<Trial>& trials) {
  const Restrictions limits{restrictions.max_workspace_bytes, restrictions.deterministic};
  return std::ranges::any_of(trials,
                             [&](const Trial& trial) { return trial.time_us && !allows(limits, trial); });
}

std::string values_fingerprint(const ConfigList& list, const std::string& first_hash) {
  std::set<Config::value_type> values;
  for (const Config& config : list.configs) values.insert(config.begin(), config.end());
  std::string text = fmt::format("{}{},", verified("values "), first_hash);
  for (const auto& value : values) text.append(to_text({value})).append(",");
  return text;
}

std::vector<std::size_t> added_configs(const std::string& variant, const ConfigList& list,
                                       const std::vector<Search>& finished,
                                       const std::vector<Trial>& current) {
  const std::string values_prefix = verified("values ");
  std::set<std::string, std::less<>> known;
  for (const Search& search : finished) {
    if (search.variant != variant || !search.fingerprint.starts_with(values_prefix)) continue;
    const auto parts = split(std::string_view(search.fingerprint).substr(values_prefix.size()), ',');
    if (std::ranges::count(current, parts.front(), &Trial::hash) == 0) continue;
    for (std::size_t i = 1; i < parts.size(); ++i) known.emplace(parts[i]);
  }
  const auto is_new = [&](const Config::value_type& value) { return !known.contains(to_text({value})); };
  std::vector<std::size_t> added;
  for (std::size_t i = 0; i < list.configs.size() && !known.empty(); ++i) {
    if (std::ranges::any_of(list.configs[i], is_new)) added.push_back(i);
  }
  return added;
}

SearchRecord::SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options)
    : size_(list.configs.size()),
      is_default_(!options.exhaustive && !options.budget_seconds && !options.selection.max_candidates),
      wants_more_(options.exhaustive || options.budget_seconds),
      values_(options.selection.config.empty() ? values_fingerprint(list, first_hash) : ""),
      restrictions_(options.restrictions) {
  std::string covered = verified(first_hash);
  for (const Config& config : list.configs) covered.append(";").append(to_text(config));
  usual_ = content_hash(covered);
  exhaustive_ = content_hash(covered + ";exhaustive");
  limited_ = content_hash(fmt::format("{};{} candidates;{} s;{}", usual_,
                                      options.selection.max_candidates.value_or(0),
                                      options.budget_seconds.value_or(0), options.exhaustive));
}

std::string SearchRecord::suffix(const SearchConditions& conditions) const {
  const std::string within = fmt::format(" within {};{}", restrictions_.max_workspace_bytes.value_or(-1),
                                         restrictions_.deterministic);
  return (conditions.restricted ? within : "") + (conditions.disturbed ? " disturbed" : "");
}

bool SearchRecord::is_covered_by(const std::vector<Search>& finished,
                                 const SearchConditions& conditions) const {
  const auto has = [&](const std::string& extent) {
    const std::string alike = extent + suffix(conditions), clean = extent + suffix({conditions.restricted});
    return std::ranges::any_of(
        finished, [&](const Search& done) { return done.fingerprint == alike || done.fingerprint == clean; });
  };
  return has(exhaustive_) || has(limited_) || (!wants_more_ && has(usual_));
}

std::vector<std::string> SearchRecord::fingerprints(std::size_t configs_tried, bool reached_default,
                                                    const SearchConditions& conditions) const {
  const std::string under = suffix(conditions);
  const bool covered = configs_tried >= size_;
  std::vector<std::string> texts;
  if (!covered && !is_default_) {
    texts.push_back(limited_ + under);
    if (!reached_default) return texts;
  }
  texts.push_back((covered ? exhaustive_ : usual_) + under);
  if (under.empty() && !values_.empty()) texts.push_back(values_);
  return texts;
}

}  // namespace convtune
