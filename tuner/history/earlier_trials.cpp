#include "tuner/history/earlier_trials.h"

#include <algorithm>

#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "tuner/search/pruning.h"

namespace convtune {

void EarlierTrials::add(const Trial& trial) {
  if (is_retired(trial)) return;
  if (trial.is_fault())
    std::erase_if(trials_, [&](const Trial& other) { return other.hash == trial.hash && other.is_timed(); });
  trials_.push_back(trial);
}

bool EarlierTrials::is_time_reusable(const Trial& trial) const {
  if (trial.timer != terms_.timer || (trial.disturbed && !terms_.disturbed)) return false;
  if (trial.status != Status::pruned || !allows(terms_.restrictions, trial)) return true;
  // It may have been pruned for the sake of a candidate that has failed since, or that may not win now.
  return trial.time_us > prune_limits(trial, trials_, terms_.restrictions).time_us;
}

const Trial* EarlierTrials::reusable(const std::string& hash) const {
  const auto serves = [&](const Trial& trial) {
    return trial.hash == hash && (trial.is_fault() || (trial.is_timed() && is_time_reusable(trial)));
  };
  const auto found = std::find_if(trials_.rbegin(), trials_.rend(), serves);
  return found == trials_.rend() ? nullptr : &*found;
}

const Trial* EarlierTrials::pruned_leader(const std::string& variant) const {
  const Trial* leader = nullptr;
  for (const Trial& trial : trials_) {
    if (trial.variant != variant || trial.size_generic || !trial.is_timed() ||
        !may_win(terms_.restrictions, trial))
      continue;
    if (leader == nullptr || trial.time_us < leader->time_us) leader = &trial;
  }
  const auto passed = [&](const Trial& trial) {
    return trial.hash == leader->hash && trial.status == Status::ok;
  };
  return leader == nullptr || std::ranges::any_of(trials_, passed) ? nullptr : leader;
}

bool EarlierTrials::has_failed_build(const std::string& variant, const IsCurrent& is_current) const {
  return std::ranges::any_of(trials_, [&](const Trial& trial) {
    return trial.variant == variant && trial.status == Status::build_failed && is_current(trial);
  });
}

bool EarlierTrials::lacks_finalist(const std::string& variant, const IsCurrent& is_current) const {
  const auto passed = [&](const Trial& trial) {
    return trial.variant == variant && trial.status == Status::ok && is_current(trial);
  };
  return std::ranges::none_of(standing_finalists(trials_), passed) && std::ranges::any_of(trials_, passed);
}

}  // namespace convtune
