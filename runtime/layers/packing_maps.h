#pragma once

#include <map>

#include "runtime/layers/constants.h"

namespace convtune::layers {

// The PackingMaps of one Dispatcher's layers. Sizes that run one kernel share one.
class PackingMaps {
 public:
  explicit PackingMaps(Device& device) : kernels_(std::make_shared<PackKernels>(device)) {}

  // A new one waits for the stream. Another thread may call this while `allocate` runs, but at no other time.
  // A chain has one for each stage.
  std::shared_ptr<const PackingMap> of(const Handle& handle, const Constants& constants,
                                       const Allocate& allocate, Stream stream, int stage = 0);

 private:
  std::shared_ptr<const PackKernels> kernels_;
  std::map<std::tuple<const void*, int, DType, WeightLayout>, std::shared_ptr<const PackingMap>> maps_;
};

}  // namespace convtune::layers
