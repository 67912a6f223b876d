#include "tuner/pruning.h"

#include <algorithm>

#include "db/ranking.h"

namespace convtune {
namespace {

// A candidate must be this far behind both the layer's best and its own variant's, since each variant's best
// is kept.
constexpr double behind_best = 1.5, behind_variant = 1.15;

}  // namespace

PruneLimits prune_limits(const Candidate& candidate, const std::vector<Trial>& trials,
                         const Restrictions& restrictions) {
  const PruneLimits none;
  if (candidate.plan.size_generic) return none;
  double best = none.time_us, variant_best = none.time_us, bare_best = none.bare_us;
  for (const Trial& trial : trials) {
    if (trial.status != Status::ok || !allows(restrictions, trial)) continue;
    best = std::min(best, *trial.time_us);
    if (trial.variant == candidate.variant) variant_best = std::min(variant_best, *trial.time_us);
    bare_best = std::min(bare_best, trial.bare_us.value_or(bare_best));
  }
  return {std::max(behind_best * best, behind_variant * variant_best), behind_variant * bare_best};
}

}  // namespace convtune
