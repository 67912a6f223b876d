// The libraries themselves need a GPU (see tests/cli/test_libraries.py). Everything around their calls does
// not.
#include <gtest/gtest.h>

#include <future>
#include <map>
#include <numeric>

#include "base/error.h"
#include "device/cuda/driver.h"
#include "device/open_device.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "plan/execution/executable.h"
#include "tests/support/host_reference.h"
#include "tuner/verify/verifier.h"
#include "variants/registry.h"

namespace convtune {
namespace {

using Values = std::vector<double>;

// Small integers, so that every sum is exact.
Values pattern(int64_t count, int period) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(i * i % 101 % period) - 2;
  return values;
}

class LibraryPlan : public testing::Test {
 protected:
  void make(const char* variant, const char* spec, const Config& config) {
    problem = parse_spec(spec);
    plan = find_variant(variant).plan({problem, device->info()}, config);
  }

  Executable without_library_call() const {
    Plan rest = plan;
    std::erase_if(rest.steps, [](const Step& step) { return std::holds_alternative<LibraryStep>(step); });
    return {rest, problem, *device, &builtin_kernel_files()};
  }

  std::byte* upload(DType type, const Values& values) {
    const std::string bytes = encode(type, values);
    device->upload(buffers.emplace_back(device->allocate(std::ssize(bytes), 256)).get(), bytes, nullptr);
    return buffers.back().get();
  }

  void run_without_library_call(Bindings bindings, const std::map<std::string, Values>& tensors) {
    for (const auto& [name, values] : tensors)
      bindings.bind(*problem.find(name), upload(problem.find(name)->type, values));
    without_library_call().run(bindings, nullptr);
  }

  Values download(DType type, const void* source, int64_t count) const {
    return decode(type, device->download(source, count * size_of(type), nullptr));
  }

  Values packed(const Values& weights) {
    std::byte* destination = upload(problem.input().type, Values(weights.size()));
    without_library_call().pack_weights({upload(DType::f32, weights)}, destination, nullptr);
    return download(problem.input().type, destination, std::ssize(weights));
  }

  Values expected(const HostOperands& operands) const {
    Values values;
    for (const Expectation& output : reference(problem, operands, true)) values.push_back(output.value);
    return values;
  }

  std::unique_ptr<Device> device = open_device("host");
  std::vector<Buffer> buffers;
  Problem problem;
  Plan plan;
};

TEST_F(LibraryPlan, CudnnGetsWeightsInTheLayoutThatItIsTold) {
  for (const char* spec : {"conv c=6 in=5x5 k=4 groups=2 filter=2x3 dtype=f16",
                           "deconv c=6 in=3x3x3 k=4 groups=2 filter=2x1x3"}) {
    SCOPED_TRACE(spec);
    make("cudnn", spec, parse_config("fused=0,engine=0,weights=kcrs"));
    Values weights(problem.weight_elements());
    std::iota(weights.begin(), weights.end(), 1);
    EXPECT_EQ(packed(weights), weights);

    make("cudnn", spec, parse_config("fused=0,engine=0"));
    const auto [a_stride, b_stride, tap_stride] = weight_strides(problem, WeightLayout::krsc);
    const int64_t taps = problem.taps(), b_count = weight_shape(problem)[1];
    Values channels_last(weights.size());
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      channels_last[i / taps / b_count * a_stride + i / taps % b_count * b_stride + i % taps * tap_stride] =
          weights[i];
    }
    EXPECT_EQ(packed(weights), channels_last);
  }
}

TEST_F(LibraryPlan, CudnnGetsOneScaleAndOneBiasForAQuantizedLayer) {
  make("cudnn", "conv c=4 in=3 k=2 dtype=i8 x_scale=1 w_scale=channel y_scale=1 scale=1 bias=1 act=relu",
       parse_config("fused=1,fold_scales=1,engine=0"));
  std::byte* const workspace = upload(DType::f32, Values(128));
  run_without_library_call(
      {.workspace = workspace},
      {{"x_scale", {3}}, {"w_scale", {5, 7}}, {"y_scale", {2}}, {"scale", {1, -1}}, {"bias", {11, 13}}});
  EXPECT_EQ(download(DType::f32, workspace, 2), (Values{7.5, -10.5}));
  EXPECT_EQ(download(DType::f32, workspace + 256, 2), (Values{5.5, 6.5}));
}

// Every fifth sum is as an engine leaves one that overflowed, or that met an Inf beside its taps.
TEST_F(LibraryPlan, OurEpilogueFinishesCudnnsSumsAndMendsThoseThatAreNotFinite) {
  for (const std::string bare :
       {"conv n=2 c=4 in=7x6 k=6 groups=2 filter=3 stride=2 pad=1 dtype=f16 layout=nchw",
        "conv n=2 c=6 in=3x4x5 k=8 groups=2 filter=2x3x2 dilation=1x1x2 pad=1 dtype=f16",
        "deconv n=2 c=6 in=4x3 k=4 groups=2 filter=3x4 stride=2 pad=1 dtype=f16",
        "deconv c=3 in=9 k=3 filter=4 stride=3 dilation=2 dtype=f16 layout=nchw"}) {
    SCOPED_TRACE(bare);
    problem = parse_spec(bare);
    const HostOperands operands{{"input", pattern(problem.input_elements(), 5)},
                                {"weights", pattern(problem.weight_elements(), 4)},
                                {"bias", pattern(problem.k, 7)},
                                {"residual", pattern(problem.output_elements(), 6)}};
    Values sums = expected(operands);
    for (std::size_t i = 0; i < sums.size(); i += 5) sums[i] = std::array{INFINITY, -INFINITY, NAN}[i % 3];

    make("cudnn", (bare + " bias=1 residual=1 act=relu").c_str(), parse_config("fused=0,engine=0"));
    EXPECT_EQ(plan.bare_steps, 1);
    EXPECT_EQ(plan.numerics.partial_roundoff, unit_roundoff(DType::f16));
    std::byte* output = upload(DType::f16, sums);
    run_without_library_call({.output = output}, {{"input", operands.at("input")},
                                                  {"weights", packed(operands.at("weights"))},
                                                  {"bias", operands.at("bias")},
                                                  {"residual", operands.at("residual")}});
    EXPECT_EQ(download(DType::f16, output, std::ssize(sums)), expected(operands));
  }
}

TEST(LibraryVariants, OurEpilogueCompilesForAGpu) {
  const Target target{parse_spec("deconv c=8 in=8x8 k=8 filter=3 stride=2 dtype=f16 bias=1"),
                      typical_device_info(90)};
  Plan plan = find_variant("cudnn").plan(target, parse_config("fused=0,engine=0"));
  compile_modules(plan, builtin_kernel_files());
  EXPECT_EQ(plan.modules.at(1).binary.substr(1, 3), "ELF");
}

TEST_F(LibraryPlan, OnlyABareConvolutionCountsAsTheBaseline) {
  make("cudnn", "conv c=4 in=8 k=4 dtype=f16", parse_config("fused=0,engine=0"));
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.bare_steps, 1);
  EXPECT_EQ(plan.numerics.partial_roundoff, 0);

  make("cudnn", "conv c=4 in=8 k=4 dtype=f16 bias=1", parse_config("fused=1,engine=0"));
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.bare_steps, 0);
}

TEST_F(LibraryPlan, CudnnGetsViewsOrCopiesOfThem) {
  const char* spec = "conv c=4 in=8 k=4 dtype=f16 in_strides=12x1 out_strides=8x1";
  make("cudnn", spec, parse_config("fused=0,engine=0"));
  ASSERT_EQ(plan.steps.size(), 1U);
  EXPECT_NE(std::get<LibraryStep>(plan.steps[0]).record.find("out_strides=8x1"), std::string::npos);

  make("cudnn", spec, parse_config("copies=1,fused=0,engine=0"));
  ASSERT_EQ(plan.steps.size(), 3U);
  EXPECT_EQ(std::get<LibraryStep>(plan.steps[1]).record.find("strides"), std::string::npos);
  EXPECT_EQ(plan.bare_steps, 2);
  EXPECT_NO_THROW(without_library_call());
}

TEST_F(LibraryPlan, TheRoundedBiasStartsCudnnsWorkspace) {
  const Config config = parse_config("fused=1,round_bias=1,engine=0");
  make("cudnn", "conv c=4 in=8 k=300 dtype=bf16 bias=1 act=relu", config);
  EXPECT_EQ(plan.workspace_bytes.constant(), 0);
  const Values bias = pattern(problem.k, 9);
  std::byte* workspace = upload(DType::bf16, Values(problem.k));
  run_without_library_call({.workspace = workspace}, {{"bias", bias}});
  EXPECT_EQ(download(DType::bf16, workspace, problem.k), bias);

  EXPECT_THROW(make("cudnn", "conv c=4 in=8 k=4 dtype=bf16 bias=1 scale=1", config), BuildError);
}

TEST_F(LibraryPlan, GemmReduceIsRightGivenThePromisedProduct) {
  const std::array<std::array<const char*, 3>, 2> cases{
      {{"conv n=2 c=3 in=6x5 k=4 filter=3x2 stride=2x1 pad=1 dtype=f16 bias=1 act=relu",
        "conv_reduce n=2 in=6x5 k=4 filter=3x2 stride=2x1 pad=1 dtype=f32 out_dtype=f16 bias=1 act=relu",
        "reduce.tiled"},
       {"deconv n=2 c=3 in=4x3 k=2 filter=3x4 stride=2 pad=1 out_pad=1 out_layout=nchw bias=1",
        "deconv_reduce n=2 in=4x3 k=2 filter=3x4 stride=2 pad=1 out_pad=1 layout=nchw bias=1",
        "reduce.thread_per_output"}}};
  for (const auto& [spec, reduce_spec, reduce] : cases) {
    SCOPED_TRACE(spec);
    Config config =
        find_variant(reduce).configs({parse_spec(reduce_spec), device->info()}, nullptr).configs.at(0);
    config.merge(parse_config(std::string("algorithm=0,intermediate=f32,reduce=") + reduce));
    make("gemm_reduce", spec, config);

    const HostOperands operands{{"input", pattern(problem.input_elements(), 5)},
                                {"weights", pattern(problem.weight_elements(), 4)},
                                {"bias", pattern(problem.k, 7)}};
    const Values weights = packed(operands.at("weights"));
    Values product;
    for (auto pixel = operands.at("input").begin(); pixel != operands.at("input").end(); pixel += problem.c) {
      for (auto column = weights.begin(); column != weights.end(); column += problem.c) {
        product.push_back(std::inner_product(pixel, pixel + problem.c, column, 0.0));
      }
    }
    EXPECT_EQ(plan.workspace_bytes.constant(), 4 * std::ssize(product));
    std::byte* output = upload(problem.output().type, Values(problem.output_elements()));
    run_without_library_call({.output = output, .workspace = upload(DType::f32, product)},
                             {{"bias", operands.at("bias")}});
    EXPECT_EQ(download(problem.output().type, output, problem.output_elements()), expected(operands));
  }
}

TEST_F(LibraryPlan, GemmReduceKeepsNoProductInF16) {
  Config config =
      find_variant("reduce.tiled")
          .configs({parse_spec("conv_reduce in=8 k=4 filter=3 dtype=f16"), device->info()}, nullptr)
          .configs.at(0);
  config.merge(parse_config("algorithm=0,intermediate=f16,reduce=reduce.tiled"));
  EXPECT_THROW(make("gemm_reduce", "conv c=4 in=8 k=4 filter=3 dtype=f16", config), BuildError);
}

// Captures before any direct run, as an application may, then replays onto a cleared output.
void expect_same_output_from_a_graph(const Executable& executable, Verifier& verifier, Device& device) {
  const Verifier::Prepared prepared = verifier.prepare(executable);
  const int64_t bytes = executable.problem().output_elements() * size_of(executable.problem().output().type);
  auto* const stream = static_cast<CUstream>(device.stream());
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  CUDA_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_NO_THROW(executable.run(prepared.bindings, stream));
  ASSERT_EQ(CUDA_FUNCTION(cuStreamEndCapture)(stream, &graph), CUDA_SUCCESS);
  CUDA_CALL(cuGraphInstantiate, &replay, graph, 0);

  executable.run(prepared.bindings, stream);
  const std::string direct = device.download(prepared.bindings.output, bytes, stream);
  device.fill(prepared.bindings.output, 0, bytes, stream);
  CUDA_CALL(cuGraphLaunch, replay, stream);
  const bool same = device.download(prepared.bindings.output, bytes, stream) == direct;
  EXPECT_TRUE(same || !executable.plan().deterministic);
  CUDA_CALL(cuGraphExecDestroy, replay);
  CUDA_CALL(cuGraphDestroy, graph);
}

TEST(LibraryVariants, EveryEngineCanBeCapturedOnGpu) {
  std::unique_ptr<Device> device;
  try {
    device = open_device("cuda");
  } catch (const InputError& error) {
    GTEST_SKIP() << error.what();
  }
  device->bind_thread();
  for (const auto& [name, spec] : std::vector<std::pair<const char*, const char*>>{
           {"cudnn", "conv n=2 c=12 in=32x32 k=12 filter=3 pad=1 layout=nchw bias=1"},
           {"cudnn", "conv n=2 c=64 in=14x14 k=64 groups=2 filter=3 pad=1 dtype=f16 bias=1 act=relu"},
           {"cudnn", "deconv n=2 c=16 in=16x16 k=4 filter=4 stride=2 pad=1"},
           {"gemm_reduce", "conv n=2 c=16 in=8x8 k=4 filter=3 pad=1 dtype=f16"}}) {
    const Variant& variant = find_variant(name);
    const Target target{parse_spec(spec), device->info()};
    const ConfigList list = variant.configs(target, device.get());
    ASSERT_GT(list.essential, 1);
    std::vector<std::future<Executable>> loading;
    for (int i = 0; i < list.essential; ++i) {
      Plan plan = variant.plan(target, list.configs[i]);
      compile_modules(plan, builtin_kernel_files());
      loading.push_back(std::async(std::launch::async, [&, plan] {
        device->bind_thread();
        return Executable(plan, target.problem, *device, nullptr);
      }));
    }
    for (const auto& executable : loading) executable.wait();

    Verifier verifier(*device, target.problem);
    for (int i = 0; i < list.essential; ++i) {
      SCOPED_TRACE(std::string(spec) + ": " + to_text(list.configs[i]));
      expect_same_output_from_a_graph(loading[i].get(), verifier, *device);
    }
  }
}

TEST(LibraryVariants, SayWhyTheyRefuse) {
  const auto refuses = [](const char* variant, const char* spec, const char* reason,
                          const DeviceInfo& device = typical_device_info(90), Sizing sizing = Sizing::fixed) {
    const std::string given = find_variant(variant).supports({parse_spec(spec), device, sizing}).reason();
    EXPECT_NE(given.find(reason), std::string::npos) << variant << " on " << spec << " says: " << given;
  };
  for (const char* variant : {"cudnn", "gemm_reduce"}) {
    refuses(variant, "conv c=4 in=8 k=4", "host device", host_device_info());
    refuses(variant, "conv c=4 in=8 k=4", "size-generic", typical_device_info(90), Sizing::generic);
    refuses(variant, "conv c=4 in=8 k=4 add=1", "no step before the op");
    refuses(variant, "bias_act c=4 in=8", "computes only conv");
  }
  refuses("cudnn", "conv c=4 in=8 k=4 pad=-1:0", "negative pad");
  refuses("cudnn", "conv c=4 in=8 k=4 pad=0:-1", "negative pad");
  refuses("cudnn", "deconv c=4 in=8 k=4 stride=2 out_pad=2", "out_pad");
  refuses("cudnn", "conv c=4 in=8 k=4 groups=2 layout=gnhwc", "nhwc or nchw");
  refuses("gemm_reduce", "conv c=4 in=8x8 k=4 in_strides=40x4x1", "evenly spaced");
  refuses("gemm_reduce", "conv c=4 in=8 k=4 groups=2", "groups=1");
  refuses("gemm_reduce", "conv n=64 c=4 in=512x512 k=64 filter=3", "36 GiB");
}

}  // namespace
}  // namespace convtune
