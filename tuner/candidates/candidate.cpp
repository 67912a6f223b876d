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

Gpu gpu_of(const DeviceInfo& device) { return {device.name, device.compute_capability, device.sm_count}; }

Trial blank_trial(const TuningKey& key, const Candidate& candidate) {
  return {.id = random_id(),
          .key = key,
          .variant = candidate.variant,
          .config = candidate.config,
          .size_generic = candidate.plan.size_generic,
          .hash = candidate.hash};
}

Trial trial_with(const Trial& of, const Outcome& outcome, const std::string& timer) {
  Trial trial = blank_trial(of.key, {of.variant, of.config, {.size_generic = of.size_generic}, of.hash});
  trial.status = outcome.status;
  trial.detail = outcome.detail;
  trial.timer = timer;
  trial.samples = outcome.timing.samples;
  if (trial.samples > 0) trial.time_us = outcome.timing.median_us;
  if (trial.samples > 1) trial.spread = outcome.timing.spread;
  if (outcome.bare_us > 0) trial.bare_us = outcome.bare_us;
  trial.disturbed = outcome.disturbed;
  trial.workspace_bytes = outcome.workspace_bytes;
  trial.deterministic = outcome.deterministic;
  trial.spreads_nan = outcome.spreads_nan;
  trial.flaw = outcome.flaw;
  trial.registers = outcome.usage.registers;
  trial.shared_bytes = outcome.usage.shared_bytes;
  trial.occupancy = outcome.usage.occupancy;
  return trial;
}

}  // namespace convtune
