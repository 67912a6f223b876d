#include "python/layers/group.h"

#include <algorithm>

namespace convtune::python {

namespace nb = nanobind;

Round Group::begin(FrozenPacks& frozen, const TorchTensor& first_input, nb::handle constants, Flags flags) {
  const CallKey key = first_input.key(flags);
  std::shared_ptr<Maps>& expected = expected_[key];
  if (!expected) {
    std::shared_ptr<Maps>& latest = latest_[{key[0], key[1]}];
    latest = expected = latest ? std::make_shared<Maps>(*latest) : std::make_shared<Maps>(layers_.size());
  }
  const bool runs_any = std::ranges::any_of(*expected, [](const auto& map) { return map != nullptr; });
  Round round = runs_any ? pack(&frozen, *expected, constants, first_input) : Round();
  round.expected = expected;
  round.flags = flags;
  return round;
}

Round Group::pack(FrozenPacks* frozen, const Maps& maps, nb::handle constants, const TorchTensor& input) {
  std::shared_ptr<const Packed::Layout>& layout = layouts_[maps];
  if (!layout) layout = std::make_shared<Packed::Layout>(maps, layers_);
  const auto packed = std::make_shared<Packed>(layout, constants, input);
  if (const auto kept = frozen != nullptr ? frozen->keep(packed) : nullptr) return {kept, true};
  packed->fill(input.bytes(packed->arena_bytes()).tensor);
  return {packed};
}

}  // namespace convtune::python
