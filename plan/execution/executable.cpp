#include "plan/execution/executable.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "ops/spec.h"
#include "plan/cublaslt/product.h"
#include "plan/cudnn/convolution.h"

namespace convtune {
namespace {

constexpr std::size_t most_arguments = 16;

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

struct Library {
  std::string (*version)();
  std::unique_ptr<LibraryCall> (*load_call)(const std::string& record, const Device& device);
};

Library find_library(const std::string& name) {
  if (name == "cudnn") return {cudnn::version, cudnn::load_call};
  if (name == "cublaslt") return {cublaslt::version, cublaslt::load_call};
  throw BuildError(fmt::format("the Plan calls '{}', a library that this release does not know", name));
}

std::unique_ptr<LibraryCall> load_call(LibraryStep& step, Plan& plan, Device& device) {
  const std::string version = library_version(step.library);
  if (!step.version.empty() && step.version != version) {
    throw UnusablePlan(fmt::format("the Plan is for {} {}, but {} is loaded. Tune the layer again.",
                                   step.library, step.version, version));
  }
  if (device.info().is_host()) throw BuildError(step.library + " does not run on the host device");
  auto call = find_library(step.library).load_call(step.record, device);
  const LibraryCall::Facts& facts = call->facts;
  step.version = version;
  step.record = facts.record;
  step.workspace_bytes = facts.workspace_bytes;
  plan.numerics.partial_roundoff = std::max(plan.numerics.partial_roundoff, facts.numerics.partial_roundoff);
  plan.numerics.normwise_error = std::max(plan.numerics.normwise_error, facts.numerics.normwise_error);
  plan.deterministic = plan.deterministic && facts.deterministic;
  return call;
}

const Kernel* kernel_of(const KernelStep& step, const Executable::Modules& modules) {
  if (step.module < 0 || step.module >= std::ssize(modules))
    throw BuildError("the Plan names a module that it lacks");
  const auto is_routing = [](const Argument& argument) { return std::holds_alternative<Routing>(argument); };
  if (step.arguments.size() > most_arguments || std::ranges::count_if(step.arguments, is_routing) > 1)
    throw BuildError(
        fmt::format("{} may take {} arguments, and one KernelArgs among them", step.entry, most_arguments));
  return &modules[step.module]->kernel(step.entry);
}

void require_serves(const Plan& plan, const Problem& problem) {
  if (!serves(plan, problem))
    throw BuildError(fmt::format("the Plan for '{}' does not serve '{}'", plan.spec, to_spec(problem)));
}

bool is_second(const Tensor& output) {
  return output.like == Like::moments || output.like == Like::bias_gradient;
}

const Problem& stage_of(const Problem& problem, int stage) {
  if (stage < 0 || stage > std::ssize(problem.stages))
    throw BuildError("the Plan names a stage that the layer lacks");
  return problem.stage(stage);
}

constexpr std::size_t most_stage_operands = most_stages * step_key_count;

StageOperands checked(const Problem& problem, const StageOperands& operands) {
  if (operands.of_stages.size() > most_stage_operands) throw BuildError("the Plan takes too many operands");
  for (const auto& [stage, key] : operands.of_stages) {
    if (stage_of(problem, stage).operand_of(key) == nullptr)
      throw BuildError("the Plan names an operand that the layer lacks");
  }
  return operands;
}

// All but the addresses.
ViewArgs sizes_of(const Problem& problem, const Routing& routing) {
  if (routing.operands.size() > step_key_count)
    throw BuildError("the Plan has more steps than this release knows");
  ViewArgs args{{.n = problem.n}, outer_strides(problem.input()), outer_strides(problem.output())};
  for (int a = 0; a < 3; ++a) {
    args.in[a] = problem.axes[a].in;
    args.out[a] = problem.axes[a].out;
  }
  for (std::size_t i = 0; i < routing.operands.size(); ++i) {
    if (const Tensor* operand = problem.operand_of(routing.operands[i]))
      args.operand_strides[i] = outer_strides(*operand);
  }
  return args;
}

// It has the layout of the layer's input, and the extents of the map.
Tensor padded_copy(const Problem& problem, const InputMap& map) {
  const std::array order = problem.input().layout == Layout::nchw
                               ? std::array{Dim::w, Dim::h, Dim::d, Dim::channel, Dim::n}
                               : std::array{Dim::channel, Dim::w, Dim::h, Dim::d, Dim::n};
  Tensor copy{.type = problem.input().type};
  int64_t stride = 1;
  for (const Dim dim : order) {
    const auto* axis = std::ranges::find(map.axes, dim, &MapAxis::dim);
    const int64_t extent = axis == map.axes.end() ? 1 : axis->extent.evaluate(extent_values(problem));
    copy.axes.insert(copy.axes.begin(), {dim, extent, stride});
    stride = round_up(stride * extent, widest_vector_bytes / size_of(copy.type));
  }
  return copy;
}

Tensor mapped_tensor(const Problem& problem, const InputMap& map) {
  if (map.buffer.slot == Slot::workspace)
    return problem.op == Op::wgrad ? padded_copy(problem, map) : with_prepared_input(problem).input();
  const Tensor* tensor = map.buffer.slot == Slot::gradient ? problem.find("gradient") : &problem.input();
  if (tensor == nullptr) throw BuildError("the Plan maps a gradient that the layer lacks");
  return *tensor;
}

// All but its start.
BoxedTensor boxed_input(const Problem& problem, const InputMap& map) {
  const Tensor input = mapped_tensor(problem, map);
  BoxedTensor tensor{.element_bytes = static_cast<int>(size_of(input.type)), .is_swizzled = map.is_swizzled};
  for (int a = 0; a < BoxedTensor::rank; ++a) {
    const auto& [dim, extent, box, step] = map.axes[a];
    tensor.extents[a] = extent.evaluate(extent_values(problem));
    // The stride of an axis of one element is arbitrary, and may be one that no map allows.
    tensor.stride_bytes[a] = tensor.extents[a] == 1 ? 16 : input.stride(dim) * tensor.element_bytes;
    tensor.box[a] = static_cast<std::int16_t>(box);
    tensor.steps[a] = static_cast<std::int16_t>(step);
  }
  return tensor;
}

BoxedTensor boxed_weights(const Problem& problem, const WeightMap& map) {
  BoxedTensor tensor{
      .element_bytes = size_of(problem.input().type), .extents = map.extents, .is_swizzled = true};
  for (int a = 0; a < BoxedTensor::rank; ++a) {
    tensor.stride_bytes[a] = map.strides[a] * tensor.element_bytes;
    tensor.box[a] = static_cast<std::int16_t>(map.box[a]);
    tensor.steps[a] = 1;
  }
  return tensor;
}

}  // namespace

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

void Bindings::bind(const Tensor& tensor, const void* address) {
  if (tensor.step) {
    (tensor.stage == 0 ? operands : stage_operands[tensor.stage - 1])[static_cast<int>(*tensor.step)] =
        address;
  } else if (tensor.quantizer) {
    quantizers[static_cast<int>(*tensor.quantizer)] = static_cast<const float*>(address);
  } else if (tensor.role == Role::output) {
    (is_second(tensor) ? second_output : output) = const_cast<void*>(address);
  } else {
    (tensor.like == Like::weights    ? packed_weights
     : tensor.like == Like::gradient ? gradient
                                     : input) = address;
  }
}

const void* Bindings::address_of(const Tensor& tensor) const {
  if (tensor.step) return operands_of(tensor.stage)[static_cast<int>(*tensor.step)];
  if (tensor.quantizer) return quantizers[static_cast<int>(*tensor.quantizer)];
  if (tensor.role == Role::output) return is_second(tensor) ? second_output : output;
  return tensor.like == Like::weights ? packed_weights : tensor.like == Like::gradient ? gradient : input;
}

struct Executable::Loaded {
  Plan plan;
  int64_t shared_limit = 0;
  Modules modules;
  std::vector<std::unique_ptr<LibraryCall>> calls;
};

Executable::Executable(Plan plan, const Problem& problem, Device& device, const FileSet* host_files,
                       Modules modules)
    : problem_(problem) {
  if (plan.architecture != device.info().architecture()) {
    throw UnusablePlan(fmt::format("the Plan is for {}, but the device is {}", plan.architecture,
                                   device.info().architecture()));
  }
  require_serves(plan, problem);
  for (std::size_t i = modules.size(); i < plan.modules.size(); ++i)
    modules.push_back(load_module(plan.modules[i], device, host_files));
  std::vector<std::unique_ptr<LibraryCall>> calls;
  for (Step& step : plan.steps) {
    if (auto* library = std::get_if<LibraryStep>(&step)) {
      steps_.push_back({.library = calls.emplace_back(load_call(*library, plan, device)).get()});
    } else {
      steps_.push_back({.kernel = kernel_of(std::get<KernelStep>(step), modules)});
    }
  }
  for (const KernelStep& step : plan.pack_steps) pack_steps_.push_back({.kernel = kernel_of(step, modules)});
  loaded_ = std::make_shared<Loaded>(
      Loaded{std::move(plan), device.info().shared_bytes_per_block, std::move(modules), std::move(calls)});
  evaluate_steps();
}

Executable::Executable(const Executable& loaded, const Problem& problem)
    : loaded_(loaded.loaded_), problem_(problem), steps_(loaded.steps_), pack_steps_(loaded.pack_steps_) {
  require_serves(plan(), problem);
  evaluate_steps();
}

const Plan& Executable::plan() const { return loaded_->plan; }

Executable::ReadyArgument Executable::evaluated(const Argument& argument, const Problem& problem) const {
  const ExtentValues extents = extent_values(problem);
  const auto address = [&](const BufferRef& ref) {
    return Address{ref.slot, ref.offset_bytes.evaluate(extents)};
  };
  if (const auto* ref = std::get_if<BufferRef>(&argument)) return address(*ref);
  if (const auto* map = std::get_if<InputMap>(&argument))
    return Mapped{boxed_input(problem, *map), address(map->buffer)};
  if (const auto* map = std::get_if<WeightMap>(&argument))
    return Mapped{boxed_weights(problem, *map), {Slot::packed_weights, 0}};
  if (const auto* routing = std::get_if<Routing>(&argument)) {
    return Routed{sizes_of(stage_of(problem, routing->stage), *routing),
                  address(routing->input),
                  address(routing->weights),
                  address(routing->output),
                  routing->operands,
                  routing->stage};
  }
  if (const auto* operands = std::get_if<StageOperands>(&argument)) return checked(problem, *operands);
  std::vector<int64_t> values;
  for (const Expr& integer : std::get<Integers>(argument)) values.push_back(integer.evaluate(extents));
  return values;
}

void Executable::evaluate_steps() {
  find_parts();
  const auto prepare = [&](ReadyStep& ready, const KernelStep& step) {
    const Problem& problem = parts_[ready.part].problem;
    ready = {.kernel = ready.kernel,
             .shape = launch_shape(step, extent_values(problem), loaded_->shared_limit),
             .waits = step.overlaps,
             .part = ready.part};
    for (const Argument& argument : step.arguments) ready.arguments.push_back(evaluated(argument, problem));
  };

  workspace_bytes_ = library_workspace_offset_ =
      round_up(plan().workspace_bytes.evaluate(extent_values(problem_)), workspace_alignment);
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (const auto* library = std::get_if<LibraryStep>(&plan().steps[i])) {
      const Routing& buffers = library->routing;  // a library takes the operands in this release's order
      steps_[i].arguments = {
          evaluated(Routing{buffers.input, buffers.weights, buffers.output}, parts_[steps_[i].part].problem)};
      workspace_bytes_ = std::max(workspace_bytes_, library_workspace_offset_ + library->workspace_bytes);
    } else {
      prepare(steps_[i], std::get<KernelStep>(plan().steps[i]));
    }
  }
  for (std::size_t i = 0; i < pack_steps_.size(); ++i) prepare(pack_steps_[i], plan().pack_steps[i]);
  allow(Overlap::within_plan);
}

void Executable::allow(Overlap overlap) {
  // Nothing overlaps on the host device, where the flag only has the kernel's wait checked.
  if (plan().architecture == "host") return;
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
  std::array<const void*, static_cast<int>(slot_of(StepKey::end))> slots{
      bindings.input,
      bindings.output,
      bindings.workspace,
      bindings.packed_weights,
      weights != nullptr ? weights->data : nullptr,
      bindings.second_output,
      bindings.gradient};
  std::ranges::copy(bindings.operands, slots.begin() + static_cast<int>(Slot::operands));
  const auto resolve = [&](const Address& at) {
    return static_cast<std::byte*>(const_cast<void*>(slots[static_cast<int>(at.slot)])) + at.offset_bytes;
  };
  ViewArgs args;
  const auto fill_args = [&](const Routed& routed) {
    const auto operand = [&](StepKey key) {
      return bindings.operands_of(routed.stage)[static_cast<int>(key)];
    };
    args = routed.sizes;
    args.input_start = args.input = resolve(routed.input);
    args.weights = resolve(routed.weights);
    args.output = resolve(routed.output);
    args.workspace = resolve({Slot::workspace, step.library != nullptr ? library_workspace_offset_ : 0});
    for (std::size_t i = 0; i < routed.operands.size(); ++i) args.operands[i] = operand(routed.operands[i]);
    // Users' kernels and released cubins know these five by name.
    args.add = operand(StepKey::add);
    args.bias = static_cast<const float*>(operand(StepKey::bias));
    args.scale = static_cast<const float*>(operand(StepKey::scale));
    std::ranges::copy(bindings.quantizers, args.quantizers);
    // To most kernels, the scale of 8-bit weights is that step: see Variant::as_seen().
    if (args.scale == nullptr) args.scale = args.quantizers[static_cast<int>(QuantKey::w_scale)];
    args.slopes = static_cast<const float*>(operand(StepKey::act));
    args.residual = operand(StepKey::residual);
    if (weights == nullptr) return;
    std::ranges::copy(weight_strides(parts_[step.part].problem.stage(routed.stage), weights->layout),
                      args.weight_strides);
    args.weight_dtype = static_cast<int>(weights->dtype);
  };

  std::array<const void*, most_arguments> addresses, values;
  std::array<TensorMap, most_arguments> maps;
  std::array<const void*, most_stage_operands> of_stages;
  for (std::size_t i = 0; i < step.arguments.size(); ++i) {
    if (const auto* routed = std::get_if<Routed>(&step.arguments[i])) {
      fill_args(*routed);
      values[i] = &args;
    } else if (const auto* address = std::get_if<Address>(&step.arguments[i])) {
      addresses[i] = resolve(*address);
      values[i] = &addresses[i];
    } else if (const auto* mapped = std::get_if<Mapped>(&step.arguments[i])) {
      BoxedTensor tensor = mapped->tensor;
      tensor.start = resolve(mapped->start);
      maps[i] = step.kernel->map_of(tensor);
      values[i] = &maps[i];
    } else if (const auto* operands = std::get_if<StageOperands>(&step.arguments[i])) {
      std::ranges::transform(operands->of_stages, of_stages.begin(), [&](const auto& operand) {
        return bindings.operands_of(operand.first)[static_cast<int>(operand.second)];
      });
      values[i] = of_stages.data();
    } else {
      values[i] = std::get<std::vector<int64_t>>(step.arguments[i]).data();
    }
  }
  if (step.library != nullptr) return step.library->run(args, stream);
  step.kernel->launch(step.shape, std::span(values.data(), step.arguments.size()), stream);
}

void Executable::pack_weights(const SourceWeights& weights, void* packed, Stream stream, int stage) const {
  if (problem_.is_chain() && stage == 0)
    throw InputError(fmt::format("'{}' is a chain. Pack the weights of each stage.", to_spec(problem_)));
  for (const ReadyStep& step : pack_steps_) {
    const std::byte* const start = static_cast<std::byte*>(packed) + parts_[step.part].weights_start;
    if (stage == 0 || packs(step, stage)) run_step(step, {.packed_weights = start}, &weights, stream);
  }
}

Executable Executable::packer_of(int stage, Device& device) const {
  const Problem layer = part_of(problem_, {stage, stage});
  Plan own{.spec = to_spec(layer),
           .architecture = plan().architecture,
           .packed_weight_bytes = weights_start(stage + 1) - weights_start(stage)};
  for (std::size_t i = 0; i < pack_steps_.size(); ++i) {
    if (!packs(pack_steps_[i], stage)) continue;
    KernelStep& step = own.pack_steps.emplace_back(plan().pack_steps[i]);
    if (!parts_[pack_steps_[i].part].problem.is_chain()) continue;
    auto& routing = std::get<Routing>(step.arguments.at(0));
    routing.stage = 0, routing.output.offset_bytes = 0;
  }
  return {std::move(own), layer, device, nullptr, loaded_->modules};
}

void Executable::run(const Bindings& bindings, Stream stream) const {
  for (const ReadyStep& step : steps_) {
    if (parts_.size() == 1) {
      run_step(step, bindings, nullptr, stream);
    } else {
      run_step(step, parts_[step.part].share_of(bindings), nullptr, stream);
    }
  }
}

void Executable::run_bare(const Bindings& bindings, Stream stream) const {
  for (int i = 0; i < plan().bare_steps; ++i) run_step(steps_.at(i), bindings, nullptr, stream);
}

std::string library_version(const std::string& library) { return find_library(library).version(); }

}  // namespace convtune
