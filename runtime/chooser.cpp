#include "runtime/chooser.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <bit>
#include "base/terminal_text.h"
#include "base/text.h"
#include "db/results/retirement.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "device/kernel_file.h"
#include "device/open_device.h"
#include "plan/cudnn/convolution.h"

namespace convtune {
namespace {

DispatcherOptions checked(DispatcherOptions options) {
  if (options.cache != "cold" && options.cache != "hot") {
    throw InputError(fmt::format("'{}' is not a cache mode. Use cold or hot.", options.cache));
  }
  if (options.device == "host" && options.host_kernel_files == nullptr) {
    throw InputError(
        "the host device compiles its kernels from source. "
        "Set DispatcherOptions::host_kernel_files to &convtune::builtin_kernel_files().");
  }
  return options;
}

FileSet host_files_of(const DispatcherOptions& options) {
  if (options.device != "host") return {};
  FileSet files = *options.host_kernel_files;
  for (const auto& path : options.host_user_kernels) files.merge(read_kernel_file(path).files);
  return files;
}

std::optional<int64_t> workspace_limit(const DispatcherOptions& options) {
  if (!options.max_workspace_bytes) return std::nullopt;
  return std::min<std::size_t>(*options.max_workspace_bytes, INT64_MAX);
}

std::string candidate_name(const Trial& trial) {
  return trial.config.empty() ? trial.variant : trial.variant + " " + to_text(trial.config);
}

// The engine's number means nothing to another version of cuDNN. Loading such a Plan fails at once.
bool waits_for_compiler(const Plan& plan, const Device& device) {
  return !device.info().is_host() && std::ranges::any_of(plan.steps, [&](const Step& step) {
    const auto* call = std::get_if<LibraryStep>(&step);
    return call != nullptr && call->library == "cudnn" && call->version == cudnn::version() &&
           cudnn::compiles_on_loading(call->record, device);
  });
}

}  // namespace

Chooser::Chooser(const std::filesystem::path& database, DispatcherOptions options)
    : path_(database),
      options_(checked(std::move(options))),
      host_files_(host_files_of(options_)),
      database_(Database::open_for_reading(database)),
      device_(options_.device == "cuda" ? open_current_cuda_device() : open_device(options_.device)),
      gpu_{device_->info().name, device_->info().compute_capability, device_->info().sm_count},
      last_resort_(*device_, options_) {}

Handle Chooser::choose(std::string_view spec, const ResolveOptions& options) {
  if (!std::has_single_bit(options.alignment)) {
    throw InputError(fmt::format("an alignment of {} bytes is not a power of two. Give one, such as 16.",
                                 options.alignment));
  }
  const ContextScope scope(device_->context());
  Request request{parse_spec(spec), options.alignment};
  const std::string name(options.name.empty() ? request.spec : options.name);
  std::optional<Handle::State> handle = best_for(request);
  if (!handle)
    throw InputError(
        fmt::format("no kernel for '{}': {}. {}", name, misses_.at(request.spec), remedy(request)));

  handle->device = device_;
  handle->layer.allow(options_.overlap ? Overlap::all : Overlap::none);
  handle->choice.skipped = request.skipped;
  handle->spec = request.spec;
  handle->name = name;
  handle->alignment = options.alignment;
  handle->overlap = options_.overlap;
  if (options_.nvtx)
    handle->nvtx_name = trim(fmt::format("{}: {} {}", name, handle->choice.variant, handle->choice.config));
  return Handle(std::make_shared<Handle::State>(std::move(*handle)));
}

std::optional<Handle::State> Chooser::best_for(Request& request) {
  std::optional<Handle::State> handle = first_usable({request.spec, gpu_, options_.cache}, request);
  if (handle && !request.met_unusable && !request.met_retired) {
    handle->choice.reason = fmt::format("the winner for this layer on {}", gpu_.name);
    return handle;
  }

  const std::string miss = why_missed(request);
  misses_[request.spec] = miss;
  if (options_.strict) return std::nullopt;
  if (handle) {
    handle->choice.match = Choice::Match::runner_up;
    handle->choice.reason = "the fastest usable finalist, because " + miss;
    return handle;
  }
  if (auto other = stand_in(request)) {
    other->choice.reason = fmt::format("tuned for '{}' on {}, and standing in because {}",
                                       other->choice.tuned_spec, other->choice.tuned_gpu, miss);
    return other;
  }
  try {
    Handle::State unverified = last_resort_.choose(request.problem, request.alignment);
    unverified.choice.reason = "cuDNN's heuristic choice, unverified, standing in because " + miss;
    return unverified;
  } catch (const BuildError& error) {
    request.no_last_resort = error.what();
  } catch (const InputError& error) {  // cuDNN is not installed
    request.no_last_resort = error.what();
  }
  return std::nullopt;
}

std::optional<Handle::State> Chooser::first_usable(const TuningKey& key, Request& request) {
  const bool own_size = key.spec == request.spec;
  // The workspace that a trial recorded says nothing about another size.
  const Restrictions restrictions{.max_workspace_bytes = own_size ? workspace_limit(options_) : std::nullopt,
                                  .deterministic = options_.deterministic,
                                  .variant_glob = options_.variant,
                                  .training = options_.training};
  for (const Trial& trial : database_.passed_over(key, restrictions)) {
    if (!is_retired(trial) || (!own_size && !trial.size_generic)) continue;
    request.met_retired = true;
    request.met_retired_user_kernel |= trial.variant.starts_with(user_variant_prefix);
    const std::string cause = fmt::format("{}: it {}", candidate_name(trial), why_unsound(trial));
    // A config and its size-generic form have one name.
    if (std::ranges::count(request.skipped, cause) == 0) request.skipped.push_back(cause);
  }
  for (const Trial& trial : database_.ranking(key, restrictions)) {
    if (!own_size && !trial.size_generic) continue;
    if (auto handle = try_finalist(trial, request)) {
      handle->has_pin = database_.pin(key).has_value();
      return handle;
    }
  }
  return std::nullopt;
}

std::optional<Handle::State> Chooser::try_finalist(const Trial& trial, Request& request) {
  const auto skip = [&](std::string_view cause) {
    request.skipped.push_back(fmt::format("{}: {}", candidate_name(trial), cause));
    return std::nullopt;
  };
  const auto unusable = [&](std::string_view cause) {
    request.met_unusable = true;
    return skip(cause);
  };
  try {
    const bool is_miss = request.met_unusable || trial.key.gpu != gpu_ || trial.key.spec != request.spec;
    // Loading can compile, so it comes after every check that does not need it.
    std::shared_ptr<const Executable>& loaded = loaded_[trial.plan_hash];
    std::optional<Plan> stored;
    if (!loaded) {
      const std::optional<std::string> bytes = database_.plan(trial.plan_hash);
      if (!bytes) return unusable("its Plan is missing or damaged");
      stored = deserialize(*bytes);
    }
    const Plan& plan = loaded ? loaded->plan() : *stored;
    if (static_cast<std::size_t>(plan.alignment) > request.alignment) {
      return skip(
          fmt::format("it needs an alignment of {} bytes, not {}", plan.alignment, request.alignment));
    }
    if (!serves(plan, request.problem)) {
      const std::string cause = fmt::format("its Plan for '{}' does not serve this size", plan.spec);
      return trial.key.spec == request.spec ? unusable(cause) : skip(cause);
    }
    if (stored) {
      if (is_miss && waits_for_compiler(plan, *device_)) {
        return skip("cuDNN would have to compile it, and a miss waits for no compiler");
      }
      loaded = std::make_shared<Executable>(std::move(*stored), parse_spec(trial.key.spec), *device_,
                                            &host_files_);
    }
    Executable executable =
        loaded->problem() == request.problem ? *loaded : Executable(*loaded, request.problem);
    if (const auto limit = workspace_limit(options_); limit && executable.workspace_bytes() > *limit) {
      return skip(fmt::format("it needs {} bytes of workspace, over the limit of {}",
                              executable.workspace_bytes(), *limit));
    }
    Choice choice{.verified = trial.key.gpu == gpu_,
                  .variant = trial.variant,
                  .config = to_text(trial.config),
                  .tuned_spec = trial.key.spec,
                  .tuned_gpu = trial.key.gpu.name,
                  .tuned_time_us = trial.time_us.value_or(0)};
    return Handle::State{.layer = std::move(executable), .packing = loaded, .choice = std::move(choice)};
  } catch (const BuildError& error) {
    return unusable(error.what());
  } catch (const InputError& error) {  // a library that it calls is not installed
    return unusable(error.what());
  }
}

std::optional<Handle::State> Chooser::stand_in(Request& request) {
  // This model, and then the others of its architecture, the closest in size first.
  std::vector<Gpu> models = database_.gpus();
  std::erase_if(models, [&](const Gpu& gpu) { return gpu.compute_capability != gpu_.compute_capability; });
  std::ranges::sort(models, {}, [&](const Gpu& gpu) {
    return std::tuple(gpu != gpu_, std::abs(gpu.sm_count - gpu_.sm_count), gpu.name);
  });
  for (const Gpu& gpu : models) {
    std::vector<std::string> specs = nearest_first(
        database_.specs_in_family(family_key(request.problem), gpu, options_.cache), request.problem);
    std::erase(specs, request.spec);
    if (gpu != gpu_) specs.insert(specs.begin(), request.spec);
    for (const std::string& spec : specs) {
      if (spec != request.spec && !is_other_size_of(request.problem, parse_spec(spec), true)) continue;
      if (auto handle = first_usable({spec, gpu, options_.cache}, request)) {
        handle->choice.match = gpu == gpu_ ? Choice::Match::other_size : Choice::Match::other_gpu;
        return handle;
      }
    }
  }
  return std::nullopt;
}

std::string Chooser::why_missed(const Request& request) const {
  if (!request.skipped.empty()) {
    return fmt::format("its winner on {} cannot run ({})", gpu_.name, join(request.skipped, "; "));
  }
  if (!database_.ranking({request.spec, gpu_, options_.cache}).empty()) {
    return fmt::format("none of its finalists on {} meets the restrictions", gpu_.name);
  }
  if (const std::vector<Trial> barred = database_.finalists({request.spec, gpu_, options_.cache});
      !barred.empty()) {
    return fmt::format("none of its finalists on {} may run ({} {})", gpu_.name,
                       candidate_name(barred.front()), why_unsound(barred.front()));
  }
  const std::string other_cache = options_.cache == "cold" ? "hot" : "cold";
  if (!database_.ranking({request.spec, gpu_, other_cache}).empty()) {
    return fmt::format("it is tuned on {} with a {} cache, not a {} one", gpu_.name, other_cache,
                       options_.cache);
  }
  return fmt::format("it is not tuned on {}", gpu_.name);
}

std::string Chooser::remedy(const Request& request) const {
  std::string command =
      fmt::format("convtune tune {} --db {}", shell_word(request.spec), shell_word(path_.string()));
  if (options_.device != "cuda") command += " --device " + options_.device;
  if (options_.cache != "cold") command += " --cache " + options_.cache;
  if (!options_.variant.empty()) command += " --variant " + shell_word(options_.variant);
  if (const auto limit = workspace_limit(options_)) command += fmt::format(" --max-workspace {}", *limit);
  if (options_.deterministic) command += " --deterministic";
  if (request.met_retired_user_kernel) command += " --kernel FILE";
  if (request.met_unusable) command += " --retune";
  const bool only_passed_over = !request.skipped.empty() && !request.met_unusable && !request.met_retired;
  const std::string no_stand_in =
      options_.strict
          ? "The dispatcher is strict"
          : fmt::format("No kernel of another size or GPU can stand in, nor can cuDNN's heuristic ({})",
                        request.no_last_resort);
  return fmt::format("{}. {}: {}", no_stand_in,
                     only_passed_over ? "Allow more alignment or workspace, or run" : "Run", command);
}

}  // namespace convtune
