// One call of one layer. Without a CUDA graph a model waits for the host, so this path runs no Python.
#pragma once

#include "python/handles/bound_handle.h"
#include "python/layers/group.h"
#include "runtime/layers/launch.h"

namespace convtune::python {

// With what Python needs of it in each call.
struct Launch : layers::Launch {
  // `allocate` is an AllocateLasting with its device given.
  Launch(const BoundHandle& layer, layers::ItemVectors of_items, const Constants& constants,
         layers::OutputRange range, const nanobind::callable& allocate, const BoundHandle* quantizer);

  BoundHandle bound;
  nanobind::object variant;
  ArrangementTuples result_tuples;
};

// The tensors of one call.
struct Call {
  nanobind::handle x, sides, constants;  // `sides` has the residuals, and then what modulates the input
  nanobind::handle buffer;               // that takes the output and is returned, or None for a new one
  std::optional<Flags> flags;            // if the caller has them at hand
};

// The base of Python's Layer, whose methods it calls for all that is rare: `load` for a new size, `tell`
// while its owner watches, and `without_kernel`.
class Layer {
 public:
  // `calls` is a Counter, by variant.
  // The layer number `maker` of its Group makes its input, and may give the moments of that.
  Layer(Constants constants, nanobind::object calls, std::optional<std::size_t> maker)
      : alone_(std::vector{std::move(constants)}), calls_(std::move(calls)), maker_(maker) {}

  // This is layer number `index` of the Group that made `round`. With none, it packs by itself.
  nanobind::object call(nanobind::handle self, const Call& given, const Round* round, std::size_t index);

 private:
  nanobind::object run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                       const Call& given, const void* input_moments, void* output_moments);

  Group alone_;
  nanobind::object calls_;
  std::optional<std::size_t> maker_;
  std::map<CallKey, nanobind::object> verdicts_;  // a Launch, or why PyTorch runs the layer
};

}  // namespace convtune::python
