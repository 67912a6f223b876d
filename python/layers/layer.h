// One call of one layer. Without a CUDA graph a model waits for the host, so this path runs no Python.
#pragma once

#include "python/handles/bound_handle.h"
#include "python/layers/group.h"

namespace convtune::python {

// All that the size of a call settles.
struct Launch {
  // `allocate` is an AllocateLasting with its device given.
  Launch(const BoundHandle& bound, const Constants& constants, bool channels_last,
         const nanobind::callable& allocate);

  BoundHandle handle;
  std::shared_ptr<const PackingMap> map;
  nanobind::object variant, output_size, output_strides;
};

// The base of Python's Layer, whose methods it calls for all that is rare: `load` for a new size, `tell`
// while its owner watches, and `without_kernel`.
class Layer {
 public:
  // `calls` is a Counter, by variant.
  Layer(Constants constants, bool channels_last, nanobind::object calls)
      : alone_({std::move(constants)}), channels_last_(channels_last), calls_(std::move(calls)) {}

  // This is layer number `index` of the Group that made `round`. With none, it packs by itself.
  nanobind::object call(nanobind::handle self, nanobind::handle x, nanobind::handle residual,
                        nanobind::handle constants, const Round* round, std::size_t index);

 private:
  nanobind::object run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                       nanobind::handle residual);

  Group alone_;
  bool channels_last_;
  nanobind::object calls_;
  std::map<CallKey, nanobind::object> verdicts_;  // a Launch, or why PyTorch runs the layer
};

}  // namespace convtune::python
