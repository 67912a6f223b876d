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
         layers::OutputRange range, const nanobind::callable& allocate,
         const std::optional<layers::Fp8Input::Quantizer>& quantizer);

  // Of a chain.
  Launch(const BoundHandle& chain, const Maps& of_stages);

  Maps maps;  // of each stage; a layer has only `map`
  BoundHandle bound;
  nanobind::object variant;
  ArrangementTuples result_tuples;
};

Maps packing_maps_of_stages(const BoundHandle& chain, const std::vector<Constants>& stages,
                            const nanobind::callable& allocate);

// The tensors of one call.
struct Call {
  nanobind::handle x, sides, constants;  // `sides` has the residuals, and then what modulates the input
  nanobind::handle buffer;               // that takes the output and is returned, or None for a new one
  std::optional<Flags> flags;            // if the caller has them at hand
};

// The base of Python's Layer and Chain, whose methods it calls for all that is rare: `load` for a new size,
// `tell` while its owner watches, and a Layer's `without_kernel` or a Chain's `apart`.
class Layer {
 public:
  // Each stage has its constants, and a Counter of its calls by variant.
  // The layer number `maker` of its Group makes its input, and may give the moments of that.
  Layer(std::vector<Constants> stages, std::vector<nanobind::object> calls, std::optional<std::size_t> maker)
      : alone_(std::move(stages)), calls_(std::move(calls)), maker_(maker) {}

  // Its first stage is layer number `index` of the Group that made `round`. With none, it packs by itself.
  nanobind::object call(nanobind::handle self, const Call& given, const Round* round, std::size_t index);

 private:
  nanobind::object run(const Launch& launch, const Packed& packed, std::size_t index, const TorchTensor& x,
                       const Call& given, const void* input_moments, void* output_moments);

  Group alone_;
  std::vector<nanobind::object> calls_;
  std::optional<std::size_t> maker_;
  std::map<CallKey, nanobind::object> verdicts_;  // a Launch, or why PyTorch runs the layer
};

}  // namespace convtune::python
