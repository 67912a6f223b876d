#pragma once

#include <cstdint>
#include <optional>

#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "tuner/candidates/selection.h"
#include "tuner/prediction/cost_model.h"
#include "tuner/search/config_search.h"

namespace convtune {

struct TuneOptions {
  Selection selection;
  Restrictions restrictions;
  std::optional<double> budget_seconds;  // for each layer; the search then goes on until it is spent
  bool exhaustive = false;
  bool retune = false;
  std::uint64_t seed = 0;
  // Whether the libraries are searched even where they are not predicted to win. Under a limit they never
  // are.
  bool baseline = true;

  // `cache` is that of a TuningKey.
  Effort effort_on(const DeviceInfo& device, std::string_view cache) const {
    // CPU times say nothing of a GPU, so the host device only needs enough to show the pipeline at work.
    Effort effort = device.is_host() ? Effort{.opening = 2, .refinement = 4} : Effort{};
    effort.max_candidates = selection.max_candidates;
    effort.unbounded = exhaustive || budget_seconds || effort.max_candidates;
    // The model was fitted to cold caches, and its leaders may need workspace.
    effort.trusts_model =
        CostModel::shipped().knows(device) && cache == "cold" && !restrictions.max_workspace_bytes;
    return effort;
  }

  // A candidate that may not win should draw no refinement, and make no other variant look hopeless.
  std::optional<double> time_for_search(const Trial& trial) const {
    return allows(restrictions, trial) && trial.is_timed() ? trial.time_us : std::nullopt;
  }
};

inline ConfigSearch::Standing standing_of(const Trial& trial) {
  return is_sound(trial) ? ConfigSearch::Standing::sound : ConfigSearch::Standing::flawed;
}

}  // namespace convtune
