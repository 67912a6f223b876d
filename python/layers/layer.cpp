#include "python/layers/layer.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runtime/layers/packing_maps.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;

// Only `allocate` may let go of the GIL. Python frees the Place, so the memory's owner needs no other care.
std::shared_ptr<const PackingMap> packing_map(const BoundHandle& bound, const Constants& constants,
                                              const nb::callable& allocate, int stage = 0) {
  const Place& place = *bound.place;
  if (!place.packing_maps) place.packing_maps = std::make_shared<layers::PackingMaps>(*place.device);
  const Allocate from_python = [&](int64_t bytes) {
    const nb::object memory = allocate(bytes);
    return Buffer(static_cast<std::byte*>(TorchTensor(memory).data()), [memory](std::byte*) {});
  };
  return place.packing_maps->of(bound.handle, constants, from_python, nullptr, stage);
}

}  // namespace

Launch::Launch(const BoundHandle& layer, layers::ItemVectors of_items, const Constants& constants,
               layers::OutputRange range, const nb::callable& allocate,
               const std::optional<layers::Fp8Input::Quantizer>& quantizer)
    : layers::Launch(layer.handle, std::move(of_items), packing_map(layer, constants, allocate), range,
                     quantizer),
      maps{map},
      bound(layer),
      variant(nb::cast(layer.handle.choice().variant + (quantizer ? " in fp8" : ""))),
      result_tuples(result) {}

Launch::Launch(const BoundHandle& chain, const Maps& of_stages)
    : layers::Launch(chain.handle, {state_of(chain.handle).problem(), std::nullopt, {}}, of_stages.at(0), {}),
      maps(of_stages),
      bound(chain),
      variant(nb::cast(chain.handle.choice().variant)),
      result_tuples(result) {}

Maps packing_maps_of_stages(const BoundHandle& chain, const std::vector<Constants>& stages,
                            const nb::callable& allocate) {
  Maps maps;
  for (int stage = 1; stage <= std::ssize(stages); ++stage)
    maps.push_back(packing_map(chain, stages[stage - 1], allocate, stage));
  return maps;
}

nb::object Layer::call(nb::handle self, const Call& given, const Round* round, std::size_t index) {
  const auto& [x, sides, constants, buffer, flags] = given;
  static const nb::handle owner_name = interned("owner"), watch = interned("watch");
  const TorchTensor input(x);
  const CallKey key = input.key(round != nullptr ? round->flags
                                : flags          ? *flags
                                                 : nb::cast<Flags>(self.attr("flags")(x.attr("device"))));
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
  if (launch == nullptr && calls_.size() > 1)
    return self.attr("apart")(x, sides, constants, nb::cast(round, nb::rv_policy::reference), index);
  bool is_packed = launch != nullptr && round != nullptr && round->packed;
  for (std::size_t stage = 0; round != nullptr && stage < calls_.size(); ++stage) {
    round->expected->at(index + stage) = launch != nullptr ? launch->maps[stage] : nullptr;
    is_packed = is_packed && round->packed->serves(index + stage, *launch->maps[stage]);
  }
  if (launch == nullptr) return self.attr("without_kernel")(verdict, x, sides, constants, buffer);
  const Operand moments = launch->moments_bytes > 0 ? input.bytes(launch->moments_bytes) : Operand();
  const void* of_input = nullptr;
  if (round != nullptr) {
    if (moments.data != nullptr) round->moments[index] = moments;
    if (maker_ && round->moments.contains(*maker_)) of_input = round->moments[*maker_].data;
  }
  if (is_packed) return run(*launch, *round->packed, index, input, given, of_input, moments.data);
  // Its group will pack for it from the next call on, so a frozen copy would lie idle.
  auto* frozen = round != nullptr ? nullptr : nb::cast<FrozenPacks*>(self.attr("frozen_packs"));
  return run(*launch, *alone_.pack(frozen, launch->maps, constants, input).packed, 0, input, given, of_input,
             moments.data);
}

nb::object Layer::run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                      const Call& given, const void* input_moments, void* output_moments) {
  const Operand input = x.operand(launch.input);
  const bool is_new = given.buffer.is_none();
  const Operand output =
      is_new ? x.empty(launch.result_tuples) : TorchTensor(given.buffer).operand(launch.result);
  const Operand scratch = x.scratch(launch.scratch_bytes());
  Launch::Tensors tensors{.input = input.data,
                          .result = output.data,
                          .input_moments = input_moments,
                          .output_moments = output_moments,
                          .scratch = scratch.data};
  std::array<Operand, layers::most_residuals> residuals;
  for (std::size_t i = 0; i < launch.residuals.size(); ++i) {
    const nb::object residual = given.sides[i];
    residuals.at(i) = TorchTensor(residual).operand(launch.residuals[i].second);
    tensors.residuals[i] = residuals[i].data;
  }
  for (std::size_t i = 0; i < launch.item_vectors.step_count(); ++i) {
    const nb::object side = given.sides[launch.residuals.size() + i];
    tensors.modulation[i] = launch.item_vectors.checked(i, TorchTensor(side).memory(), x.memory());
  }
  const Stream stream = x.current_stream();
  {
    const auto released = release_gil_to_run(launch.bound);
    launch.run(packed, index, tensors, stream);
  }
  for (const nb::object& calls : calls_) calls[launch.variant] = calls[launch.variant] + nb::int_(1);
  // A compiler may have given the buffer other strides.
  if (!is_new && !output.tensor.is(given.buffer)) return given.buffer.attr("copy_")(output.tensor);
  return output.tensor;
}

}  // namespace convtune::python
