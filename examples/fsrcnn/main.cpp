// Runs the whole of FSRCNN through the dispatcher, checks it against the CPU, and times it.
//
//     convtune tune fsrcnn fsrcnn_chains --thorough
//     fsrcnn_example [DATABASE]

#include <convtune/dispatcher.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>

#include "cuda_objects.h"
#include "gpu_network.h"
#include "model.h"

namespace fsrcnn {
namespace {

// Relative to the largest output. Single precision stays well inside it; TF32 would not.
constexpr double tolerance = 2e-5;

struct Way {
  const char* label;
  const char* variant;  // restricts the dispatcher
};
constexpr std::array ways{Way{"winners", ""}, Way{"all gemm_reduce", "gemm_reduce"},
                          Way{"all cudnn", "cudnn"}};

// One batch of images on the GPU, with room for the output, and what it should be.
struct Batch {
  Batch(const std::vector<Layer>& model, int images_in_batch, cudaStream_t stream)
      : size(images_in_batch),
        expected(run_on_cpu(model, make_images(size), size)),
        images(upload(make_images(size), stream)),
        output(allocate(expected.size())) {}

  int size;
  std::vector<float> expected;
  DeviceArray images;
  DeviceArray output;
};

using Work = std::function<void()>;

// Infinite if an output is NaN or was not written.
double error_of(const Work& work, const Batch& batch, cudaStream_t stream) {
  std::vector<float> actual(batch.expected.size());
  const std::size_t bytes = actual.size() * sizeof(float);
  CHECK_CUDA(cudaMemsetAsync(batch.output.get(), 0xff, bytes, stream));
  work();
  CHECK_CUDA(cudaMemcpyAsync(actual.data(), batch.output.get(), bytes, cudaMemcpyDeviceToHost, stream));
  CHECK_CUDA(cudaStreamSynchronize(stream));

  float largest = 0;
  float worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i])) return INFINITY;
    largest = std::max(largest, std::abs(batch.expected[i]));
    worst = std::max(worst, std::abs(actual[i] - batch.expected[i]));
  }
  return worst / largest;
}

// The median time of one pass among many in a row, as an application sees it: launches included, caches warm.
double time_us(const Work& work, cudaStream_t stream) {
  constexpr int passes = 100;
  const CudaEvent start = make_event();
  const CudaEvent stop = make_event();
  std::array<float, 7> times_ms{};
  for (float& time_ms : times_ms) {
    CHECK_CUDA(cudaEventRecord(start.get(), stream));
    for (int pass = 0; pass < passes; ++pass) work();
    CHECK_CUDA(cudaEventRecord(stop.get(), stream));
    CHECK_CUDA(cudaEventSynchronize(stop.get()));
    CHECK_CUDA(cudaEventElapsedTime(&time_ms, start.get(), stop.get()));
  }
  std::sort(times_ms.begin(), times_ms.end());
  return 1000.0 * times_ms[times_ms.size() / 2] / passes;
}

bool check_and_time(const char* label, const GpuNetwork& network, const Batch& batch, cudaStream_t stream) {
  const Work direct = [&] { network.run(batch.images.get(), batch.output.get(), stream); };
  const double direct_error = error_of(direct, batch, stream);

  const CudaGraph graph = capture(stream, direct);
  const Work replay = [&] { CHECK_CUDA(cudaGraphLaunch(graph.get(), stream)); };
  const double error = std::max(direct_error, error_of(replay, batch, stream));

  const double direct_us = time_us(direct, stream);
  const double graph_us = time_us(replay, stream);
  std::printf("  %-16s %10.1f %10.1f %9.1e  %s\n", label, direct_us, graph_us, error,
              error <= tolerance ? "ok" : "WRONG");
  return error <= tolerance;
}

std::optional<AsOneChain> tuned_chain(const char* database, const std::vector<Layer>& model, int size,
                                      cudaStream_t stream) {
  try {
    AsOneChain chain(convtune::Dispatcher(database, {.strict = true}), model, size, stream);
    std::printf("  %-9s %s %s\n", "chain", chain.choice().variant.c_str(), chain.choice().config.c_str());
    return chain;
  } catch (const convtune::InputError& error) {
    std::fprintf(stderr, "%s\n`convtune tune fsrcnn_chains` adds the network as one chain.\n", error.what());
    return std::nullopt;
  }
}

bool run_batch(const char* database, const std::vector<Layer>& model, int size, cudaStream_t stream) {
  std::vector<LayerByLayer> networks;
  networks.reserve(ways.size());
  for (const Way& way : ways) {
    // Strict, so that no kernel tuned for another size stands in and blurs the comparison.
    const convtune::Dispatcher dispatcher(database, {.strict = true, .variant = way.variant});
    networks.emplace_back(dispatcher, model, size, stream);
  }

  std::printf("\nbatch %d\n", size);
  for (std::size_t i = 0; i < model.size(); ++i) {
    const convtune::Choice& winner = networks.front().choice(i);
    std::printf("  %-9s %s %s\n", model[i].name.c_str(), winner.variant.c_str(), winner.config.c_str());
  }
  const std::optional<AsOneChain> chain = tuned_chain(database, model, size, stream);

  const Batch batch(model, size, stream);
  std::printf("\n  %-16s %10s %10s %9s\n", "whole network", "direct us", "graph us", "error");
  bool right = !chain || check_and_time("as one chain", *chain, batch, stream);
  for (std::size_t i = 0; i < ways.size(); ++i)
    right &= check_and_time(ways[i].label, networks[i], batch, stream);
  return right;
}

int run(const char* database) {
  cudaDeviceProp gpu{};
  if (const cudaError_t status = cudaGetDeviceProperties(&gpu, 0); status != cudaSuccess) {
    std::fprintf(stderr, "There is no GPU to run on (%s). `convtune doctor` says what is missing.\n",
                 cudaGetErrorString(status));
    return 2;
  }
  std::printf("FSRCNN on %s: %dx%d images, f32, kernels from %s\n", gpu.name, image_size, image_size,
              database);

  const std::vector<Layer> model = make_model();
  const CudaStream stream = make_stream();
  bool right = true;
  for (const int batch : {1, 16}) right &= run_batch(database, model, batch, stream.get());
  return right ? 0 : 1;
}

}  // namespace
}  // namespace fsrcnn

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("Usage: fsrcnn_example [DATABASE], after `convtune tune fsrcnn fsrcnn_chains --thorough`\n",
               stderr);
    return 2;
  }
  const char* database = argc == 2 ? argv[1] : std::getenv("CONVTUNE_DB");
  try {
    return fsrcnn::run(database != nullptr ? database : "convtune.db");
  } catch (const convtune::InputError& error) {
    std::fprintf(stderr, "%s\n`convtune tune fsrcnn --thorough` tunes every layer of this example.\n",
                 error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
