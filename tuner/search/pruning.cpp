#include "tuner/search/pruning.h"

#include <algorithm>

#include "db/results/ranking.h"

namespace convtune {
namespace {

// A candidate must be this far behind both the layer's best and its own variant's, since each variant's best
// is kept.
constexpr double behind_best = 1.5, behind_variant = 1.15;

}  // namespace

PruneLimits prune_limits(const Trial& candidate, const std::vector<Trial>& trials,
                         const Restrictions& restrictions) {
  const PruneLimits none;
  double best = none.time_us, variant_best = none.time_us, bare_best = none.bare_us;
  for (const Trial& trial : trials) {
    if (trial.status != Status::ok || !may_win(restrictions, trial)) continue;
    // Size-generic candidates compete only with those that can take their place.
    if (!serves_sizes_of(trial, candidate)) continue;
    best = std::min(best, *trial.time_us);
    if (trial.variant == candidate.variant) variant_best = std::min(variant_best, *trial.time_us);
    bare_best = std::min(bare_best, trial.bare_us.value_or(bare_best));
  }
  if (candidate.size_generic) return {std::min(none.time_us, behind_variant * best)};
  return {std::max(behind_best * best, behind_variant * variant_best), behind_variant * bare_best};
}

}  // namespace convtune
