#include "tuner/search/final_round.h"

#include <algorithm>

#include "base/hash.h"

namespace convtune {

FinalRound hold_final_round(std::vector<BuiltCandidate> candidates, const std::vector<Trial>& stored,
                            TuningDevice& device, const Database& database) {
  for (const Trial& trial : stored) {
    // If it no longer compiles, the machine is at fault, and its stored Plan stays good.
    const auto is_rebuilt = [&](const BuiltCandidate& built) {
      return built.trial.hash == trial.hash && built.refusal.empty();
    };
    if (std::ranges::none_of(candidates, is_rebuilt))
      candidates.push_back({trial, database.plan(trial.plan_hash).value_or("")});
  }
  if (candidates.empty()) return {};

  FinalRound round;
  std::vector<Measurement> results = device.worker().compare(candidates);
  for (std::size_t i = 0; i < results.size(); ++i) {
    Trial& trial = results[i].trial;
    if (trial.status != Status::ok) {
      if (results[i].unusable) trial.plan_hash = candidates[i].trial.plan_hash;
      round.failures.push_back(std::move(results[i]));
      continue;
    }
    // A flaw that shows only now and then is one all the same.
    if (trial.flaw.empty()) trial.flaw = candidates[i].trial.flaw;
    trial.plan_hash = content_hash(results[i].plan);
    round.plans.push_back(std::move(results[i].plan));
    round.finalists.push_back(std::move(trial));
  }
  return round;
}

}  // namespace convtune
