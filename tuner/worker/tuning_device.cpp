#include "tuner/worker/tuning_device.h"

#include <sched.h>

#include "tuner/verify/verifier.h"
#include "variants/registry.h"

namespace convtune {
namespace {

// A user's limit on a candidate's run should not fail its compilation on a loaded machine.
constexpr double least_compile_timeout_seconds = 60;

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

TuningDevice::TuningDevice(const TuningDeviceOptions& options)
    : files_(options.setup.extra_files),
      name_(options.setup.device),
      timeout_seconds_(options.timeout_seconds),
      worker_({options.program, worker_argument}, options.setup, options.timeout_seconds),
      info_(worker_.greeting().device),
      pool_(std::make_shared<CompilePool>(std::vector<std::string>{options.program, compiler_argument},
                                          options.jobs > 0 ? options.jobs : usable_cores(),
                                          std::max(options.timeout_seconds, least_compile_timeout_seconds))) {
  files_.insert(builtin_kernel_files().begin(), builtin_kernel_files().end());
}

TuningDevice::TuningDevice(TuningDevice& other, int slot)
    : files_(other.files_),
      name_(other.name_),
      timeout_seconds_(other.timeout_seconds_),
      worker_(other.worker_, slot),
      info_(other.info_),
      pool_(other.pool_),
      memory_(other.memory_) {}

std::vector<BuiltCandidate> TuningDevice::build(const std::vector<Candidate>& candidates) {
  Pipeline building = pipeline();
  for (std::size_t i = 0; i < candidates.size(); ++i) building.add(i, candidates[i]);
  std::vector<BuiltCandidate> built(candidates.size());
  while (!building.empty()) {
    Pipeline::Ready ready = building.take();
    built[ready.tag] = std::move(ready.built);
  }
  return built;
}

std::vector<SearchSpace> TuningDevice::completed(std::vector<SearchSpace> spaces, const Selection& selection,
                                                 const Problem& problem) {
  complete_spaces(spaces, selection,
                  [&](const Variant& variant) { return worker_.configs(variant.name(), problem); });
  return spaces;
}

TuningDevice::MemoryClaim TuningDevice::claim_memory(const Problem& problem) {
  // A large layer could crowd out another, which would then seem too large for the device.
  if (Verifier::estimated_bytes(problem, info_) > static_cast<double>(info_.memory_bytes) / 16)
    return std::unique_lock(*memory_);
  return std::shared_lock(*memory_);
}

}  // namespace convtune
