#include "python/layers/layer.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace convtune::python {

// What the layers of one Dispatcher share.
struct Packings {
  explicit Packings(Device& device) : kernels(std::make_shared<PackKernels>(device)) {}

  std::shared_ptr<const PackKernels> kernels;
  std::map<std::tuple<const void*, DType, WeightLayout>, std::shared_ptr<const PackingMap>> maps;
};

namespace {

namespace nb = nanobind;

// Only `allocate` may let go of the GIL. Python frees the Place, so the memory's owner needs no other care.
std::shared_ptr<const PackingMap> packing_map(const BoundHandle& bound, const Constants& constants,
                                              const nb::callable& allocate) {
  const DType type = constants.weight_type.value_or(DType::f32);
  const WeightLayout layout = constants.weights_channels_last ? WeightLayout::krsc : WeightLayout::kcrs;
  const Place& place = *bound.place;
  if (!place.packings) place.packings = std::make_shared<Packings>(*place.device);
  auto& maps = place.packings->maps;
  const std::tuple key{state_of(bound.handle).packing.get(), type, layout};
  if (const auto known = maps.find(key); known != maps.end()) return known->second;
  const Allocate from_python = [&](int64_t bytes) {
    const nb::object memory = allocate(bytes);
    return Buffer(static_cast<std::byte*>(TorchTensor(memory).data()), [memory](std::byte*) {});
  };
  const auto map =
      std::make_shared<PackingMap>(bound.handle, type, layout, place.packings->kernels, from_python, nullptr);
  return maps.try_emplace(key, map).first->second;
}

}  // namespace

Launch::Launch(const BoundHandle& bound, ItemVectors of_items, const Constants& constants, OutputRange range,
               const nb::callable& allocate)
    : handle(bound),
      item_vectors(std::move(of_items)),
      map(packing_map(bound, constants, allocate)),
      variant(nb::cast(bound.handle.choice().variant)) {
  const Problem& problem = state_of(handle.handle).problem();
  input = Arrangement(problem.input());
  result = Arrangement(problem.output(), range.channels, range.earlier_frames);
  output_offset_bytes =
      (range.first_channel + range.earlier_frames * result.strides[2]) * size_of(problem.output().type);
  workspace_bytes = round_up(
      std::max(static_cast<int64_t>(handle.handle.workspace_bytes()), item_vectors.workspace_bytes()),
      workspace_alignment);
  for (const Tensor& tensor : problem.tensors) {
    if (tensor.like == Like::output && tensor.step) residuals.emplace_back(tensor.name, tensor);
    if (tensor.like == Like::moments) moments_bytes = tensor.span_bytes();
  }
}

nb::object Layer::call(nb::handle self, const Call& given, const Round* round, std::size_t index) {
  const auto& [x, sides, constants, buffer] = given;
  static const nb::handle owner_name = interned("owner"), watch = interned("watch");
  const TorchTensor input(x);
  const CallKey key =
      input.key(round != nullptr ? round->flags : nb::cast<Flags>(self.attr("flags")(x.attr("device"))));
  nb::object verdict;
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) {
    verdict = known->second;
  } else {
    bool lasts = false;
    std::tie(verdict, lasts) =
        nb::cast<std::pair<nb::object, bool>>(self.attr("load")(x.attr("shape"), x.attr("device")));
    if (lasts) verdicts_.try_emplace(key, verdict);
  }
  const nb::object owner = self.attr(owner_name);
  if (const nb::object watcher = owner.attr(watch); !watcher.is_none())
    self.attr("tell")(watcher, x, verdict);

  const Launch* launch = nb::isinstance<nb::str>(verdict) ? nullptr : nb::inst_ptr<Launch>(verdict);
  if (round != nullptr) round->expected->at(index) = launch != nullptr ? launch->map : nullptr;
  if (launch == nullptr) return self.attr("without_kernel")(verdict, x, sides, constants, buffer);
  const Operand moments = launch->moments_bytes > 0 ? input.bytes(launch->moments_bytes) : Operand();
  const void* of_input = nullptr;
  if (round != nullptr) {
    if (moments.data != nullptr) round->moments[index] = moments;
    if (maker_ && round->moments.contains(*maker_)) of_input = round->moments[*maker_].data;
  }
  if (round != nullptr && round->packed && round->packed->serves(index, *launch->map))
    return run(*launch, *round->packed, index, input, given, of_input, moments.data);
  // Its group will pack for it from the next call on, so a frozen copy would lie idle.
  auto* frozen = round != nullptr ? nullptr : nb::cast<FrozenPacks*>(self.attr("frozen_packs"));
  return run(*launch, *alone_.pack(frozen, {launch->map}, constants, input).packed, 0, input, given, of_input,
             moments.data);
}

nb::object Layer::run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                      const Call& given, const void* input_moments, void* output_moments) {
  const Operand input = x.operand(launch.input);
  const bool is_new = given.buffer.is_none();
  const Operand output = is_new ? x.empty(launch.result) : TorchTensor(given.buffer).operand(launch.result);
  Operands operands{.input = input.data,
                    .output = static_cast<std::byte*>(output.data) + launch.output_offset_bytes};
  std::array<Operand, 3> residuals;
  for (std::size_t i = 0; i < launch.residuals.size(); ++i) {
    const auto& [name, arrangement] = launch.residuals[i];
    const nb::object residual = given.sides[i];
    residuals.at(i) = TorchTensor(residual).operand(arrangement);
    operands.named.push_back({name, residuals[i].data});
  }
  if (output_moments != nullptr) operands.named.push_back({"moments", output_moments});

  const ModulationArgs modulation =
      launch.item_vectors.modulation(given.sides, launch.residuals.size(), x, input_moments);
  const Operand scratch = x.scratch(launch.workspace_bytes + launch.item_vectors.bytes());
  const Workspace workspace(scratch.data, launch.workspace_bytes);
  operands.workspace = &workspace;
  const Stream stream = x.current_stream();
  {
    const auto released = release_gil_to_run(launch.handle);
    if (launch.item_vectors.exist()) {
      launch.item_vectors.make(*launch.map, packed.vectors_before(index), modulation,
                               static_cast<std::byte*>(scratch.data) + launch.workspace_bytes, operands,
                               stream);
    }
    packed.run(index, launch.handle.handle, operands, stream);
  }
  calls_[launch.variant] = calls_[launch.variant] + nb::int_(1);
  // A compiler may have given the buffer other strides.
  if (!is_new && !output.tensor.is(given.buffer)) return given.buffer.attr("copy_")(output.tensor);
  return output.tensor;
}

}  // namespace convtune::python
