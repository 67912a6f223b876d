#include "gpu_network.h"

namespace fsrcnn {

LayerByLayer::LayerByLayer(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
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

void LayerByLayer::run(const float* images, float* output, cudaStream_t stream) const {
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

AsOneChain::AsOneChain(const convtune::Dispatcher& dispatcher, const std::vector<Layer>& model, int batch,
                       cudaStream_t stream)
    : handle_(dispatcher.resolve(chain_spec(model, batch), {.name = "FSRCNN"})),
      workspace_(handle_.allocate_workspace()) {
  std::vector<DeviceArray> uploaded;
  std::vector<convtune::Weights> stages;
  for (const Layer& layer : model) {
    stages.push_back({.data = uploaded.emplace_back(upload(layer.weights, stream)).get()});
    biases_.push_back({"bias_" + std::to_string(stages.size()), upload(layer.bias, stream)});
  }
  weights_ = handle_.pack_stages(stages, stream);
  CHECK_CUDA(cudaStreamSynchronize(stream));
}

void AsOneChain::run(const float* images, float* output, cudaStream_t stream) const {
  convtune::Operands operands{
      .input = images, .weights = &weights_, .output = output, .workspace = &workspace_};
  for (const Bias& bias : biases_) operands.named.push_back({bias.name, bias.values.get()});
  handle_.run(operands, stream);
}

}  // namespace fsrcnn
