#include "python/layers/layer.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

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
  const DType type = constants.weight_type;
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

Launch::Launch(const BoundHandle& bound, const Constants& constants, bool channels_last,
               const nb::callable& allocate)
    : handle(bound),
      map(packing_map(bound, constants, allocate)),
      variant(nb::cast(bound.handle.choice().variant)) {
  std::vector<int64_t> size = bound.handle.output_shape(), strides(size.size());
  std::exclusive_scan(size.rbegin(), size.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  if (channels_last) {
    for (auto* axes : {&size, &strides}) std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  }
  output_size = nb::tuple(nb::cast(size));
  output_strides = nb::tuple(nb::cast(strides));
}

nb::object Layer::call(nb::handle self, nb::handle x, nb::handle residual, nb::handle constants,
                       const Round* round, std::size_t index) {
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
  if (launch == nullptr) return self.attr("without_kernel")(verdict, x, residual, constants);
  if (round != nullptr && round->packed && round->packed->serves(index, *launch->map))
    return run(*launch, *round->packed, index, input, residual);
  // Its group will pack for it from the next call on, so a frozen copy would lie idle.
  auto* frozen = round != nullptr ? nullptr : nb::cast<FrozenPacks*>(owner.attr("frozen_packs"));
  return run(*launch, *alone_.pack(frozen, {launch->map}, constants, input).packed, 0, input, residual);
}

nb::object Layer::run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                      nb::handle residual) {
  const Operand input = x.operand(channels_last_);
  const Operand added = residual.is_none() ? Operand() : TorchTensor(residual).operand(channels_last_);
  const Operand output = x.empty(launch.output_size, launch.output_strides);
  const Handle& handle = launch.handle.handle;
  const auto needed = static_cast<int64_t>(handle.workspace_bytes());
  // On the CPU, PyTorch aligns to only 64 bytes.
  const Operand scratch = needed > 0 ? x.bytes(needed + workspace_alignment) : Operand();
  const Workspace workspace(at(round_up(reinterpret_cast<int64_t>(scratch.data), workspace_alignment)),
                            needed);
  const Stream stream = x.current_stream();
  {
    const auto released = release_gil_to_run(launch.handle);
    packed.run(index, handle,
               {.input = input.data, .residual = added.data, .output = output.data, .workspace = &workspace},
               stream);
  }
  calls_[launch.variant] = calls_[launch.variant] + nb::int_(1);
  return output.tensor;
}

}  // namespace convtune::python
