#include "python/layers/bindings.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/layers/layer.h"
#include "python/layers/weight_gradient.h"

namespace convtune {

constexpr auto enum_names(VectorOp) {
  return std::to_array<std::string_view>({"add", "subtract", "multiply", "divide", "divide_by_root"});
}

namespace python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

template <class Enum>
Enum named(const std::string& name) {
  const auto found = from_name<Enum>(name);
  if (!found) throw InputError(fmt::format("'{}' is unknown. Use {}.", name, all_names<Enum>()));
  return *found;
}

template <class T>
T field(nb::handle form, const char* name) {
  return nb::cast<T>(form.attr(name));
}

Constants constants_of(nb::handle form) {
  using Step = std::tuple<std::string, std::optional<std::string>, bool, float>;
  Constants constants{.weights_channels_last = field<bool>(form, "weights_channels_last")};
  if (const auto type = field<std::optional<std::string>>(form, "weight_dtype"))
    constants.weight_type = stored_as(named<Arithmetic>(*type));
  for (const auto& [op, type, per_channel, number] : field<std::vector<Step>>(form, "steps")) {
    // Any other name is that of an activation's tensor, which the batch checks.
    const bool is_before = op.starts_with("in_");
    const std::optional<VectorOp> arithmetic = from_name<VectorOp>(op.substr(is_before ? 3 : 0));
    constants.steps.push_back({arithmetic.value_or(VectorOp{}), std::nullopt, per_channel, number,
                               arithmetic ? "" : op, is_before});
    if (type) constants.steps.back().type = stored_as(named<Arithmetic>(*type));
  }
  return constants;
}

void make_launch(Launch* self, const BoundHandle& handle, const BoundHandle* norm, nb::handle form,
                 const nb::callable& allocate) {
  const auto pitches = field<std::vector<int64_t>>(form, "pitches");
  const OutputRange range{field<int64_t>(form, "first_channel"), pitches.empty() ? 0 : pitches[1],
                          field<int64_t>(form, "earlier_frames")};
  std::vector<ItemStep> steps;
  for (const auto& [op, type] : field<std::vector<std::pair<std::string, std::string>>>(form, "modulation"))
    steps.push_back({.op = named<VectorOp>(op), .type = stored_as(named<Arithmetic>(type))});
  ItemVectors vectors(state_of(handle.handle).problem(),
                      norm != nullptr ? std::optional(*norm) : std::nullopt, std::move(steps));
  new (self) Launch(handle, std::move(vectors), constants_of(form), range, allocate);
}

void make_group(Group* self, const nb::iterable& forms) {
  std::vector<Constants> layers;
  for (const nb::handle form : forms) layers.push_back(constants_of(form));
  new (self) Group(std::move(layers));
}

void make_layer(Layer* self, nb::handle form, nb::object calls) {
  new (self) Layer(constants_of(form), std::move(calls), field<std::optional<std::size_t>>(form, "maker"));
}

Round begin(Group& self, FrozenPacks& frozen, nb::handle first_input, nb::handle constants, Flags flags) {
  return self.begin(frozen, TorchTensor(first_input), constants, flags);
}

nb::object passing_arena(const Round& self) {
  return self.packed && !self.is_frozen ? self.packed->arena() : nb::none();
}

nb::object moments_of(const Round& self, std::size_t layer) {
  return self.moments.contains(layer) ? self.moments.at(layer).tensor : nb::none();
}

nb::object call(nb::pointer_and_handle<Layer> self, nb::handle x, nb::handle sides, nb::handle constants,
                nb::handle buffer, const Round* round, std::size_t index) {
  return self.p->call(self.h, {x, sides, constants, buffer}, round, index);
}

}  // namespace

void bind_layers(nb::module_& module) {
  nb::class_<Launch>(module, "_Launch")
      .def("__init__", make_launch, "handle"_a, "norm"_a.none(), "form"_a, "allocate"_a)
      .def_ro("variant", &Launch::variant)
      .def_prop_ro("gives_moments", [](const Launch& self) { return self.moments_bytes > 0; });
  nb::class_<FrozenPacks>(module, "_FrozenPacks")
      .def(nb::init<AllocateLasting>())
      .def("refresh", &FrozenPacks::refresh);
  nb::class_<Round>(module, "_Round")
      .def_prop_ro("passing_arena", passing_arena)
      .def("moments_of", moments_of);
  nb::class_<Group>(module, "_Group").def("__init__", make_group).def("begin", begin);
  nb::class_<Layer>(module, "_Layer")
      .def("__init__", make_layer)
      .def("__call__", call, "x"_a, "sides"_a, "constants"_a, "buffer"_a.none() = nb::none(),
           "round"_a.none() = nb::none(), "index"_a = 0);
  nb::class_<WeightGradient>(module, "_WeightGradient")
      .def(nb::init<const BoundHandle&>())
      .def_prop_ro("variant", &WeightGradient::variant)
      .def("__call__", &WeightGradient::run, "x"_a, "gradient"_a, "of_weights"_a, "of_bias"_a.none());
}

}  // namespace python
}  // namespace convtune
