#include "gpu_network.h"

namespace fsrcnn {

GpuNetwork::GpuNetwork(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
                       cudaStream_t stream) {
  for (const Layer& layer : model) {
    const convtune::Handle handle = dispatcher.resolve(layer.spec(batch), {.name = layer.name});

    const DeviceArray weights = upload(layer.weights, stream);
    stages_.push_back({handle, handle.pack({.data = weights.get()}, stream), upload(layer.bias, stream)});
    CHECK_CUDA(cudaStreamSynchronize(stream));  // the unpacked weights can go once the packing has run

    if (&layer != &model.back()) stages_.back().activations = allocate(layer.out_elements(batch));
    // The layers run one after another, so the largest workspace serves them all.
    if (handle.workspace_bytes() > workspace_.bytes()) workspace_ = handle.allocate_workspace();
  }
}

void GpuNetwork::run(const float* images, float* output, cudaStream_t stream) const {
  const float* input = images;
  for (const Stage& stage : stages_) {
    float* result = stage.activations ? stage.activations.get() : output;
    stage.handle.run({.input = input,
                      .weights = &stage.weights,
                      .bias = stage.bias.get(),
                      .output = result,
                      .workspace = &workspace_},
                     stream);
    input = result;
  }
}

}  // namespace fsrcnn
