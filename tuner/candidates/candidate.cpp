#include "tuner/candidates/candidate.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "plan/execution/executable.h"

namespace convtune {

std::string label_of(const Trial& trial) {
  return fmt::format("{} {}{}", trial.variant, to_text(trial.config),
                     trial.size_generic ? " (size-generic)" : "");
}

std::string Candidate::label() const { return label_of(blank_trial()); }

Trial Candidate::blank_trial() const {
  return {.variant = variant, .config = config, .size_generic = plan.size_generic, .hash = hash};
}

bool calls_library(const Plan& plan) {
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
      origin += job_hash(make_job(module.source, files, candidate.plan.architecture));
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

Gpu gpu_of(const DeviceInfo& device) { return {device.name, device.compute_capability, device.sm_count}; }

}  // namespace convtune
