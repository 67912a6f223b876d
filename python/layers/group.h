#pragma once

#include <map>

#include "python/layers/frozen_packs.h"

namespace convtune::python {

// What a Group hands to its layers in one call.
struct Round {
  std::shared_ptr<const Packed> packed;  // null if no layer is expected to run a kernel
  bool is_frozen = false;
  std::shared_ptr<Maps> expected{};  // for the layers to correct
  Flags flags{};
  mutable std::map<std::size_t, Operand> moments{};  // of the outputs of those that have given them so far
};

// Layers that one launch packs, before any of them has seen its input.
//
// Their kernels depend on their inputs' sizes. So it packs for those that they took when its first input last
// had this size, or else for the latest. A layer that needs another packs alone, and corrects the list.
class Group {
 public:
  explicit Group(std::vector<Constants> layers) : layers_(std::move(layers)) {}

  Round begin(FrozenPacks& frozen, const TorchTensor& first_input, nanobind::handle constants, Flags flags);
  // Nothing is frozen if that is null.
  Round pack(FrozenPacks* frozen, const Maps& maps, nanobind::handle constants, const TorchTensor& input);

 private:
  std::vector<Constants> layers_;
  std::map<CallKey, std::shared_ptr<Maps>> expected_;
  std::map<std::pair<int64_t, int64_t>, std::shared_ptr<Maps>> latest_;  // by device
  std::map<Maps, std::shared_ptr<const Packed::Layout>> layouts_;
};

}  // namespace convtune::python
