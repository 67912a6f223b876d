#include "tuner/rebench.h"

#include "device/nvtx.h"

namespace convtune {
namespace {

// A kernel whose source has changed keeps its stored code: the new text would be another kernel.
std::string with_line_info(const std::string& stored, const FileSet& files) {
  Plan plan = deserialize(stored);
  for (KernelModule& module : plan.modules) {
    const std::string& path = module.source.path;
    if (plan.target == "host" || !files.contains(path) || source_hash(path, files) != module.source_hash)
      continue;
    CompileJob job = make_job(module.source, files, plan.target);
    job.line_info = true;
    module.binary = compile(job);
  }
  return serialize(plan);
}

}  // namespace

Rebenched rebench(const Layer& layer, const std::vector<Contender>& contenders, TuningDevice& device,
                  bool line_info) {
  const NvtxRange range("layer " + layer.name);
  std::vector<Entry> entries;
  entries.reserve(contenders.size());
  for (const auto& [trial, plan] : contenders) {
    entries.push_back(
        {label_of(trial), line_info && !plan.empty() ? with_line_info(plan, device.files()) : plan});
  }

  device.worker().begin_layer(layer.name, layer.problem);
  const std::vector<Outcome> outcomes = device.worker().compare(entries);
  Rebenched result{.floor_us = device.worker().floor_us()};
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const Trial& trial = contenders[i].trial;
    result.trials.emplace_back(trial_with(trial, outcomes[i], device.timer())).plan_hash = trial.plan_hash;
  }
  return result;
}

}  // namespace convtune
