#include "tuner/history/finished_searches.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/hash.h"
#include "base/text.h"
#include "db/results/ranking.h"

namespace convtune {

Search planned_search(const std::string& variant, const ConfigList& list, const std::string& first_hash,
                      const TuneOptions& options) {
  std::string configs;
  std::set<Config::value_type> values;
  for (const Config& config : list.configs) {
    configs.append(to_text(config)).append(";");
    if (options.selection.config.empty()) values.insert(config.begin(), config.end());
  }
  Search search{.variant = variant,
                .first_hash = first_hash,
                .configs_hash = content_hash(configs),
                .max_candidates = options.selection.max_candidates.value_or(0),
                .budget_seconds = options.budget_seconds.value_or(0),
                .exhaustive = options.exhaustive,
                .reach = options.is_unbounded() ? Reach::whole
                         : options.thorough     ? Reach::thorough
                                                : Reach::usual};
  for (const auto& value : values)
    search.parameter_values.append(search.parameter_values.empty() ? "" : ",").append(to_text({value}));
  return search;
}

void note_restrictions(const Restrictions& restrictions, const std::vector<Trial>& trials, Search& search) {
  const Restrictions limits{restrictions.max_workspace_bytes, restrictions.deterministic};
  if (std::ranges::none_of(trials,
                           [&](const Trial& trial) { return trial.time_us && !allows(limits, trial); }))
    return;
  search.max_workspace_bytes = limits.max_workspace_bytes.value_or(INT64_MAX);
  search.deterministic = limits.deterministic;
}

bool makes_needless(const Search& finished, const Search& planned) {
  // No search outlives a retirement: the trials that it rested on may be gone.
  const auto subject = [](const Search& s) {
    return std::tie(s.variant, s.first_hash, s.configs_hash, s.max_workspace_bytes, s.deterministic,
                    s.verification);
  };
  const auto limits = [](const Search& s) {
    return std::tie(s.max_candidates, s.budget_seconds, s.exhaustive);
  };
  const bool has_same_limit = limits(finished) == limits(planned) && limits(planned) != limits(Search());
  return subject(finished) == subject(planned) && (planned.disturbed || !finished.disturbed) &&
         (finished.reach >= planned.reach || has_same_limit);
}

bool holds_under(const Search& finished, const std::vector<Trial>& ranking) {
  const auto place_of = [&](const std::string& variant) {
    return std::ranges::find(ranking, variant, &Trial::variant);
  };
  return finished.outrun_by.empty() || place_of(finished.outrun_by) < place_of(finished.variant);
}

std::vector<std::size_t> added_configs(const Search& planned, const ConfigList& list,
                                       const std::vector<Search>& finished,
                                       const std::vector<Trial>& current) {
  std::set<std::string, std::less<>> known;
  for (const Search& search : finished) {
    const Search plain{.variant = planned.variant,
                       .first_hash = search.first_hash,
                       .configs_hash = search.configs_hash,
                       .reach = planned.reach};
    if (!makes_needless(search, plain) || search.parameter_values.empty() ||
        std::ranges::count(current, search.first_hash, &Trial::hash) == 0)
      continue;
    for (const std::string_view value : split(search.parameter_values, ',')) known.emplace(value);
  }
  const auto is_new = [&](const Config::value_type& value) { return !known.contains(to_text({value})); };
  std::vector<std::size_t> added;
  for (std::size_t i = 0; i < list.configs.size() && !known.empty(); ++i) {
    if (std::ranges::any_of(list.configs[i], is_new)) added.push_back(i);
  }
  return added;
}

}  // namespace convtune
