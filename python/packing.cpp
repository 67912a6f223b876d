#include "python/packing.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>

#include "python/bound_handle.h"
#include "runtime/packing/packed_batch.h"

namespace convtune {

constexpr auto enum_names(VectorOp) {
  return std::to_array<std::string_view>(
      {"add", "subtract", "multiply", "divide", "divide_by_root", "slope"});
}

namespace python {

// What the layers of one Dispatcher share.
struct Packings {
  explicit Packings(Device& device) : kernels(std::make_shared<PackKernels>(device)) {}

  std::shared_ptr<const PackKernels> kernels;
  std::map<std::tuple<const void*, DType, WeightLayout>, std::shared_ptr<PackingMap>> maps;
};

namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Step = std::tuple<std::string, std::optional<std::string>, bool, float>;
using Layer = std::pair<std::shared_ptr<PackingMap>, std::vector<Step>>;

template <class Enum>
Enum named(const std::string& name) {
  const auto found = from_name<Enum>(name);
  if (!found) throw InputError(fmt::format("'{}' is unknown. Use {}.", name, all_names<Enum>()));
  return *found;
}

// Only `allocate` may let go of the GIL. Python frees the Place, so the memory's owner needs no other care.
std::shared_ptr<PackingMap> packing_map(const BoundHandle& self, const std::string& dtype,
                                        const std::string& layout, const nb::callable& allocate) {
  const Place& place = *self.place;
  if (!place.packings) place.packings = std::make_shared<Packings>(*place.device);
  auto& maps = place.packings->maps;
  const std::tuple key{state_of(self.handle).packing.get(), named<DType>(dtype), named<WeightLayout>(layout)};
  if (const auto known = maps.find(key); known != maps.end()) return known->second;
  const Allocate from_python = [&](int64_t bytes) {
    auto [address, owner] = nb::cast<std::pair<Address, nb::object>>(allocate(bytes));
    return Buffer(at<std::byte>(address), [held = std::move(owner)](std::byte*) {});
  };
  const auto map =
      std::make_shared<PackingMap>(self.handle, std::get<DType>(key), std::get<WeightLayout>(key),
                                   place.packings->kernels, from_python, nullptr);
  return maps.try_emplace(key, map).first->second;
}

void make_batch(PackedBatch* self, const std::vector<Layer>& given) {
  std::vector<PackedBatch::Layer> layers;
  for (const auto& [map, steps] : given) {
    PackedBatch::Layer& layer = layers.emplace_back(PackedBatch::Layer{map});
    for (const auto& [op, type, per_channel, number] : steps) {
      layer.steps.push_back({named<VectorOp>(op), std::nullopt, per_channel, number});
      if (type) layer.steps.back().type = named<DType>(*type);
    }
  }
  new (self) PackedBatch(layers);
}

void pack(const PackedBatch& self, const std::vector<Address>& addresses, Address arena, Address stream) {
  std::vector<const void*> sources(addresses.size());
  std::ranges::transform(addresses, sources.begin(), at<const void>);
  self.pack(sources, at(arena), at(stream));
}

// The workspace has the handle's size.
void run(const PackedBatch& self, std::size_t index, const BoundHandle& handle, Address weights,
         Address arena, Address input, Address residual, Address output, Address workspace, Address stream) {
  const auto released = release_gil_to_run(handle);
  const Workspace scratch(at(workspace), handle.handle.workspace_bytes());
  self.run(index, handle.handle, at(weights), at(arena),
           {.input = at(input), .residual = at(residual), .output = at(output), .workspace = &scratch},
           at(stream));
}

}  // namespace

void bind_packing(nb::module_& module) {
  const nb::class_<PackingMap> map(module, "_PackingMap");
  module.def("packing_map", packing_map, "handle"_a, "dtype"_a, "layout"_a, "allocate"_a);
  nb::class_<PackedBatch>(module, "_PackedBatch")
      .def("__init__", make_batch, "layers"_a)
      .def_prop_ro("arena_bytes", &PackedBatch::arena_bytes)
      .def("pack", pack)
      .def("run", run);
}

}  // namespace python
}  // namespace convtune
