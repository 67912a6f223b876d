#pragma once

#include <cstdint>
#include <optional>

#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "tuner/candidates/selection.h"
#include "tuner/search/config_search.h"

namespace convtune {

struct TuneOptions {
  Selection selection;
  Restrictions restrictions;
  std::optional<double> budget_seconds;  // for each layer; the search then goes on until it is spent
  bool exhaustive = false;
  bool retune = false;
  std::uint64_t seed = 0;
  bool thorough = false;

  // Whether only the time or the configs running out end the search.
  bool is_unbounded() const { return exhaustive || budget_seconds; }
  // Whether every variant is searched, the libraries too, however little is expected of it.
  bool is_thorough() const { return !selection.max_candidates && (thorough || is_unbounded()); }

  Effort effort_on(const DeviceInfo& device) const {
    Effort effort;
    if (selection.max_candidates) return {.max_candidates = selection.max_candidates};
    if (!is_thorough()) {
      // The predicted leaders may all need workspace.
      effort = {.opening = restrictions.max_workspace_bytes ? 1 : 0,
                .refinement = 32,
                .least_gain = 0.002,
                .lag = 6};
    }
    // CPU times say nothing of a GPU, so the host device only needs enough to show the pipeline at work.
    if (device.is_host()) effort = {.opening = 2, .opening_of_unknown = 2, .refinement = 4};
    effort.unbounded = is_unbounded();
    return effort;
  }

  // A candidate that may not win should draw no refinement, and make no other variant look hopeless.
  std::optional<double> time_for_search(const Trial& trial) const {
    return allows(restrictions, trial) && trial.is_timed() ? trial.time_us : std::nullopt;
  }
};

// Its picks index the spaces.
inline ConfigSearch search_over(const std::vector<SearchSpace>& spaces, const Effort& effort,
                                std::uint64_t seed) {
  std::vector<const ConfigList*> lists;
  std::vector<Prediction> predictions;
  for (const SearchSpace& space : spaces) {
    lists.push_back(&space.list);
    predictions.push_back(space.prediction);
  }
  return {lists, effort, seed, std::move(predictions)};
}

inline ConfigSearch::Standing standing_of(const Trial& trial) {
  return is_sound(trial) ? ConfigSearch::Standing::sound : ConfigSearch::Standing::flawed;
}

}  // namespace convtune
