#include "python/layers/bindings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "ops/spec.h"
#include "python/layers/layer.h"
#include "python/layers/weight_gradient.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

template <class T>
T field(nb::handle form, const char* name) {
  return nb::cast<T>(form.attr(name));
}

Constants constants_of(nb::handle form) {
  return {field<std::optional<std::string>>(form, "weight_dtype"), field<bool>(form, "weights_channels_last"),
          field<std::vector<Constants::NamedStep>>(form, "steps")};
}

std::optional<layers::Fp8Input::Quantizer> quantizer_of(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(given)) return parse_spec(nb::cast<std::string>(given));
  return nb::cast<const BoundHandle&>(given).handle;
}

void make_launch(Launch* self, const BoundHandle& handle, const BoundHandle* norm, nb::handle form,
                 const nb::callable& allocate, nb::handle quantizer) {
  const auto pitches = field<std::vector<int64_t>>(form, "pitches");
  const layers::OutputRange range{field<int64_t>(form, "first_channel"), pitches.empty() ? 0 : pitches[1],
                                  field<int64_t>(form, "earlier_frames")};
  layers::ItemVectors vectors(
      state_of(handle.handle).problem(), norm != nullptr ? std::optional(norm->handle) : std::nullopt,
      layers::item_steps(field<std::vector<std::pair<std::string, std::string>>>(form, "modulation")));
  new (self) Launch(handle, std::move(vectors), constants_of(form), range, allocate, quantizer_of(quantizer));
}

std::vector<Constants> constants_of_each(const nb::iterable& forms) {
  std::vector<Constants> members;
  for (const nb::handle form : forms) members.push_back(constants_of(form));
  return members;
}

Launch chain_launch(const BoundHandle& handle, const nb::iterable& forms, const nb::callable& allocate) {
  return {handle, packing_maps_of_stages(handle, constants_of_each(forms), allocate)};
}

void make_group(Group* self, const nb::iterable& forms) { new (self) Group(constants_of_each(forms)); }

void make_layer(Layer* self, const nb::iterable& forms, std::vector<nb::object> calls) {
  new (self) Layer(constants_of_each(forms), std::move(calls),
                   field<std::optional<std::size_t>>(*forms.begin(), "maker"));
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
                nb::handle buffer, const Round* round, std::size_t index, std::optional<Flags> flags) {
  return self.p->call(self.h, {x, sides, constants, buffer, flags}, round, index);
}

}  // namespace

void bind_layers(nb::module_& module) {
  nb::class_<Launch>(module, "_Launch")
      .def("__init__", make_launch, "handle"_a, "norm"_a.none(), "form"_a, "allocate"_a,
           "quantizer"_a.none() = nb::none())
      .def_ro("variant", &Launch::variant)
      .def_prop_ro("gives_moments", [](const Launch& self) { return self.moments_bytes > 0; });
  module.def("chain_launch", chain_launch, "handle"_a, "forms"_a, "allocate"_a);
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
           "round"_a.none() = nb::none(), "index"_a = 0, "flags"_a.none() = nb::none());
  nb::class_<WeightGradient>(module, "_WeightGradient")
      .def(nb::init<const BoundHandle&>())
      .def_prop_ro("variant", &WeightGradient::variant)
      .def("__call__", &WeightGradient::run, "x"_a, "gradient"_a, "of_weights"_a, "of_bias"_a.none());
}

}  // namespace convtune::python
