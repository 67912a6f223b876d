#include "tuner/worker/worker_server.h"

#include <algorithm>
#include <semaphore>

#include "base/error.h"
#include "base/hash.h"
#include "bench/floor.h"
#include "bench/stop_rule.h"
#include "device/nvtx.h"
#include "device/open_device.h"
#include "tuner/candidates/candidate.h"
#include "variants/registry.h"

namespace convtune {
namespace {

// Below this, a proper sample costs too little to be worth saving.
constexpr double least_hopeless_us = 2000;
// Now and then one sample is a microsecond or two too long, which must not prune a short kernel.
constexpr double largest_outlier_us = 3;
constexpr int packing_samples = 5;

void note_timing(const Timing& timing, Trial& trial) {
  trial.samples = timing.samples;
  trial.time_us = timing.samples > 0 ? std::optional(timing.median_us) : std::nullopt;
  trial.spread = timing.samples > 1 ? std::optional(timing.spread) : std::nullopt;
}

void note_findings(const Findings& findings, Trial& trial) {
  trial.spreads_nan = findings.spreads_nan;
  trial.flaw = findings.fault ? "" : findings.flaw;
  if (!findings.fault) return;
  trial.status = Status::wrong;
  trial.detail = *findings.fault;
  note_timing({}, trial);
}

// Takes a step that may refuse the candidate. Returns whether that is still `ok`.
bool goes_well(Measurement& result, const std::function<void()>& step) {
  try {
    step();
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    result.trial.status = Status::build_failed;
    result.trial.detail = error.what();
    result.unusable = dynamic_cast<const UnusablePlan*>(&error) != nullptr;
    result.out_of_memory = dynamic_cast<const OutOfMemory*>(&error) != nullptr;
  }
  return result.trial.status == Status::ok;
}

}  // namespace

struct WorkerServer::Layer {
  Layer(std::string name, const Problem& layer, Device& device)
      : range_name(std::move(name)), problem(layer), verifier(device, layer) {}

  std::string range_name;
  Problem problem;
  Verifier verifier;
  std::counting_semaphore<> loaders{8};
  std::map<std::string, Loaded> loaded;  // by the hash of the Plan
};

// A verified candidate with its buffers, and what to time of it: the whole, then the bare convolution if that
// differs.
struct WorkerServer::Runner {
  std::shared_ptr<const Executable> executable;
  Verifier::Prepared buffers;
  std::vector<Work> works;

  void enter(const Measurement& result, std::vector<Entrant>& entrants) const {
    using enum Entrant::Class;
    const bool is_cudnn = std::ranges::any_of(executable->plan().steps, [](const Step& step) {
      const auto* call = std::get_if<LibraryStep>(&step);
      return call != nullptr && call->library == "cudnn";
    });
    entrants.push_back({works.front(), !result.trial.flaw.empty() ? flawed : is_cudnn ? cudnn : ours});
    if (works.size() > 1) entrants.push_back({works.back(), bare});
  }

  void report(std::span<const Timing> timings, Measurement& result) const {
    note_timing(timings.front(), result.trial);
    if (executable->plan().bare_steps > 0) result.trial.bare_us = timings.back().median_us;
  }
};

WorkerServer::WorkerServer(const WorkerSetup& setup)
    : files_(setup.extra_files), device_(open_device(setup.device)), sustain_(setup.sustain) {
  files_.insert(builtin_kernel_files().begin(), builtin_kernel_files().end());
  device_->bind_thread();
  if (setup.timing) timer_ = make_timer(*device_, setup.cache);
  if (setup.timing && !device_->info().is_host()) monitor_.emplace(setup.idle_processes);
}

WorkerServer::~WorkerServer() = default;

WorkerGreeting WorkerServer::greeting() const {
  WorkerGreeting greeting{device_->info(), timer_ ? timer_->name() : ""};
  if (timer_ && !timer_->caveat().empty()) greeting.warnings.push_back(timer_->caveat());
  if (monitor_ && !monitor_->problem().empty()) {
    greeting.warnings.push_back("throttling or other processes may go unnoticed: " + monitor_->problem());
  }
  if (const std::string cause = monitor_ ? monitor_->disturbance() : ""; !cause.empty()) {
    greeting.disturbed = true;
    greeting.warnings.push_back("times will be marked as disturbed while " + cause);
  }
  return greeting;
}

void WorkerServer::begin_layer(const std::string& name, const Problem& problem) {
  end_layer();
  const std::string range_name = "layer " + name;
  const NvtxRange range(range_name);
  layers_.emplace(slot_, std::make_unique<Layer>(range_name, problem, *device_));
}

void WorkerServer::end_layer() { layers_.erase(slot_); }

ConfigList WorkerServer::configs(const std::string& variant, const Problem& problem) {
  const NvtxRange range("list " + variant);
  return find_variant(variant).configs({problem, device_->info()}, device_.get());
}

WorkerServer::Loaded& WorkerServer::load(const BuiltCandidate& built, std::launch policy) {
  Loaded& loaded = layer().loaded[content_hash(built.plan)];
  if (loaded.executable.valid()) return loaded;
  loaded.executable = std::async(policy, [this, built, &owner = layer()] {
    owner.loaders.acquire();
    const std::shared_ptr<void> turn(nullptr, [&](void*) { owner.loaders.release(); });
    const NvtxRange range("load " + label_of(built.trial));
    device_->bind_thread();
    return std::make_shared<const Executable>(deserialize(built.plan), owner.problem, *device_, &files_);
  });
  return loaded;
}

void WorkerServer::preload(const BuiltCandidate& built) { load(built, std::launch::async); }

std::vector<std::string> WorkerServer::still_loading() const {
  std::vector<std::string> hashes;
  for (const auto& [hash, loaded] : layer().loaded) {
    if (loaded.executable.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)
      hashes.push_back(hash);
  }
  return hashes;
}

// Some of cuDNN's engines take seconds a run. One that shows itself hopeless in the first pass is spared the
// rest.
bool WorkerServer::passes_on_ordinary_data(const BuiltCandidate& built, Measurement& result,
                                           std::optional<double> hopeless_us) {
  const Verifier::Screen screen = [&](const Work& work) {
    const double least_us = timer_->lower_bound_us(work);
    if (least_us <= *hopeless_us) return true;
    result.trial.status = Status::pruned;
    note_timing({.median_us = least_us, .samples = 1}, result.trial);
    return false;
  };
  return goes_well(result, [&] {
    if (!built.refusal.empty()) throw BuildError(built.refusal);
    Loaded& loaded = load(built, std::launch::deferred);
    const Executable& executable = *loaded.executable.get();
    result.trial.workspace_bytes = executable.workspace_bytes();
    result.trial.deterministic = executable.plan().deterministic;
    result.trial.overlaps = std::ranges::all_of(executable.plan().steps, [](const Step& step) {
      const auto* launch = std::get_if<KernelStep>(&step);
      return launch != nullptr && launch->overlaps;
    });
    const KernelUsage usage = executable.usage();
    result.trial.registers = usage.registers;
    result.trial.shared_bytes = usage.shared_bytes;
    result.trial.occupancy = usage.occupancy;
    if (!loaded.verified) {
      const NvtxRange range("verify " + label_of(built.trial));
      loaded.findings = {};
      layer().verifier.check_ordinary_data(executable, loaded.findings, hopeless_us ? screen : nullptr);
    }
    note_findings(loaded.findings, result.trial);
  });
}

// This takes several times as long, so a search leaves it until a candidate has escaped pruning.
bool WorkerServer::passes_the_rest(const BuiltCandidate& built, Measurement& result) {
  return goes_well(result, [&] {
    Loaded& loaded = load(built, std::launch::deferred);
    if (!loaded.verified) {
      const NvtxRange range("verify " + label_of(built.trial));
      const Executable& executable = *loaded.executable.get();
      layer().verifier.check_extreme_data(executable, loaded.findings);
      layer().verifier.check_other_sizes(executable, loaded.findings);
      loaded.verified = true;
    }
    note_findings(loaded.findings, result.trial);
  });
}

std::unique_ptr<WorkerServer::Runner> WorkerServer::make_runner(const BuiltCandidate& built,
                                                                Measurement& result) {
  auto runner = std::make_unique<Runner>();
  runner->executable = load(built, std::launch::deferred).executable.get();
  const Executable& executable = *runner->executable;
  if (!goes_well(result, [&] { runner->buffers = layer().verifier.prepare(executable); })) return nullptr;

  const auto traced = [&executable, &bindings = runner->buffers.bindings](const std::string& name, auto run) {
    return [&executable, &bindings, name, run](Stream stream) {
      const NvtxRange range(name);
      (executable.*run)(bindings, stream);
    };
  };
  runner->works.emplace_back(traced("run " + label_of(built.trial), &Executable::run));
  const int bare_steps = executable.plan().bare_steps;
  if (bare_steps > 0 && bare_steps < std::ssize(executable.plan().steps)) {
    runner->works.emplace_back(traced("run bare " + label_of(built.trial), &Executable::run_bare));
  }
  return runner;
}

void WorkerServer::time_unless_behind(const BuiltCandidate& built, const PruneLimits& limits,
                                      Measurement& result) {
  auto runner = make_runner(built, result);
  if (!runner) return;
  std::optional<NvtxRange> range("time " + label_of(built.trial));
  auto first = timer_->sample(runner->works, 1);
  const bool has_bare = runner->executable->plan().bare_steps > 0;
  const auto is_behind = [&](double by_us) {
    return std::ranges::min(first.front()) > limits.time_us + by_us &&
           (!has_bare || std::ranges::min(first.back()) > limits.bare_us + by_us);
  };
  if (is_behind(0) && !is_behind(largest_outlier_us)) first = timer_->sample(runner->works, 3);
  if (is_behind(0)) {
    result.trial.status = Status::pruned;
    runner->report(std::array{summarize(first.front()), summarize(first.back())}, result);
    return;
  }

  range.reset();
  runner.reset();  // verification changes the tensors under it, and may need its memory
  if (passes_the_rest(built, result)) runner = make_runner(built, result);
  range.emplace("time " + label_of(built.trial));
  if (runner) runner->report(time_until_stop(*timer_, runner->works, search_rule, std::move(first)), result);
}

Measurement WorkerServer::verify(const BuiltCandidate& built) {
  const NvtxRange layer_range(layer().range_name);
  Measurement result;
  if (passes_on_ordinary_data(built, result) && passes_the_rest(built, result))
    result.trial.detail = load(built, std::launch::deferred).findings.evidence;
  device_->synchronize(device_->stream());
  layer().loaded.erase(content_hash(built.plan));
  return result;
}

Measurement WorkerServer::measure(const BuiltCandidate& built, const PruneLimits& limits) {
  const NvtxRange layer_range(layer().range_name);
  Measurement result;
  if (passes_on_ordinary_data(built, result, std::max(least_hopeless_us, 3 * limits.time_us)))
    time_unless_behind(built, limits, result);
  // Not throttling: a search of a heavy layer touches the power cap now and then by itself.
  if (monitor_ && result.trial.samples > 0) {
    result.trial.detail = monitor_->recent_sharing();
    result.trial.disturbed = !result.trial.detail.empty();
  }
  if (result.trial.status != Status::ok) layer().loaded.erase(content_hash(built.plan));
  return result;
}

std::vector<Measurement> WorkerServer::compare(const std::vector<BuiltCandidate>& candidates) {
  const NvtxRange layer_range(layer().range_name);
  for (const BuiltCandidate& built : candidates) preload(built);
  std::vector<Measurement> results(candidates.size());
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (passes_on_ordinary_data(candidates[i], results[i])) passes_the_rest(candidates[i], results[i]);
  }
  std::vector<std::unique_ptr<Runner>> runners(candidates.size());
  std::vector<Work> works;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (results[i].trial.status == Status::ok) runners[i] = make_runner(candidates[i], results[i]);
    if (runners[i]) works.insert(works.end(), runners[i]->works.begin(), runners[i]->works.end());
  }

  {
    const NvtxRange range(first_runs_range);
    for (const Work& work : works) work(device_->stream());
  }
  const NvtxRange range("time finalists");
  std::vector<Entrant> entrants;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (runners[i]) runners[i]->enter(results[i], entrants);
  }
  const auto [timings, disturbed_by] = monitor_ ? time_finalists(*timer_, *monitor_, entrants, sustain_)
                                                : time_finalists(*timer_, GpuState(), entrants);

  std::span<const Timing> rest = timings;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!runners[i]) continue;
    runners[i]->report(rest.first(runners[i]->works.size()), results[i]);
    rest = rest.subspan(runners[i]->works.size());
    results[i].trial.packing_us = packing_us(*runners[i]);
    results[i].plan = serialize(runners[i]->executable->plan());
    results[i].trial.disturbed = !disturbed_by.empty();
    results[i].trial.detail = disturbed_by;
  }
  return results;
}

// From the order that a framework keeps weights in, for the layer's layout.
std::optional<double> WorkerServer::packing_us(const Runner& runner) {
  if (layer().problem.count(Like::weights) == 0) return std::nullopt;
  if (runner.executable->plan().pack_steps.empty()) return 0;
  const WeightLayout layout =
      layer().problem.input().layout == Layout::nchw ? WeightLayout::kcrs : WeightLayout::krsc;
  const Work pack = [&](Stream stream) {
    layer().verifier.pack(*runner.executable, runner.buffers, layout, stream);
  };
  return summarize(timer_->sample({&pack, 1}, packing_samples).front()).median_us;
}

std::optional<double> WorkerServer::floor_us() {
  const NvtxRange layer_range(layer().range_name);
  if (device_->info().is_host()) return std::nullopt;
  const NvtxRange range("time floor");
  layer().verifier.make_room();
  return measure_floor_us(layer().problem, *device_, *timer_);
}

}  // namespace convtune
