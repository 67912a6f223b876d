#include "convtune/handle.h"

#include <fmt/format.h>

#include <optional>

#include "device/cuda/driver.h"
#include "device/nvtx.h"
#include "ops/spec.h"
#include "runtime/handle_state.h"
#include "runtime/operand_checks.h"

namespace convtune {
namespace {

SourceWeights source_weights(const Weights& weights) {
  constexpr std::array layouts{WeightLayout::kcrs, WeightLayout::krsc, WeightLayout::rsck};
  return {weights.data, weight_types.at(static_cast<std::size_t>(weights.type)),
          layouts.at(static_cast<std::size_t>(weights.layout))};
}

SourceWeights checked_source(const Handle::State& packer, const Weights& weights, int stage = 0) {
  const SourceWeights source = source_weights(weights);
  const auto refuse = [&](const std::string& cause) {
    throw InputError(fmt::format("cannot pack the weights of {}'{}': {}",
                                 stage == 0 ? "" : fmt::format("stage {} of ", stage), packer.name, cause));
  };
  if (source.data == nullptr || reinterpret_cast<std::uintptr_t>(source.data) % size_of(source.dtype) != 0) {
    refuse(
        fmt::format("{} is not the address of {} values. Point Weights::data at the weights on the device.",
                    source.data, name_of(source.dtype)));
  }
  const DType wanted = packer.problem().weight_type();
  if (source.dtype != wanted && !(is_float(source.dtype) && is_float(wanted))) {
    refuse(fmt::format(
        "they are {}, but the layer takes {}. {}.", name_of(source.dtype),
        is_float(wanted) ? "f32, f16 or bf16" : name_of(wanted),
        is_float(source.dtype) ? "Quantise them first" : "Resolve a spec with their weight_dtype"));
  }
  return source;
}

void require_one_layer(const Handle::State& handle) {
  if (!handle.problem().is_chain()) return;
  throw InputError(fmt::format(
      "'{}' is a chain. Give the weights of each stage to pack_stages() or refill_stages().", handle.name));
}

}  // namespace

struct PackedWeights::State {
  std::shared_ptr<const Handle::State> packer;
  Buffer memory;
};

PackedWeights::PackedWeights() = default;
PackedWeights::PackedWeights(PackedWeights&&) noexcept = default;
PackedWeights& PackedWeights::operator=(PackedWeights&&) noexcept = default;
PackedWeights::~PackedWeights() = default;

void PackedWeights::refill(const Weights& weights, void* stream) {
  if (!state_) throw InputError("cannot refill empty PackedWeights. Make them with Handle::pack().");
  require_one_layer(*state_->packer);
  state_->packer->pack_weights(checked_source(*state_->packer, weights), state_->memory.get(), stream);
}

void PackedWeights::refill_stages(const std::vector<Weights>& stages, void* stream) {
  if (!state_) throw InputError("cannot refill empty PackedWeights. Make them with Handle::pack_stages().");
  const Handle::State& packer = *state_->packer;
  if (!packer.problem().is_chain())
    throw InputError(fmt::format("'{}' is no chain. Give its weights to pack() or refill().", packer.name));
  if (const int wanted = packer.problem().count(Like::weights); std::ssize(stages) != wanted) {
    throw InputError(fmt::format("'{}' has {} stages with weights, but was given {}. Give those of each.",
                                 packer.name, wanted, stages.size()));
  }
  // All are checked before any is packed.
  std::vector<SourceWeights> sources(stages.size());
  for (int s = 0; s < std::ssize(stages); ++s) sources[s] = checked_source(packer, stages[s], s + 1);
  const ContextScope scope(packer.device->context());
  for (int s = 0; s < std::ssize(stages); ++s)
    packer.layer.pack_weights(sources[s], state_->memory.get(), stream, s + 1);
}

Handle untuned_handle(std::shared_ptr<Device> device, const Executable& executable, Choice choice) {
  const std::string spec = to_spec(executable.problem());
  return Handle(std::make_shared<Handle::State>(
      Handle::State{.device = std::move(device),
                    .layer = executable,
                    .packing = std::make_shared<char>(),
                    .choice = std::move(choice),
                    .spec = spec,
                    .name = spec,
                    .alignment = static_cast<std::size_t>(executable.plan().alignment)}));
}

const std::string& Handle::spec() const { return state_->spec; }
const Choice& Handle::choice() const { return state_->choice; }

std::vector<int64_t> Handle::input_shape() const { return convtune::input_shape(state_->problem()); }
std::vector<int64_t> Handle::weight_shape() const { return convtune::weight_shape(state_->problem()); }
std::vector<int64_t> Handle::output_shape() const { return convtune::output_shape(state_->problem()); }

std::size_t Handle::workspace_bytes() const { return state_->layer.workspace_bytes(); }

Workspace Handle::allocate_workspace() const {
  if (workspace_bytes() == 0) return {};
  const std::shared_ptr<std::byte> memory = state_->device->allocate(state_->layer.workspace_bytes());
  Workspace workspace(memory.get(), workspace_bytes());
  workspace.owner_ = memory;
  return workspace;
}

PackedWeights Handle::pack(const Weights& weights, void* stream) const {
  require_one_layer(*state_);
  if (!state_->problem().has_weights()) {
    throw InputError(fmt::format("'{}' has no weights to pack. Run it without any.", state_->name));
  }
  PackedWeights packed;
  packed.state_ = std::make_unique<PackedWeights::State>(
      PackedWeights::State{state_, state_->device->allocate(state_->packed_weight_bytes())});
  packed.refill(weights, stream);
  return packed;
}

PackedWeights Handle::pack_stages(const std::vector<Weights>& stages, void* stream) const {
  PackedWeights packed;
  packed.state_ = std::make_unique<PackedWeights::State>(
      PackedWeights::State{state_, state_->device->allocate(state_->packed_weight_bytes())});
  packed.refill_stages(stages, stream);
  return packed;
}

bool Handle::accepts(const PackedWeights& weights) const {
  return weights.state_ && weights.state_->packer->packing == state_->packing;
}

void Handle::run(const Operands& operands, void* stream) const {
  const State& state = *state_;
  const PackedWeights* weights = operands.weights;
  if (!state.problem().has_weights() && !state.problem().is_chain()) {
    if (weights != nullptr) refuse_to_run(state, "the layer has no weights. Leave Operands::weights null.");
  } else if (weights == nullptr || !weights->state_) {
    refuse_to_run(state, "Operands::weights is null or empty. Pass the result of Handle::pack().");
  } else if (!accepts(*weights)) {
    refuse_to_run(state, fmt::format("the weights were packed for another kernel, that of '{}'. "
                                     "Pack them with this handle.",
                                     weights->state_->packer->name));
  }
  Bindings bindings = bindings_of(state, operands);
  if (weights != nullptr) bindings.packed_weights = weights->state_->memory.get();
  state.run(bindings, operands.workspace, stream);
}

void Handle::State::pack_weights(const SourceWeights& weights, void* packed, Stream stream) const {
  const ContextScope scope(device->context());
  layer.pack_weights(weights, packed, stream);
}

void Handle::State::run(Bindings bindings, const Workspace* workspace, Stream stream) const {
  check_operands(*this, bindings, workspace);
  if (workspace != nullptr) bindings.workspace = workspace->data();
  std::optional<NvtxRange> range;
  if (!nvtx_name.empty()) range.emplace(nvtx_name);
  const ContextScope scope(device->context());
  layer.run(bindings, stream);
}

}  // namespace convtune
