#include "tuner/rebench.h"

#include "device/nvtx.h"

namespace convtune {

Rebenched rebench(const Layer& layer, const std::vector<Trial>& finalists, Rig& rig,
                  const Database& database) {
  const NvtxRange range("layer " + layer.name);
  std::vector<Entry> entries;
  entries.reserve(finalists.size());
  // The worker reports a missing Plan as a damaged one.
  for (const Trial& trial : finalists)
    entries.push_back({label_of(trial), database.plan(trial.plan_hash).value_or("")});

  rig.worker().begin_layer(layer.name, layer.problem);
  const std::vector<Outcome> outcomes = rig.worker().compare(entries);
  Rebenched result{.floor_us = rig.worker().floor_us()};
  for (std::size_t i = 0; i < finalists.size(); ++i) {
    result.trials.emplace_back(trial_with(finalists[i], outcomes[i], rig.timer())).plan_hash =
        finalists[i].plan_hash;
  }
  return result;
}

}  // namespace convtune
