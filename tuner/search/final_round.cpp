#include "tuner/search/final_round.h"

#include <algorithm>

#include "base/hash.h"

namespace convtune {

FinalRound hold_final_round(std::vector<Challenger> challengers, const std::vector<Trial>& defenders,
                            TuningDevice& device, const Database& database) {
  Pipeline pipeline = device.pipeline();
  for (std::size_t i = 0; i < challengers.size(); ++i) pipeline.add(i, std::move(challengers[i].candidate));
  std::vector<Pipeline::Ready> compiled;
  while (!pipeline.empty()) compiled.push_back(pipeline.take());
  std::ranges::sort(compiled, {}, &Pipeline::Ready::tag);

  FinalRound round;
  std::vector<const Trial*> entrants;
  std::vector<Entry> entries;
  for (Pipeline::Ready& ready : compiled) {
    const Trial& trial = *challengers[ready.tag].trial;
    if (ready.candidate.refusal.empty()) {
      entrants.push_back(&trial);
      entries.push_back(std::move(ready.entry));
    } else {  // It compiled before, so the machine is at fault, and a Plan stored of it stays good.
      round.failures.push_back(
          {trial_with(trial, {Status::build_failed, ready.candidate.refusal}, device.timer())});
    }
  }
  for (const Trial& trial : defenders) {
    if (std::ranges::count(entrants, trial.hash, &Trial::hash) > 0) continue;
    entrants.push_back(&trial);
    entries.push_back({label_of(trial), database.plan(trial.plan_hash).value_or("")});
  }
  if (entries.empty()) return round;

  const std::vector<Outcome> outcomes = device.worker().compare(entries);
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    Trial trial = trial_with(*entrants[i], outcomes[i], device.timer());
    if (trial.status != Status::ok) {
      if (outcomes[i].unusable) trial.plan_hash = entrants[i]->plan_hash;
      round.failures.push_back({std::move(trial), outcomes[i].unusable});
      continue;
    }
    // A flaw that shows only now and then is one all the same.
    if (trial.flaw.empty()) trial.flaw = entrants[i]->flaw;
    trial.plan_hash = content_hash(outcomes[i].plan);
    round.plans.push_back(outcomes[i].plan);
    round.finalists.push_back(std::move(trial));
  }
  return round;
}

}  // namespace convtune
