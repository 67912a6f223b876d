// The dispatcher among threads, streams, graphs and contexts. This file also runs under ThreadSanitizer.

#include <gtest/gtest.h>

#include <thread>

#include "device/cuda/cuda_device.h"
#include "tests/runtime/on_gpu.h"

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

class DispatchOnGpu : public OnGpu {};

CUcontext current_context() {
  CUcontext context = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &context);
  return context;
}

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

  const CapturedGraph graph(stream, [&] { handle.run(layer.operands(packed), stream); });
  EXPECT_EQ(layer.output(stream), std::vector<double>(layer.expected().size()));

  graph.launch();
  EXPECT_EQ(layer.output(stream), layer.expected());
  packed.refill(retrained.weights(), stream);
  graph.launch();
  EXPECT_EQ(layer.output(stream), layer.expected_with_weights_of(retrained));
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
  EXPECT_EQ(current_context(), own);
  CUDA_CALL(cuCtxDestroy, own);
}

// A second context on the one GPU is to the driver what a second GPU is.
TEST_F(DispatchOnGpu, RunsInItsOwnContextWhicheverIsCurrent) {
  stored->store(conv(8), {{"generic"}});
  const Dispatcher dispatcher = stored->open();
  const auto run_and_stay_in = [&](CUcontext context, int length) {
    const TestLayer layer(stored->device(), conv(length));
    const Handle handle = dispatcher.resolve(conv(length));
    EXPECT_EQ(layer.run(handle, handle.pack(layer.weights(), nullptr), nullptr), layer.expected());
    EXPECT_EQ(current_context(), context);
  };
  std::jthread([&] { run_and_stay_in(nullptr, 8); }).join();

  CUdevice gpu = 0;
  CUcontext other = nullptr;
  CUDA_CALL(cuCtxGetDevice, &gpu);
  CUDA_CALL(cuCtxCreate, &other, nullptr, 0, gpu);
  run_and_stay_in(other, 9);
  CUDA_CALL(cuCtxDestroy, other);
}

TEST_F(DispatchOnGpu, ServesTwoGpusFromOneThread) {
  if (cuda_device_count() < 2 || cuda_device_info(1).compute_capability != stored->gpu().compute_capability) {
    GTEST_SKIP() << "needs two GPUs of one architecture";
  }
  stored->store(conv(8), {{"generic"}});
  for (const std::string name : {"cuda:1", "cuda:0"}) {
    const std::unique_ptr<Device> device = open_device(name);
    const TestLayer layer(*device, conv(8));
    const Handle handle = Dispatcher(stored->path(), {.device = name}).resolve(conv(8));
    EXPECT_EQ(layer.run(handle, handle.pack(layer.weights(), nullptr), nullptr), layer.expected());
  }
}

TEST_F(DispatchOnGpu, CodeThatTheDriverRefusesIsAMiss) {
  const auto for_another_major = [&](Plan& plan) {
    const char* target = stored->gpu().compute_capability / 10 == 8 ? "sm_90" : "sm_80";
    plan.modules[0].binary = compile(make_job(plan.modules[0].source, builtin_kernel_files(), target));
  };
  stored->store(conv(8), {{"mislabelled", 1, Sizing::generic, for_another_major}, {"sound", 2}});
  EXPECT_EQ(stored->open().resolve(conv(8)).choice().match, Choice::Match::runner_up);
}

}  // namespace
}  // namespace convtune::testing_runtime
