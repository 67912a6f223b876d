// The dispatcher among threads, streams, graphs and contexts. This file also runs under ThreadSanitizer.

#include <gtest/gtest.h>

#include <barrier>
#include <thread>

#include "device/cuda/cuda_device.h"
#include "device/open_device.h"
#include "plan/execution/executable.h"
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

// Two threads capture and one runs, each for the first time, and all in turns while both captures are open.
void capture_beside_a_run(const Handle& handle) {
  constexpr int threads = 3, runs = 2;
  std::barrier step(threads);
  const auto call = [&](unsigned seed, bool captures) {
    const std::unique_ptr<Device> device = open_device("cuda");
    device->bind_thread();
    auto* stream = static_cast<CUstream>(device->stream());
    const TestLayer layer(*device, handle.spec(), seed);
    const PackedWeights packed = handle.pack(layer.weights(), stream);
    const Workspace workspace = handle.allocate_workspace();
    Operands operands = layer.operands(packed);
    operands.workspace = &workspace;
    device->synchronize(stream);
    step.arrive_and_wait();
    const auto run_in_step = [&] {
      for (int i = 0; i < runs; ++i) {
        step.arrive_and_wait();
        EXPECT_NO_THROW(handle.run(operands, stream));
      }
      step.arrive_and_wait();
    };
    std::optional<CapturedGraph> graph;
    if (captures) {
      EXPECT_NO_THROW(graph.emplace(stream, run_in_step));
    } else {
      run_in_step();
    }
    step.arrive_and_wait();
    if (graph) {
      EXPECT_EQ(layer.output(stream), std::vector<double>(layer.output(stream).size()));
      graph->launch();
    }
    EXPECT_EQ(layer.output(stream), layer.expected()) << (captures ? "captured" : "run");
  };
  std::vector<std::jthread> callers;
  callers.reserve(threads);
  for (unsigned t = 0; t < threads; ++t) callers.emplace_back(call, t, t > 0);
}

TEST_F(DispatchOnGpu, ThreadsCaptureAndRunCudnnAtOnce) {
  const Dispatcher dispatcher = stored->open();
  for (const std::string rest : {"groups=4 layout=nchw", "layout=nhwc"}) {
    const Handle handle = dispatcher.resolve("conv n=8 c=64 in=28x28 k=64 filter=3 pad=1 bias=1 " + rest);
    ASSERT_EQ(handle.choice().match, Choice::Match::heuristic);
    capture_beside_a_run(handle);
  }
}

TEST_F(DispatchOnGpu, ThreadsCaptureAndRunCublasLtAtOnce) {
  const std::string spec = "conv n=2 c=64 in=14x14 k=16 filter=3 pad=1 bias=1";
  const auto as_gemm_reduce = [&](Plan& plan) {
    const Variant& variant = find_variant("gemm_reduce");
    const Target target{parse_spec(spec), stored->device().info()};
    plan = variant.plan(target, variant.configs(target, &stored->device()).configs.at(0));
    compile_modules(plan, builtin_kernel_files());
    plan = Executable(plan, target.problem, stored->device(), nullptr).plan();
  };
  stored->store(spec, {{"gemm_reduce", 1, Sizing::fixed, as_gemm_reduce}});
  capture_beside_a_run(stored->open({.strict = true}).resolve(spec));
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
