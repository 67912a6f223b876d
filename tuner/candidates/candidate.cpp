#include "tuner/candidates/candidate.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "plan/library_call.h"

namespace convtune {
namespace {

std::string format_label(const std::string& variant, const Config& config, bool size_generic) {
  return fmt::format("{} {}{}", variant, to_text(config), size_generic ? " (size-generic)" : "");
}

}  // namespace

std::string Candidate::label() const { return format_label(variant, config, plan.size_generic); }

std::string label_of(const Trial& trial) {
  return format_label(trial.variant, trial.config, trial.size_generic);
}

bool Candidate::calls_library() const {
  return std::ranges::any_of(plan.steps,
                             [](const Step& step) { return std::holds_alternative<LibraryStep>(step); });
}

Plan plan_of(const Variant& variant, const Target& target, const Config& config) {
  return variant.plan({target.problem, target.device, target.sizing, row_multiples_in(config)},
                      with_row_multiples(config, {}));
}

Candidate make_candidate(const Variant& variant, const Target& target, const Config& config,
                         const FileSet& files) {
  Candidate candidate{variant.name(), config, {.size_generic = target.sizing == Sizing::generic}};
  std::string origin = candidate.label();
  try {
    candidate.plan = plan_of(variant, target, config);
    for (KernelModule& module : candidate.plan.modules) {
      module.source_hash = source_hash(module.source.path, files);
      origin += job_hash(make_job(module.source, files, candidate.plan.target));
    }
    for (const Step& step : candidate.plan.steps) {
      if (const auto* call = std::get_if<LibraryStep>(&step)) origin += library_version(call->library);
    }
    origin += serialize(candidate.plan);
  } catch (const BuildError& error) {
    candidate.refusal = error.what();
    origin += candidate.refusal;
  }
  candidate.hash = content_hash(origin);
  return candidate;
}

Candidate remake_candidate(const Variant& variant, Target target, const Trial& trial, const FileSet& files) {
  target.sizing = trial.size_generic ? Sizing::generic : Sizing::fixed;
  return make_candidate(variant, target, trial.config, files);
}

Gpu gpu_of(const DeviceInfo& device) { return {device.name, device.compute_capability, device.sm_count}; }

}  // namespace convtune
