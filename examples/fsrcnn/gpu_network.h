#pragma once

#include <convtune/dispatcher.h>

#include <vector>

#include "cuda_objects.h"
#include "model.h"

namespace fsrcnn {

// The model on the GPU, at one batch size.
class GpuNetwork {
 public:
  GpuNetwork(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
             cudaStream_t stream);

  // Only queues work, so it can be captured in a graph.
  void run(const float* images, float* output, cudaStream_t stream) const;

  const convtune::Choice& choice(std::size_t layer) const { return stages_[layer].handle.choice(); }

 private:
  struct Stage {
    convtune::Handle handle;
    convtune::PackedWeights weights;
    DeviceArray bias;
    DeviceArray activations;  // null for the last layer
  };

  std::vector<Stage> stages_;
  convtune::Workspace workspace_;
};

}  // namespace fsrcnn
