// The dispatcher among threads, streams, graphs and contexts. This file also runs under ThreadSanitizer.

#include <gtest/gtest.h>

#include <thread>

#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "tests/runtime/stored_layers.h"

namespace convtune::testing_runtime {
namespace {

// Each thread resolves sizes of its own and sizes that others want too, with one set of packed weights.
void run_from_eight_threads(StoredLayers& stored, Stream stream) {
  stored.store(conv(8), {{"generic"}});
  const Dispatcher dispatcher = stored.open({.nvtx = true});
  const TestLayer owner(stored.device(), conv(8));
  const PackedWeights packed = dispatcher.resolve(conv(8)).pack(owner.weights(), stream);
  stored.device().synchronize(stream);

  std::vector<std::jthread> threads(8);
  for (int t = 0; t < 8; ++t) {
    threads[t] = std::jthread([&, t] {
      stored.device().bind_thread();
      for (int length = 8 + t; length < 24 + t; ++length) {
        const TestLayer layer(stored.device(), conv(length), t);
        EXPECT_EQ(layer.run(dispatcher.resolve(conv(length)), packed, stream),
                  layer.expected_with_weights_of(owner));
        EXPECT_LE(dispatcher.misses().size(), 22);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(dispatcher.misses().size(), 22);
}

TEST(DispatchOnHost, ServesEightThreads) {
  StoredLayers stored;
  run_from_eight_threads(stored, nullptr);
}

class DispatchOnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      stored.emplace("cuda");
    } catch (const InputError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::optional<StoredLayers> stored;
};

TEST_F(DispatchOnGpu, ServesEightThreadsOnTheirDefaultStreams) {
  run_from_eight_threads(*stored, CU_STREAM_PER_THREAD);
}

TEST_F(DispatchOnGpu, ACapturedGraphSeesRefilledWeights) {
  stored->store(conv(8), {{"generic"}});
  const Handle handle = stored->open().resolve(conv(8));
  const TestLayer layer(stored->device(), conv(8), 1);
  const TestLayer retrained(stored->device(), conv(8), 2);
  auto* stream = static_cast<CUstream>(stored->device().stream());
  PackedWeights packed = handle.pack(layer.weights(), stream);

  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  CUDA_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  handle.run(layer.operands(packed), stream);
  CUDA_CALL(cuStreamEndCapture, stream, &graph);
  CUDA_CALL(cuGraphInstantiateWithFlags, &replay, graph, 0);
  EXPECT_EQ(layer.output(stream), std::vector<double>(layer.expected().size()));

  CUDA_CALL(cuGraphLaunch, replay, stream);
  EXPECT_EQ(layer.output(stream), layer.expected());
  packed.refill(retrained.weights(), stream);
  CUDA_CALL(cuGraphLaunch, replay, stream);
  EXPECT_EQ(layer.output(stream), layer.expected_with_weights_of(retrained));
  CUDA_CALL(cuGraphExecDestroy, replay);
  CUDA_CALL(cuGraphDestroy, graph);
}

TEST_F(DispatchOnGpu, WorksInAContextOfTheCallersOwnAndLeavesItCurrent) {
  stored->store(conv(8), {{"generic"}});
  CUdevice gpu = 0;
  CUcontext own = nullptr;
  CUDA_CALL(cuCtxGetDevice, &gpu);
  CUDA_CALL(cuCtxCreate, &own, nullptr, 0, gpu);
  {
    const std::unique_ptr<Device> device = open_current_cuda_device();
    const TestLayer layer(*device, conv(8));
    const Handle handle = stored->open().resolve(conv(8));
    EXPECT_EQ(layer.run(handle, handle.pack(layer.weights(), nullptr), nullptr), layer.expected());
  }
  CUcontext current = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &current);
  EXPECT_EQ(current, own);
  CUDA_CALL(cuCtxDestroy, own);
}

}  // namespace
}  // namespace convtune::testing_runtime
