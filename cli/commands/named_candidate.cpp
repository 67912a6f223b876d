#include "cli/commands/named_candidate.h"

#include <fmt/core.h>

#include "ops/spec.h"
#include "runtime/handle_state.h"
#include "tuner/candidates/candidate.h"
#include "tuner/verify/verifier.h"

namespace convtune::cli {
namespace {

// A flaw seldom depends on the config, and a kernel may have thousands.
constexpr int most_flawed = 24;

bool within_limits(const Executable& executable, const Options& options) {
  return executable.workspace_bytes() <= options.max_workspace.value_or(INT64_MAX) &&
         (executable.plan().deterministic || !options.deterministic);
}

std::string flaw_of(const Executable& executable, Device& device) {
  const Candidate candidate{.plan = executable.plan()};
  if (!candidate.calls_library() && !candidate.plan.spreads_nan) return {};
  const Findings findings = Verifier(device, executable.problem()).check(executable);
  return findings.fault.value_or(findings.flaw);
}

}  // namespace

Handle first_named_candidate(const Options& options, const Selection& selection, const Problem& problem,
                             const std::shared_ptr<Device>& device) {
  const Target target{problem, device->info(), options.size_generic ? Sizing::generic : Sizing::fixed};
  std::vector<SearchSpace> spaces = search_spaces(selection, target);
  complete_spaces(spaces, selection,
                  [&](const Variant& variant) { return variant.configs(target, device.get()); });
  require_candidates(spaces, problem);

  std::vector<Handle> flawed;
  for (const auto& [variant, config] : in_turns(spaces, std::nullopt)) {
    Plan plan = plan_of(*variant, target, config);
    try {
      compile_modules(plan, selection.catalog.files());
    } catch (const BuildError& error) {
      throw BuildError(selection.catalog.with_paths(error.what()));
    }
    const Executable executable(std::move(plan), problem, *device, &selection.catalog.files());
    if (!within_limits(executable, options)) continue;
    const std::string flaw = flaw_of(executable, *device);
    const std::string reason =
        "the first matching candidate" + (flaw.empty() ? "" : ", though it is flawed: " + flaw);
    Handle handle = untuned_handle(device, executable,
                                   {.variant = variant->name(), .config = to_text(config), .reason = reason});
    if (flaw.empty()) return handle;
    flawed.push_back(std::move(handle));
    if (flawed.size() == most_flawed) break;
  }
  if (!flawed.empty() && !options.strict_nan) return flawed.front();
  throw InputError(
      fmt::format("no matching candidate for '{}' meets --max-workspace, --deterministic and --strict-nan. "
                  "Loosen them, or widen --variant or --config.",
                  to_spec(problem)));
}

}  // namespace convtune::cli
