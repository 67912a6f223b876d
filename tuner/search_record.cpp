#include "tuner/search_record.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "db/ranking.h"

namespace convtune {
namespace {

constexpr std::string_view values_prefix = "values ";

}  // namespace

bool rules_out_any(const Restrictions& restrictions, const std::vector<Trial>& trials) {
  const Restrictions limits{restrictions.max_workspace_bytes, restrictions.deterministic,
                            restrictions.strict_nan};
  return std::ranges::any_of(trials,
                             [&](const Trial& trial) { return trial.time_us && !allows(limits, trial); });
}

bool lost_its_finalists(const std::string& variant, const std::vector<Trial>& trials,
                        const std::function<bool(const Trial&)>& is_current) {
  const auto was_lost = [&](const Trial& failed) {
    const auto passed = [&](const Trial& other) {
      return other.status == Status::ok && other.hash == failed.hash;
    };
    return failed.variant == variant && failed.status == Status::build_failed &&
           std::ranges::any_of(trials, passed) && is_current(failed);
  };
  const auto serves = [&](const Trial& finalist) {
    return finalist.variant == variant && is_current(finalist);
  };
  return std::ranges::any_of(trials, was_lost) && std::ranges::none_of(standing_finalists(trials), serves);
}

std::string values_fingerprint(const ConfigList& list) {
  std::set<Config::value_type> values;
  for (const Config& config : list.configs) values.insert(config.begin(), config.end());
  std::string text(values_prefix);
  for (const auto& value : values) text.append(to_text({value})).append(",");
  return text;
}

std::vector<std::size_t> added_configs(const std::string& variant, const ConfigList& list,
                                       const std::vector<Search>& finished) {
  std::set<std::string, std::less<>> known;
  for (const Search& search : finished) {
    if (search.variant != variant || !search.fingerprint.starts_with(values_prefix)) continue;
    for (const auto& value : split(std::string_view(search.fingerprint).substr(values_prefix.size()), ','))
      known.emplace(value);
  }
  const auto is_new = [&](const Config::value_type& value) { return !known.contains(to_text({value})); };
  std::vector<std::size_t> added;
  for (std::size_t i = 0; i < list.configs.size() && !known.empty(); ++i) {
    if (std::ranges::any_of(list.configs[i], is_new)) added.push_back(i);
  }
  return added;
}

SearchRecord::SearchRecord(const ConfigList& list, const std::string& first_hash, const TuneOptions& options)
    : size_(list.configs.size()), wants_all_(options.exhaustive), restrictions_(options.restrictions) {
  std::string covered = first_hash;
  for (const Config& config : list.configs) covered.append(";").append(to_text(config));
  usual_ = content_hash(covered);
  exhaustive_ = content_hash(covered + ";exhaustive");
  limited_ = content_hash(fmt::format("{};{} candidates;{} s;{}", usual_,
                                      options.selection.max_candidates.value_or(0),
                                      options.budget_seconds.value_or(0), wants_all_));
}

std::string SearchRecord::suffix(const SearchConditions& conditions) const {
  const std::string within = fmt::format(" within {};{};{}", restrictions_.max_workspace_bytes.value_or(-1),
                                         restrictions_.deterministic, restrictions_.strict_nan);
  return (conditions.restricted ? within : "") + (conditions.disturbed ? " disturbed" : "");
}

bool SearchRecord::is_covered_by(const std::vector<Search>& finished,
                                 const SearchConditions& conditions) const {
  const auto has = [&](const std::string& extent) {
    const std::string alike = extent + suffix(conditions), clean = extent + suffix({conditions.restricted});
    return std::ranges::any_of(
        finished, [&](const Search& done) { return done.fingerprint == alike || done.fingerprint == clean; });
  };
  return has(exhaustive_) || has(limited_) || (!wants_all_ && has(usual_));
}

std::string SearchRecord::fingerprint(std::size_t configs_tried, std::size_t opening_size,
                                      const SearchConditions& conditions) const {
  if (configs_tried >= size_) return exhaustive_ + suffix(conditions);
  return (wants_all_ || configs_tried < opening_size ? limited_ : usual_) + suffix(conditions);
}

}  // namespace convtune
