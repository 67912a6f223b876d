#pragma once

#include <vector>

#include "ops/workload.h"

namespace convtune {

// An empty list changes nothing, one value replaces the layer's, and several give a copy of the layer each.
struct Overrides {
  std::vector<int64_t> batches;
  std::vector<Arithmetic> dtypes;
  std::vector<Layout> layouts;
  bool training = false;  // adds the gradients of each conv and deconv, as stem.dgrad and stem.wgrad
};

// Copies are told apart by a suffix on their names, as in stem.n8.f16. Throws InputError.
std::vector<Layer> apply_overrides(std::vector<Layer> layers, const Overrides& overrides);

}  // namespace convtune
