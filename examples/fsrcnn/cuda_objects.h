// Owners for the CUDA runtime's objects. Nothing here is specific to convtune.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace fsrcnn {

inline void check_cuda(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(status));
}

#define CHECK_CUDA(call) ::fsrcnn::check_cuda(call, #call)

template <auto destroy>
struct Destroy {
  template <class Object>
  void operator()(Object* object) const {
    destroy(object);
  }
};

template <class Pointer, auto destroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<destroy>>;

using DeviceArray = Owner<float*, cudaFree>;
using CudaStream = Owner<cudaStream_t, cudaStreamDestroy>;
using CudaEvent = Owner<cudaEvent_t, cudaEventDestroy>;
using CudaGraph = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;

inline DeviceArray allocate(std::size_t elements) {
  void* memory = nullptr;
  CHECK_CUDA(cudaMalloc(&memory, elements * sizeof(float)));
  return DeviceArray(static_cast<float*>(memory));
}

inline DeviceArray upload(const std::vector<float>& values, cudaStream_t stream) {
  DeviceArray array = allocate(values.size());
  CHECK_CUDA(cudaMemcpyAsync(array.get(), values.data(), values.size() * sizeof(float),
                             cudaMemcpyHostToDevice, stream));
  return array;
}

inline CudaStream make_stream() {
  cudaStream_t stream = nullptr;
  CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return CudaStream(stream);
}

inline CudaEvent make_event() {
  cudaEvent_t event = nullptr;
  CHECK_CUDA(cudaEventCreate(&event));
  return CudaEvent(event);
}

// The graph of what `queue_work` puts on the stream.
template <class Work>
CudaGraph capture(cudaStream_t stream, const Work& queue_work) {
  CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  queue_work();
  cudaGraph_t captured = nullptr;
  CHECK_CUDA(cudaStreamEndCapture(stream, &captured));
  const Owner<cudaGraph_t, cudaGraphDestroy> owner(captured);
  cudaGraphExec_t graph = nullptr;
  CHECK_CUDA(cudaGraphInstantiate(&graph, captured, 0));
  return CudaGraph(graph);
}

}  // namespace fsrcnn
