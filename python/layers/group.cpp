#include "python/layers/group.h"

namespace convtune::python {

namespace nb = nanobind;

Round Group::begin(FrozenPacks& frozen, const TorchTensor& first_input, nb::handle constants, Flags flags) {
  std::shared_ptr<Maps> maps = expected(first_input.key(flags));
  Round round = pack(&frozen, *maps, constants, first_input);
  round.expected = std::move(maps);
  round.flags = flags;
  return round;
}

Round Group::pack(FrozenPacks* frozen, const Maps& maps, nb::handle constants, const TorchTensor& input) {
  auto of_maps = layout(maps);
  if (!of_maps) return {};
  const auto packed = std::make_shared<Packed>(std::move(of_maps), constants, input);
  if (const auto kept = frozen != nullptr ? frozen->keep(packed) : nullptr) return {kept, true};
  packed->fill(input.bytes(packed->arena_bytes()).tensor);
  return {packed};
}

}  // namespace convtune::python
