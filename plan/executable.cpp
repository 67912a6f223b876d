#include "plan/executable.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "ops/spec.h"

namespace convtune {
namespace {

constexpr int64_t workspace_alignment = 256;

std::unique_ptr<Module> load_module(KernelModule& module, Device& device, const FileSet* host_files) {
  if (!device.info().is_host()) {
    if (module.binary.empty())
      throw UnusablePlan(fmt::format("the Plan holds no code for {}", module.source.path));
    return device.load(module.binary);
  }
  if (host_files == nullptr)
    throw BuildError("the host device needs the kernel sources, and none were supplied");
  const std::string hash = source_hash(module.source.path, *host_files);
  if (!module.source_hash.empty() && module.source_hash != hash) {
    throw UnusablePlan(fmt::format("{} has changed since this host Plan was made. Tune the layer again.",
                                   module.source.path));
  }
  module.source_hash = hash;
  return device.load(compile(make_job(module.source, *host_files, "host")));
}

std::unique_ptr<LibraryCall> load_call(LibraryStep& step, Plan& plan, Device& device) {
  const std::string version = library_version(step.library);
  if (!step.version.empty() && step.version != version) {
    throw UnusablePlan(fmt::format("the Plan is for {} {}, but {} is loaded. Tune the layer again.",
                                   step.library, step.version, version));
  }
  auto call = load_library_call(step, device);
  const LibraryCall::Facts& facts = call->facts();
  step.version = version;
  step.record = facts.record;
  step.workspace_bytes = facts.workspace_bytes;
  plan.numerics.partial_roundoff = std::max(plan.numerics.partial_roundoff, facts.numerics.partial_roundoff);
  plan.numerics.normwise_error = std::max(plan.numerics.normwise_error, facts.numerics.normwise_error);
  plan.deterministic = plan.deterministic && facts.deterministic;
  return call;
}

LaunchShape launch_shape(const KernelStep& step, const ExtentValues& extents, int64_t shared_limit) {
  const auto within = [&](std::string_view what, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high) {
      throw BuildError(
          fmt::format("{} would have {} {}, outside {} to {}", step.entry, value, what, low, high));
    }
    return static_cast<unsigned>(value);
  };
  LaunchShape shape{.cluster = within("blocks in a cluster", step.cluster, 1, 8), .overlaps = step.overlaps};
  for (int i = 0; i < 3; ++i) {
    shape.grid[i] = within("blocks", step.grid[i].evaluate(extents), 1, i == 0 ? 0x7fffffff : 0xffff);
    shape.block[i] = within("threads", step.block[i], 1, 1024);
  }
  shape.shared_bytes = within("bytes of shared memory", step.shared_bytes.evaluate(extents), 0, shared_limit);
  return shape;
}

void require_serves(const Plan& plan, const Problem& problem) {
  if (!serves(plan, problem))
    throw BuildError(fmt::format("the Plan for '{}' does not serve '{}'", plan.spec, to_spec(problem)));
}

}  // namespace

struct Executable::Loaded {
  Plan plan;
  int64_t shared_limit = 0;
  std::vector<std::unique_ptr<Module>> modules;
  // Each in the order of the Plan's steps, with null where a step is of the other kind.
  std::vector<const Kernel*> kernels, pack_kernels;
  std::vector<std::unique_ptr<LibraryCall>> calls;

  const Kernel* kernel_of(const KernelStep& step) {
    if (step.module < 0 || step.module >= std::ssize(modules))
      throw BuildError("the Plan names a module that it lacks");
    return &modules[step.module]->kernel(step.entry);
  }
};

Executable::Executable(Plan plan, const Problem& problem, Device& device, const FileSet* host_files)
    : problem_(problem) {
  if (plan.target != device.info().target()) {
    throw UnusablePlan(
        fmt::format("the Plan is for {}, but the device is {}", plan.target, device.info().target()));
  }
  require_serves(plan, problem);
  const auto loaded = std::make_shared<Loaded>();
  loaded->shared_limit = device.info().shared_bytes_per_block;
  for (KernelModule& module : plan.modules)
    loaded->modules.push_back(load_module(module, device, host_files));
  for (Step& step : plan.steps) {
    auto* library = std::get_if<LibraryStep>(&step);
    loaded->calls.push_back(library != nullptr ? load_call(*library, plan, device) : nullptr);
    loaded->kernels.push_back(library != nullptr ? nullptr : loaded->kernel_of(std::get<KernelStep>(step)));
  }
  for (const KernelStep& step : plan.pack_steps) loaded->pack_kernels.push_back(loaded->kernel_of(step));
  loaded->plan = std::move(plan);
  loaded_ = loaded;
  evaluate_steps();
}

Executable::Executable(const Executable& loaded, const Problem& problem)
    : loaded_(loaded.loaded_), problem_(problem) {
  require_serves(plan(), problem);
  evaluate_steps();
}

const Plan& Executable::plan() const { return loaded_->plan; }

void Executable::evaluate_steps() {
  const ExtentValues extents = extent_values(problem_);
  sizes_.n = problem_.n;
  for (int a = 0; a < 3; ++a) {
    sizes_.in[a] = problem_.axes[a].in;
    sizes_.out[a] = problem_.axes[a].out;
  }
  const auto routed = [&](const Routing& routing) {
    const auto address = [&](const BufferRef& ref) {
      return Address{ref.slot, ref.offset_bytes.evaluate(extents)};
    };
    return ReadyStep{.input = address(routing.input),
                     .weights = address(routing.weights),
                     .output = address(routing.output)};
  };
  const auto ready_kernel = [&](const KernelStep& step, const Kernel* kernel) {
    ReadyStep ready = routed(step.routing);
    ready.kernel = kernel;
    ready.waits = step.overlaps;
    ready.shape = launch_shape(step, extents, loaded_->shared_limit);
    return ready;
  };

  workspace_bytes_ = library_workspace_offset_ =
      round_up(plan().workspace_bytes.evaluate(extents), workspace_alignment);
  for (std::size_t i = 0; i < plan().steps.size(); ++i) {
    if (const auto* library = std::get_if<LibraryStep>(&plan().steps[i])) {
      steps_.emplace_back(routed(library->routing)).library = loaded_->calls[i].get();
      workspace_bytes_ = std::max(workspace_bytes_, library_workspace_offset_ + library->workspace_bytes);
    } else {
      steps_.push_back(ready_kernel(std::get<KernelStep>(plan().steps[i]), loaded_->kernels[i]));
    }
  }
  for (std::size_t i = 0; i < plan().pack_steps.size(); ++i) {
    pack_steps_.push_back(ready_kernel(plan().pack_steps[i], loaded_->pack_kernels[i]));
  }
  allow(Overlap::within_plan);
}

void Executable::allow(Overlap overlap) {
  // Nothing overlaps on the host device, where the flag only has the kernel's wait checked.
  if (plan().target == "host") return;
  for (auto* steps : {&steps_, &pack_steps_}) {
    for (ReadyStep& step : *steps) {
      const bool allowed =
          overlap == Overlap::all || (overlap == Overlap::within_plan && &step != steps->data());
      step.shape.overlaps = step.waits && allowed;
    }
  }
}

KernelUsage Executable::usage() const {
  std::optional<KernelUsage> most;
  for (const ReadyStep& step : steps_) {
    if (step.kernel == nullptr) continue;
    const KernelUsage usage = step.kernel->usage(step.shape);
    if (!most || usage.registers > most->registers) most = usage;
  }
  return most.value_or(KernelUsage{});
}

void Executable::run_step(const ReadyStep& step, const Bindings& bindings, const SourceWeights* weights,
                          Stream stream) const {
  const std::array<const void*, 5> slots{bindings.input, bindings.output, bindings.workspace,
                                         bindings.packed_weights,
                                         weights != nullptr ? weights->data : nullptr};
  const auto resolve = [&](const Address& at) {
    return static_cast<std::byte*>(const_cast<void*>(slots[static_cast<int>(at.slot)])) + at.offset_bytes;
  };
  KernelArgs args = sizes_;
  args.input = resolve(step.input);
  args.weights = resolve(step.weights);
  args.output = resolve(step.output);
  args.add = bindings.add;
  args.bias = bindings.bias;
  args.scale = bindings.scale;
  args.slopes = bindings.slopes;
  args.residual = bindings.residual;
  args.workspace = resolve({Slot::workspace, step.library != nullptr ? library_workspace_offset_ : 0});
  if (weights != nullptr) {
    const auto strides = weight_strides(problem_, weights->layout);
    std::copy(strides.begin(), strides.end(), args.weight_strides);
    args.weight_dtype = static_cast<int>(weights->dtype);
  }
  step.library != nullptr ? step.library->run(args, stream) : step.kernel->launch(step.shape, &args, stream);
}

void Executable::pack_weights(const SourceWeights& weights, void* packed, Stream stream) const {
  for (const ReadyStep& step : pack_steps_) run_step(step, {.packed_weights = packed}, &weights, stream);
}

void Executable::run(const Bindings& bindings, Stream stream) const {
  for (const ReadyStep& step : steps_) run_step(step, bindings, nullptr, stream);
}

void Executable::run_bare(const Bindings& bindings, Stream stream) const {
  for (int i = 0; i < plan().bare_steps; ++i) run_step(steps_.at(i), bindings, nullptr, stream);
}

}  // namespace convtune
