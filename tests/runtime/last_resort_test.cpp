// The dispatcher's last resort. On the host device the reference stands in for cuDNN, between the adapter's
// kernels.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "device/open_device.h"
#include "plan/adapter/adapter.h"
#include "plan/cudnn/convolution.h"
#include "plan/execution/executable.h"
#include "runtime/precompiled/kernels.h"
#include "tests/runtime/on_gpu.h"
#include "tests/support/random_problem.h"

namespace convtune::testing_runtime {
namespace {

// Between PyTorch's order and another: calls `pair(index in kcrs, index in layout)` for each weight.
template <class Pair>
void for_each_weight(const Problem& p, WeightLayout layout, Pair pair) {
  const std::array<int64_t, 3> strides = weight_strides(p, layout);
  const int64_t b_count = weight_shape(p)[1];
  for (int64_t i = 0; i < p.weight_elements(); ++i) {
    const int64_t row = i / p.taps();
    pair(i, row / b_count * strides[0] + row % b_count * strides[1] + i % p.taps() * strides[2]);
  }
}

std::vector<double> elements_of(const Tensor& tensor, const std::vector<double>& span) {
  std::vector<double> values(tensor.elements());
  for (int64_t i = 0; i < tensor.elements(); ++i) values[i] = span[tensor.offset_of(i)];
  return values;
}

// Any conv or deconv with random operands, each aligned to `alignment` and no more, and a poisoned output.
// The seed also picks the type and order of the caller's weights.
class RandomLayer {
 public:
  // With a `gain`, the input is so much larger, and the scale so much smaller.
  RandomLayer(Device& device, const Problem& p, int64_t alignment, unsigned seed, double gain = 1)
      : device_(device), problem_(p), alignment_(alignment), random_(seed) {
    for (const Tensor& tensor : p.tensors) {
      if (tensor.like == Like::weights) continue;
      const double factor = tensor.name == "input" ? gain : tensor.name == "scale" ? 1 / gain : 1;
      const bool is_read = tensor.role != Role::output;
      const std::vector<double> values =
          is_read ? draw(tensor.type, tensor.span(), 1.5 * factor) : std::vector<double>(tensor.span(), NAN);
      if (is_read) values_[tensor.name] = elements_of(tensor, values);
      bindings.bind(tensor, place(tensor.type, values, tensor.view.alignment));
    }

    weights.dtype = alignment < 4 ? DType::f16 : std::array{DType::f32, DType::f16, DType::bf16}[seed % 3];
    weights.layout = static_cast<WeightLayout>(seed / 3 % 3);
    const std::vector<double> given =
        draw(weights.dtype, p.weight_elements(), 2 / std::sqrt(terms_per_output(p)));
    weights.data = place(weights.dtype, given);
    values_["weights"].resize(given.size());
    for_each_weight(p, weights.layout, [&](int64_t i, int64_t at) {
      values_["weights"][i] = round_to(p.input().type, given[at]);
    });
  }

  Bindings bindings;
  SourceWeights weights;

  Weights public_weights() const {
    const auto type = weights.dtype == DType::f32   ? Weights::Type::f32
                      : weights.dtype == DType::f16 ? Weights::Type::f16
                                                    : Weights::Type::bf16;
    return {weights.data, type, static_cast<Weights::Layout>(weights.layout)};
  }

  Operands operands(const PackedWeights& packed, const Workspace& workspace) const {
    Operands operands{.weights = &packed, .workspace = &workspace};
    for (const Tensor& tensor : problem_.tensors) {
      if (tensor.like != Like::weights) operands.named.push_back({tensor.name, bindings.address_of(tensor)});
    }
    return operands;
  }

  // `roundings` is how often the sums may have been rounded to a 16-bit output's type.
  testing::AssertionResult is_right(Stream stream, int roundings) const {
    const Problem& p = problem_;
    const std::vector<double> span =
        decode(p.output().type, device_.download(bindings.output, p.output().span_bytes(), stream));
    const std::vector<double> actual = elements_of(p.output(), span);
    const auto is_written = [](double value) { return !std::isnan(value); };
    if (std::ranges::count_if(span, is_written) > std::ssize(actual))
      return testing::AssertionFailure() << "'" << to_spec(p) << "' writes between its rows";
    const std::vector<Expectation> expected = reference(p, values_);
    const bool narrow_sums = size_of(p.input().type) == 2 && p.output().type == p.input().type;
    const Numerics numerics{.partial_roundoff = narrow_sums ? roundings * unit_roundoff(p.input().type) : 0};
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (is_acceptable(actual[i], expected[i], numerics, p.output().type)) continue;
      return testing::AssertionFailure()
             << "output " << i << " of '" << to_spec(p) << "' at alignment " << alignment_ << " is "
             << actual[i] << ", not " << expected[i].value;
    }
    return testing::AssertionSuccess();
  }

 private:
  std::vector<double> draw(DType type, int64_t count, double magnitude) {
    std::vector<double> values(count);
    for (double& value : values)
      value = round_to(type, magnitude * (static_cast<double>(random_()) * 0x1p-31 - 1));
    return values;
  }

  void* place(DType type, const std::vector<double>& values, int64_t most_alignment = 16) {
    const int64_t offset = std::min(alignment_, most_alignment);
    const std::string bytes = encode(type, values);
    std::byte* address =
        buffers_.emplace_back(device_.allocate(offset + std::ssize(bytes), 256)).get() + offset;
    device_.upload(address, bytes, device_.stream());
    return address;
  }

  Device& device_;
  Problem problem_;
  int64_t alignment_;
  std::mt19937 random_;
  HostOperands values_;
  std::vector<Buffer> buffers_;
};

// Reads and writes as cuDNN would.
void call_the_reference(const BareCall& call, const Routing& routing, const Bindings& bindings) {
  const Problem& p = call.problem;
  const auto address = [&](const BufferRef& ref, const Tensor& tensor) {
    char* start = static_cast<char*>(
        ref.slot == Slot::workspace ? bindings.workspace : const_cast<void*>(bindings.address_of(tensor)));
    start += *ref.offset_bytes.constant();
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(start) % tensor.view.alignment, 0);
    return start;
  };
  const auto read = [&](const BufferRef& ref, const Tensor& tensor) {
    return elements_of(
        tensor, decode(tensor.type, {address(ref, tensor), static_cast<std::size_t>(tensor.span_bytes())}));
  };
  HostOperands operands{{"input", read(routing.input, p.input())}};
  const std::vector<double> packed = operands["weights"] = read(routing.weights, *p.find("weights"));
  for_each_weight(p, call.weight_layout, [&](int64_t i, int64_t at) { operands["weights"][i] = packed[at]; });
  std::vector<double> sums;
  for (const Expectation& sum : reference(p, operands)) sums.push_back(sum.value);
  const std::string bytes = encode(p.output().type, sums);
  const int64_t size = size_of(p.output().type);
  char* const output = address(routing.output, p.output());
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    bytes.copy(output + p.output().offset_of(i) * size, size, i * size);
}

// Every third has views.
std::vector<Problem> random_convolutions(int count, double most_work) {
  test::RandomProblems random(6, most_work);
  std::vector<Problem> problems;
  while (std::ssize(problems) < count) {
    const Problem p = random.next();
    if (p.has_weights() && !p.is_written_as_conv() && p.moment_groups == 0 && p.pad_mode == PadMode::zeros &&
        !cudnn::obstacle(bare_convolution(p, Layout::nhwc)))
      problems.push_back(problems.size() % 3 == 2 ? random.with_views(p, problems.size() % 4 == 0) : p);
  }
  return problems;
}

// What random layers seldom combine.
std::vector<Problem> unusual_convolutions() {
  std::vector<Problem> problems;
  for (const char* spec : {
           "conv n=2 c=16 k=32 groups=2 in=4x4 filter=3 layout=gnhwc dtype=f16 bias=1 act=prelu residual=1",
           "conv n=2 c=16 k=16 groups=2 in=4x8 layout=nchw out_layout=gnhwc dtype=bf16 scale=1",
           ("conv n=2 c=8 k=8 in=16 filter=3 pad=1 layout=nchw dtype=f16 out_dtype=f32 add=1 in_act=silu "
            "act=prelu"),
           "deconv n=2 c=8 k=16 in=8 filter=4 stride=2 pad=1 dtype=f16 out_dtype=bf16 in_act=prelu:0.1",
           "deconv c=16 k=8 groups=8 in=3x4x4 filter=2 stride=2 out_dtype=f16 out_layout=nchw residual=1",
           "conv c=8 k=8 in=8 dtype=f16",
           "conv n=2 c=16 k=8 groups=2 in=8 filter=3 dtype=f16 in_act=snake act=snake",
           "conv c=1 k=1 in=1 bias=1",
           ("conv n=2 c=16 k=8 in=4x4 dtype=f16 in_strides=24x1 out_strides=160x32x1 residual=1 "
            "residual_strides=16x1 bias=1"),
       }) {
    problems.push_back(parse_spec(spec));
  }
  return problems;
}

int64_t least_alignment(const Problem& p) {
  return p.count(Like::output_channels) + p.count(Like::input_channels) > 0
             ? 4
             : std::max(size_of(p.input().type), size_of(p.output().type));
}

class AdaptedCalls : public testing::Test {
 protected:
  static BareCall bare_call(const Problem& p, Layout layout) {
    return {bare_convolution(p, layout), layout == Layout::nchw ? WeightLayout::kcrs : WeightLayout::krsc};
  }

  void expect_right(const Problem& p, Layout layout, int64_t alignment, double gain = 1) {
    expect_right(p, bare_call(p, layout), alignment, gain);
  }

  void expect_right(const Problem& p, const BareCall& call, int64_t alignment, double gain) {
    const Plan plan = adapted_plan(p, call, static_cast<int>(alignment), device_->info());
    const auto part = [&](auto first, auto last) {
      Plan kernels = plan;
      kernels.steps.assign(first, last);
      return Executable(kernels, p, *device_, nullptr, {adapter_});
    };
    const auto library = plan.steps.begin() + plan.bare_steps - 1;
    const Executable before = part(plan.steps.begin(), library), after = part(library + 1, plan.steps.end());

    RandomLayer layer(*device_, p, alignment, seed_++, gain);
    const Buffer packed = device_->allocate(plan.packed_weight_bytes, 256);
    const Buffer workspace = device_->allocate(before.workspace_bytes(), 256);
    layer.bindings.packed_weights = packed.get();
    layer.bindings.workspace = workspace.get();
    before.pack_weights(layer.weights, packed.get(), nullptr);
    before.run(layer.bindings, nullptr);
    call_the_reference(call, std::get<LibraryStep>(*library).routing, layer.bindings);
    after.run(layer.bindings, nullptr);
    EXPECT_TRUE(layer.is_right(nullptr, p.has_epilogue() ? 1 : 0)) << "through " << to_spec(call.problem);
  }

 private:
  std::unique_ptr<Device> device_ = open_device("host");
  std::shared_ptr<Module> adapter_ =
      device_->load(runtime_kernel_binary(adapter_kernel_path, device_->info()));
  unsigned seed_ = 0;
};

TEST_F(AdaptedCalls, MatchTheReferenceOnRandomLayers) {
  int turn = 0;
  for (const Problem& p : random_convolutions(150, 2e5)) {
    expect_right(p, turn % 2 == 0 ? Layout::nhwc : Layout::nchw, turn % 5 == 0 ? least_alignment(p) : 16);
    ++turn;
  }
}

// About one sum in ten is beyond f16's range.
constexpr double overflowing_gain = 40000;
constexpr std::array overflowing_specs{
    "conv n=2 c=16 k=32 groups=2 in=6x8 filter=3 pad=1 dtype=f16 scale=1 bias=1 residual=1",
    "deconv n=2 c=6 k=9 groups=3 in=5x4 filter=3x2 dilation=2 dtype=f16 out_layout=nchw scale=1 "
    "in_act=prelu:0.9"};

TEST_F(AdaptedCalls, DoNotOverflowWhereTheResultDoesNot) {
  for (const char* spec : overflowing_specs) {
    for (const Layout layout : {Layout::nhwc, Layout::nchw})
      expect_right(parse_spec(spec), layout, 16, overflowing_gain);
  }
}

TEST_F(AdaptedCalls, FinishInPlaceWhereTheCallTakesTheViews) {
  const Problem p =
      parse_spec(std::string(overflowing_specs[0]) + " in_strides=200x20x1 in_align=8 out_strides=40x1");
  BareCall call{p, WeightLayout::krsc};
  call.problem.after = {};
  call.problem = canonical(call.problem);
  EXPECT_EQ(adapted_plan(p, call, 16, host_device_info()).workspace_bytes.constant(), 0);
  expect_right(p, call, 16, overflowing_gain);
}

TEST_F(AdaptedCalls, MatchTheReferenceOnUnusualLayers) {
  for (const Problem& p : unusual_convolutions()) {
    for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
      for (const int64_t alignment : {least_alignment(p), int64_t{16}}) expect_right(p, layout, alignment);
    }
  }
}

TEST_F(AdaptedCalls, CopyOnlyTheTensorsThatTheCallCannotUse) {
  const auto copied_bytes = [&](const std::string& more, Layout layout = Layout::nhwc, int alignment = 16) {
    const Problem p = parse_spec("conv c=4 k=8 in=16 bias=1 " + more);
    return adapted_plan(p, bare_call(p, layout), alignment, host_device_info()).workspace_bytes.constant();
  };
  EXPECT_EQ(copied_bytes("act=gelu residual=1"), 0);
  EXPECT_EQ(copied_bytes("layout=gnhwc"), 0);
  EXPECT_EQ(copied_bytes("add=1"), 256);
  EXPECT_EQ(copied_bytes("out_layout=nchw"), 512);
  EXPECT_EQ(copied_bytes("", Layout::nchw), 768);
  EXPECT_EQ(copied_bytes("", Layout::nhwc, 8), 768);
}

TEST(PrecompiledCubins, CoverEverySupportedArchitecture) {
  for (const int major : {8, 9, 10, 11, 12}) {
    for (const auto& [path, entry] :
         {std::pair(adapter_kernel_path, "adapt_vectors"), {pack_batch_kernel_path, "pack_many_layers"}}) {
      const std::string_view cubin = precompiled_cubins().at({path, major});
      EXPECT_TRUE(cubin.starts_with("\177ELF"));
      EXPECT_NE(cubin.find(entry), std::string_view::npos);
    }
  }
}

class HeuristicOnGpu : public OnGpu {
 protected:
  // The tuner allows this many to an engine that splits its sums.
  static constexpr int roundings = 4;

  void expect_right(const Dispatcher& dispatcher, const Problem& p, int64_t alignment, unsigned seed,
                    Stream stream, double gain = 1) {
    try {
      const Handle handle =
          dispatcher.resolve(to_spec(p), {.alignment = static_cast<std::size_t>(alignment)});
      const RandomLayer layer(stored->device(), p, alignment, seed, gain);
      const PackedWeights packed = handle.pack(layer.public_weights(), stream);
      const Workspace workspace = handle.allocate_workspace();
      handle.run(layer.operands(packed, workspace), stream);
      EXPECT_TRUE(layer.is_right(stream, roundings)) << handle.choice().config;
    } catch (const Error& error) {
      ADD_FAILURE() << to_spec(p) << ": " << error.what();
    }
  }
};

TEST_F(HeuristicOnGpu, MatchesTheReferenceWithAnEmptyDatabase) {
  const Dispatcher dispatcher = stored->open();
  unsigned seed = 0;
  for (const Problem& p : unusual_convolutions()) {
    for (const int64_t alignment : {least_alignment(p), int64_t{16}})
      expect_right(dispatcher, p, alignment, seed++, stored->device().stream());
  }
  for (const Problem& p : random_convolutions(200, 3e6))
    expect_right(dispatcher, p, 16, seed++, stored->device().stream());
}

TEST_F(HeuristicOnGpu, DoesNotOverflowWhereTheResultDoesNot) {
  for (const char* spec : overflowing_specs)
    expect_right(stored->open(), parse_spec(spec), 16, 0, stored->device().stream(), overflowing_gain);
}

// Layers this dense are where cuDNN would like TF32, Winograd or a split sum.
TEST_F(HeuristicOnGpu, KeepsThePrecisionOfEachType) {
  const Dispatcher dispatcher = stored->open();
  for (const std::string type : {"f32", "tf32", "f16", "bf16"}) {
    for (const std::string layout : {"nhwc", "nchw"}) {
      const Problem p =
          parse_spec(fmt::format("conv c=128 k=64 in=14x14 filter=3 pad=1 dtype={} layout={}", type, layout));
      expect_right(dispatcher, p, 16, 0, nullptr);
    }
  }
}

TEST_F(HeuristicOnGpu, IsAnUnverifiedMissThatComesLastAndSharesItsWeights) {
  const Dispatcher dispatcher = stored->open();
  const Handle handle = dispatcher.resolve(conv(8));
  EXPECT_EQ(handle.choice().match, Choice::Match::heuristic);
  EXPECT_FALSE(handle.choice().verified);
  EXPECT_EQ(handle.choice().variant, "cudnn");
  ASSERT_EQ(dispatcher.misses().size(), 1);
  const TestLayer layer(stored->device(), conv(8));
  const PackedWeights packed = handle.pack(layer.weights(), nullptr);
  EXPECT_TRUE(dispatcher.resolve(conv(500)).accepts(packed));
  EXPECT_FALSE(dispatcher.resolve("conv c=2 k=3 in=8 filter=5").accepts(packed));
  stored->device().synchronize(nullptr);

  stored->store(conv(100), {{"generic"}});
  EXPECT_EQ(dispatcher.resolve(conv(9)).choice().match, Choice::Match::other_size);
}

TEST_F(HeuristicOnGpu, HonoursTheRestrictions) {
  const std::string spec =
      "deconv n=4 c=64 k=32 in=14x14 filter=4 stride=2 pad=1 dtype=f16 layout=nchw bias=1";
  const Dispatcher frugal = stored->open({.variant = "cu*", .max_workspace_bytes = 0});
  EXPECT_EQ(frugal.resolve(spec).workspace_bytes(), 0);
  expect_right(frugal, parse_spec(spec), 16, 0, nullptr);
  expect_right(stored->open({.deterministic = true}), parse_spec(spec), 16, 0, nullptr);
  EXPECT_THROW(frugal.resolve(spec + " add=1"), InputError);
  EXPECT_THROW(stored->open({.strict = true}).resolve(spec), InputError);
}

TEST_F(HeuristicOnGpu, IsPreferredToABorrowedEngineThatWouldCompile) {
  const std::string spec = "conv c=64 k=64 in=14x14 filter=3 pad=1 dtype=f16 bias=1 act=gelu";
  const cudnn::Convolution fused{parse_spec(spec)};
  const cudnn::EngineList list = cudnn::list_engines(fused, stored->device());
  const auto compiled = std::ranges::find(list.ranked, true, &cudnn::EngineList::Entry::compiles);
  ASSERT_NE(compiled, list.ranked.end());
  LibraryStep step = cudnn::make_step(fused, compiled->config);
  step.version = cudnn::version();
  stored->store({spec, {"another model", stored->gpu().compute_capability, 1}},
                {{"cudnn", 1, Sizing::fixed, [&](Plan& plan) { plan.steps = {step}; }}});

  const Choice choice = stored->open().resolve(spec).choice();
  EXPECT_EQ(choice.match, Choice::Match::heuristic);
  ASSERT_EQ(choice.skipped.size(), 1);
  EXPECT_NE(choice.skipped[0].find("waits for no compiler"), std::string::npos);
}

TEST_F(HeuristicOnGpu, ItsFirstRunCanBeCaptured) {
  const Dispatcher dispatcher = stored->open();
  auto* stream = static_cast<CUstream>(stored->device().stream());
  for (const Problem& p : random_convolutions(20, 2e6)) {
    const Handle handle = dispatcher.resolve(to_spec(p));
    const RandomLayer layer(stored->device(), p, 16, 0);
    PackedWeights packed = handle.pack(layer.public_weights(), stream);
    const Workspace workspace = handle.allocate_workspace();
    const CapturedGraph graph(stream, [&] {
      packed.refill(layer.public_weights(), stream);
      handle.run(layer.operands(packed, workspace), stream);
    });
    EXPECT_FALSE(layer.is_right(stream, roundings));
    graph.launch();
    EXPECT_TRUE(layer.is_right(stream, roundings)) << handle.choice().config;
  }
}

TEST_F(HeuristicOnGpu, ServesEightThreadsOnTheirDefaultStreams) {
  const Dispatcher dispatcher = stored->open();
  const std::vector<Problem> problems = random_convolutions(12, 1e6);
  std::vector<std::jthread> threads(8);
  for (unsigned t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&, t] {
      for (const Problem& p : problems) expect_right(dispatcher, p, 16, t, CU_STREAM_PER_THREAD);
    });
  }
}

}  // namespace
}  // namespace convtune::testing_runtime
