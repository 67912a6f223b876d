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

Rebenched rebench(const Layer& layer, std::vector<BuiltCandidate> candidates, TuningDevice& device,
                  bool line_info) {
  const NvtxRange range("layer " + layer.name);
  for (BuiltCandidate& built : candidates) {
    if (line_info && !built.plan.empty()) built.plan = with_line_info(built.plan, device.files());
  }
  device.worker().begin_layer(layer.name, layer.problem);
  const std::vector<Measurement> fresh = device.worker().compare(candidates);
  Rebenched result{.floor_us = device.worker().floor_us()};
  for (std::size_t i = 0; i < fresh.size(); ++i)
    result.trials.emplace_back(fresh[i].trial).plan_hash = candidates[i].trial.plan_hash;
  return result;
}

}  // namespace convtune
