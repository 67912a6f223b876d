// Overlapped launches must keep a stream's order, whatever runs beside them.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include "runtime/packing/packed_batch.h"
#include "tests/runtime/on_gpu.h"

namespace convtune::testing_runtime {
namespace {

// Kernels of other people. A thread has one word.
constexpr const char* foreign_kernels = R"(
#include "device/kernel/memory.cuh"
#include "device/kernel/overlap.cuh"
struct Args { const u32* source; u32* destination; u32* differences; };
INLINE u32 own_word() { return blockIdx.x * 256 + threadIdx.x; }

DEFINE_KERNEL(plain_copy, Args, 256, 1) { args.destination[own_word()] = args.source[own_word()]; }

// The worst neighbour that is still right: it lets the next kernel start at once, and reads and writes late.
DEFINE_KERNEL(late_copy, Args, 256, 1) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
#ifdef __CUDACC__
  for (const i64 start = clock64(); clock64() - start < 8000;) {}
#endif
  args.destination[own_word()] = args.source[own_word()];
}

DEFINE_KERNEL(copy_before_waiting, Args, 256, 1) {
  const auto word = load_stored<1>(args.source + own_word());
  wait_for_earlier_kernels();
  store_global(args.destination + own_word(), word);
}

DEFINE_KERNEL(compare, Args, 256, 1) {
  if (args.source[own_word()] != args.destination[own_word()]) atomicAdd(args.differences, 1u);
})";

// Every layer maps such a tensor to another, so that they can take turns in three buffers.
constexpr const char* tensor_spec = "in=16x16 dtype=f16 residual=1 act=tanh";
constexpr int64_t tensor_elements = 16 * 16 * 32, tensor_bytes = 2 * tensor_elements;

struct Link {
  std::string kernel, spec;
};

// Each variant of ours, on the first of these layers that it takes.
std::vector<Link> links_for(const DeviceInfo& device) {
  std::vector<Link> links;
  for (const auto& variant : all_variants()) {
    for (const char* layer :
         {"conv c=32 k=32 filter=3 pad=1", "conv c=32 k=32", "conv c=32 k=32 filter=3 pad=1 groups=32",
          "conv c=32 k=32 filter=7 pad=3 groups=32 layout=nchw", "conv_reduce k=32", "bias_act c=32"}) {
      const Target target{parse_spec(fmt::format("{} {}", layer, tensor_spec)), device};
      if (!variant->supports(target) || variant->configs(target, nullptr).configs.empty()) continue;
      links.push_back({variant->name(), to_spec(target.problem)});
      break;
    }
  }
  return links;
}

// Layers that read what the last two wrote, and overwrite what those read. Their weights are packed anew
// before each, into memory that the layer before may be reading.
class Chain {
 public:
  Chain(StoredLayers& stored, const std::vector<Link>& links, bool overlap)
      : device_(stored.device()), overlap_(overlap) {
    const auto kernels = std::make_shared<PackKernels>(device_);
    const Allocate allocate = [&](int64_t bytes) { return device_.allocate(bytes); };
    int64_t arena_bytes = 0;
    for (const Link& link : links) {
      const Handle handle = stored.open({.variant = link.kernel, .overlap = overlap}).resolve(link.spec);
      Layer& layer = layers_.emplace_back(Layer{handle, handle.allocate_workspace()});
      const Problem p = parse_spec(link.spec);
      if (!p.has_weights()) continue;
      for (Buffer& weights : layer.weights)
        weights = random_halves(p.weight_elements(), 1 / std::sqrt(terms_per_output(p)));
      layer.packed = handle.pack({layer.weights[0].get(), Weights::Type::f16}, stream_);
      const auto map =
          std::make_shared<PackingMap>(handle, DType::f16, WeightLayout::kcrs, kernels, allocate, stream_);
      layer.batch.emplace(std::vector{PackedBatch::Layer{map}});
      arena_bytes = std::max(arena_bytes, layer.batch->arena_bytes());
    }
    arena_ = device_.allocate(arena_bytes);
    expected_ = device_.allocate(std::ssize(links) * tensor_bytes);
    device_.fill(differences_.get(), 0, 4, stream_);
  }

  // `planted` adds a kernel that reads too early.
  void queue(bool planted = false) {
    turn_ = 0;
    copy_tensor(buffer(-2), start_.get());
    launch("plain_copy", start_.get(), buffer(-1));
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      Layer& layer = layers_[i];
      if (layer.batch) {
        layer.packed.refill({layer.weights[0].get(), Weights::Type::f16}, stream_);
        run(layer);
        layer.batch->pack(std::array<const void*, 1>{layer.weights[1].get()}, arena_.get(), stream_);
        layer.batch->run(0, layer.handle, layer.weights[1].get(), arena_.get(), next_operands(layer),
                         stream_);
      }
      run(layer);
      copy_by("late_copy");
      if (planted) copy_by("copy_before_waiting");
      run(layer);
      if (layer.batch) layer.packed.refill({layer.weights[1].get(), Weights::Type::f16}, stream_);
      run(layer);
      interpose(i);
      run(layer);
      // Without overlap, it notes what to expect.
      launch(overlap_ ? "compare" : "plain_copy", buffer(-1), expected_.get() + i * tensor_bytes);
    }
  }

  std::string expected() {
    return device_.download(expected_.get(), std::ssize(layers_) * tensor_bytes, stream_);
  }
  void expect(const std::string& bytes) { device_.upload(expected_.get(), bytes, stream_); }
  bool ever_differed() { return device_.download(differences_.get(), 4, stream_) != std::string(4, '\0'); }

 private:
  struct Layer {
    Handle handle;
    Workspace workspace;
    std::array<Buffer, 2> weights;
    PackedWeights packed;
    std::optional<PackedBatch> batch;
  };

  // 0 is the next to be written, and -1 the last that was.
  std::byte* buffer(int relative) const { return buffers_[(turn_ + relative + 3) % 3].get(); }

  Operands next_operands(const Layer& layer) {
    ++turn_;
    return {
        .input = buffer(-2), .residual = start_.get(), .output = buffer(-1), .workspace = &layer.workspace};
  }

  void run(const Layer& layer) {
    Operands operands = next_operands(layer);
    if (layer.batch) operands.weights = &layer.packed;
    layer.handle.run(operands, stream_);
  }

  void launch(const std::string& name, void* source, void* destination) {
    const std::array<void*, 3> args{source, destination, differences_.get()};
    const bool overlaps = overlap_ && (name == "late_copy" || name == "copy_before_waiting");
    foreign_->kernel(name).launch(
        {.grid = {tensor_bytes / 4 / 256, 1, 1}, .block = {256, 1, 1}, .overlaps = overlaps}, &args, stream_);
  }

  void copy_tensor(void* to, const void* from) {
    if (device_.info().is_host()) return void(std::memcpy(to, from, tensor_bytes));
    CUDA_CALL(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
              tensor_bytes, static_cast<CUstream>(stream_));
  }

  void copy_by(const std::string& kernel) {
    launch(kernel, buffer(-1), buffer(0));
    ++turn_;
  }

  // Work of each other kind. The next layer reads what it writes, or overwrites it.
  void interpose(std::size_t kind) {
    if (kind % 4 == 0) return copy_by("plain_copy");
    if (kind % 4 == 1) return device_.fill(buffer(0), 0xff, tensor_bytes, stream_);
    if (kind % 4 == 2) return on_another_stream([&] { copy_by("late_copy"); });
    copy_tensor(buffer(0), buffer(-1));
    ++turn_;
  }

  void on_another_stream(const std::function<void()>& work) {
    if (device_.info().is_host()) return work();
    static const auto [side, event] = [] {
      std::pair<CUstream, CUevent> made;
      CUDA_CALL(cuStreamCreate, &made.first, CU_STREAM_NON_BLOCKING);
      CUDA_CALL(cuEventCreate, &made.second, CU_EVENT_DISABLE_TIMING);
      return made;
    }();
    for (CUstream next : {side, static_cast<CUstream>(stream_)}) {
      CUDA_CALL(cuEventRecord, event, static_cast<CUstream>(stream_));
      CUDA_CALL(cuStreamWaitEvent, next, event, 0);
      stream_ = next;
      if (next == side) work();
    }
  }

  Buffer random_halves(int64_t count, double deviation) {
    std::normal_distribution<double> normal(0, deviation);
    std::vector<double> values(count);
    for (double& value : values) value = normal(random_);
    Buffer memory = device_.allocate(2 * count);
    device_.upload(memory.get(), encode(DType::f16, values), stream_);
    return memory;
  }

  std::unique_ptr<Module> load_foreign_kernels() {
    FileSet files = builtin_kernel_files();
    files["foreign.cu"] = foreign_kernels;
    return device_.load(compile(make_job({"foreign.cu"}, files, device_.info().architecture())));
  }

  Device& device_;
  bool overlap_;
  Stream stream_ = device_.stream();
  std::mt19937 random_;
  std::unique_ptr<Module> foreign_ = load_foreign_kernels();
  Buffer start_ = random_halves(tensor_elements, 1);
  std::array<Buffer, 3> buffers_{device_.allocate(tensor_bytes), device_.allocate(tensor_bytes),
                                 device_.allocate(tensor_bytes)};
  Buffer arena_, expected_, differences_ = device_.allocate(4);
  std::vector<Layer> layers_;
  int turn_ = 0;
};

// A chain that overlaps, and expects what the same chain gives without.
std::unique_ptr<Chain> overlapping_chain(StoredLayers& stored, const std::vector<Link>& links) {
  std::map<std::string, std::vector<Finalist>> by_spec;
  for (const Link& link : links)
    by_spec[link.spec].push_back({.variant = link.kernel, .sizing = Sizing::fixed, .kernel = link.kernel});
  for (const auto& [spec, finalists] : by_spec) stored.store(spec, finalists);
  Chain serial(stored, links, false);
  serial.queue();
  const std::string expected = serial.expected();
  const std::vector<double> values = decode(DType::f16, expected);
  EXPECT_TRUE(std::ranges::all_of(values, [](double value) { return std::isfinite(value); }));
  auto chain = std::make_unique<Chain>(stored, links, true);
  chain->expect(expected);
  return chain;
}

TEST(OverlapOnHost, ARightChainPassesAndAnEarlyReadIsAnError) {
  StoredLayers stored;
  std::vector<Link> links = links_for(stored.device().info());
  EXPECT_GE(links.size(), 12);
  std::erase_if(links, [](const Link& link) {
    return !link.kernel.starts_with("depthwise.s") && link.kernel != "bias_act";
  });
  const auto chain = overlapping_chain(stored, links);
  chain->queue();
  EXPECT_FALSE(chain->ever_differed());
  EXPECT_THROW(chain->queue(true), DeviceError);
}

class OverlapOnGpu : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (stored && stored->gpu().compute_capability < 90) GTEST_SKIP() << "launches overlap from sm_90 on";
  }

  CUstream stream() { return static_cast<CUstream>(stored->device().stream()); }

  // Of a graph of `count` runs of the layer.
  int programmatic_edges(const DispatcherOptions& options, const std::string& spec, int count) {
    const Handle handle = stored->open(options).resolve(spec);
    const Buffer input = stored->device().allocate(1024), output = stored->device().allocate(1024);
    const CapturedGraph graph(stream(), [&] {
      for (int i = 0; i < count; ++i) handle.run({.input = input.get(), .output = output.get()}, stream());
    });
    std::size_t edges = count - 1;
    std::vector<CUgraphNode> from(edges), to(edges);
    std::vector<CUgraphEdgeData> kinds(edges);
    CUDA_CALL(cuGraphGetEdges, graph.get(), from.data(), to.data(), kinds.data(), &edges);
    return static_cast<int>(
        std::ranges::count(kinds, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, &CUgraphEdgeData::type));
  }
};

TEST_F(OverlapOnGpu, IsOnByDefaultAndCanBeTurnedOff) {
  const std::string spec = "bias_act c=8 in=8 act=relu";
  stored->store(spec, {{.variant = "bias_act", .kernel = "bias_act"}});
  EXPECT_EQ(programmatic_edges({}, spec, 4), 3);
  EXPECT_EQ(programmatic_edges({.overlap = false}, spec, 4), 0);
}

TEST_F(OverlapOnGpu, GivesIdenticalBitsTenThousandTimesInAStreamAndInAGraph) {
  const auto chain = overlapping_chain(*stored, links_for(stored->device().info()));
  for (int i = 0; i < 10000; ++i) chain->queue();
  EXPECT_FALSE(chain->ever_differed()) << "in a stream";
  const CapturedGraph graph(stream(), [&] { chain->queue(); });
  for (int i = 0; i < 10000; ++i) graph.launch();
  EXPECT_FALSE(chain->ever_differed()) << "in a graph";
}

TEST_F(OverlapOnGpu, CatchesAKernelThatReadsBeforeItWaits) {
  const std::vector<Link> links{links_for(stored->device().info()).back()};
  for (const bool in_graph : {false, true}) {
    const auto chain = overlapping_chain(*stored, links);
    const CapturedGraph graph(stream(), [&] { chain->queue(true); });
    for (int i = 0; i < 100; ++i) in_graph ? graph.launch() : chain->queue(true);
    EXPECT_TRUE(chain->ever_differed()) << (in_graph ? "in a graph" : "in a stream");
  }
}

}  // namespace
}  // namespace convtune::testing_runtime
