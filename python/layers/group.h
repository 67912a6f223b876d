#pragma once

#include <map>

#include "python/layers/frozen_packs.h"
#include "runtime/layers/group.h"

namespace convtune::python {

using layers::Constants;
using layers::Maps;

// What a Group hands to its layers in one call.
struct Round {
  std::shared_ptr<const Packed> packed;  // null if no layer is expected to run a kernel
  bool is_frozen = false;
  std::shared_ptr<Maps> expected{};  // for the layers to correct
  Flags flags{};
  mutable std::map<std::size_t, Operand> moments{};  // of the outputs of those that have given them so far
};

// With PyTorch's tensors, and the packs that `freeze` keeps.
class Group : layers::Group {
 public:
  using layers::Group::Group;

  Round begin(FrozenPacks& frozen, const TorchTensor& first_input, nanobind::handle constants, Flags flags);
  // Nothing is frozen if that is null. Nothing is packed if no layer has a map.
  Round pack(FrozenPacks* frozen, const Maps& maps, nanobind::handle constants, const TorchTensor& input);
};

}  // namespace convtune::python
