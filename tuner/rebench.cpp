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

Rebenched rebench(const Layer& layer, const std::vector<Trial>& finalists,
                  const std::vector<Candidate>& others, const Database& database, TuningDevice& device,
                  bool line_info) {
  const NvtxRange range("layer " + layer.name);
  device.worker().begin_layer(layer.name, layer.problem);
  std::vector<BuiltCandidate> candidates;
  candidates.reserve(finalists.size() + others.size());
  for (const Trial& trial : finalists)
    candidates.push_back({trial, database.plan(trial.plan_hash).value_or("")});
  Pipeline pipeline = device.pipeline();
  for (std::size_t i = 0; i < others.size(); ++i) pipeline.add(i, others[i]);
  for (BuiltCandidate& built : pipeline.take_all()) candidates.push_back(std::move(built));
  for (BuiltCandidate& built : candidates) {
    if (line_info && !built.plan.empty()) built.plan = with_line_info(built.plan, device.files());
  }
  const std::vector<Measurement> fresh = device.worker().compare(candidates);
  Rebenched result{.floor_us = device.worker().floor_us()};
  for (std::size_t i = 0; i < fresh.size(); ++i)
    result.trials.emplace_back(fresh[i].trial).plan_hash = candidates[i].trial.plan_hash;
  return result;
}

}  // namespace convtune
