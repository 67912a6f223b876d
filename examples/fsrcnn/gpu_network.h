#pragma once

#include <convtune/dispatcher.h>

#include <string>
#include <vector>

#include "cuda_objects.h"
#include "model.h"

namespace fsrcnn {

// The model on the GPU, at one batch size.
class GpuNetwork {
 public:
  virtual ~GpuNetwork() = default;
  // Only queues work, so it can be captured in a graph.
  virtual void run(const float* images, float* output, cudaStream_t stream) const = 0;
};

// A handle for each layer.
class LayerByLayer final : public GpuNetwork {
 public:
  LayerByLayer(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
               cudaStream_t stream);

  void run(const float* images, float* output, cudaStream_t stream) const override;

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

// One handle for the whole. The tuner has chosen which of its layers share a kernel.
class AsOneChain final : public GpuNetwork {
 public:
  AsOneChain(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
             cudaStream_t stream);

  void run(const float* images, float* output, cudaStream_t stream) const override;

  const convtune::Choice& choice() const { return handle_.choice(); }

 private:
  struct Bias {
    std::string name;
    DeviceArray values;
  };

  convtune::Handle handle_;
  convtune::Workspace workspace_;
  convtune::PackedWeights weights_;
  std::vector<Bias> biases_;
};

}  // namespace fsrcnn
