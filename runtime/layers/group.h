#pragma once

#include <map>

#include "runtime/layers/packed.h"
#include "runtime/layers/tensor_view.h"

namespace convtune::layers {

// Layers that one launch packs, before any of them has seen its input. Use it from one thread at a time.
//
// Their kernels depend on their inputs' sizes. So it packs for those that they took when its first input last
// had this size, or else for the latest. A layer that needs another packs alone, and corrects the list.
class Group {
 public:
  explicit Group(std::vector<Constants> layers) : layers_(std::move(layers)) {}

  // For the layers to correct.
  std::shared_ptr<Maps> expected(const CallKey& first_input);
  // Null if no layer has a map.
  std::shared_ptr<const Packed::Layout> layout(const Maps& maps);

 private:
  std::vector<Constants> layers_;
  std::map<CallKey, std::shared_ptr<Maps>> expected_;
  std::map<std::pair<int64_t, int64_t>, std::shared_ptr<Maps>> latest_;  // by device
  std::map<Maps, std::shared_ptr<const Packed::Layout>> layouts_;
};

}  // namespace convtune::layers
