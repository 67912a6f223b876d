// Every variant of ours, on seeded random layers, against the reference.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <set>

#include "device/compile_pool.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "tests/support/host_reference.h"
#include "tests/support/on_each_device.h"
#include "tests/support/other_sizes.h"
#include "tests/support/random_problem.h"
#include "tests/support/reduce_golden.h"
#include "tuner/search/size_generic_forms.h"
#include "tuner/verify/verifier.h"
#include "tuner/worker/pipeline.h"
#include "tuner/worker/tuning_device.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

struct Case {
  Target target;
  Config config;
};

std::vector<std::string> own_variants() {
  std::vector<std::string> names;
  for (const auto& variant : all_variants()) {
    if (variant->name().starts_with("chain.")) continue;  // chain_test.cpp has random chains for those
    if (variant->name() != "cudnn" && variant->name() != "gemm_reduce") names.push_back(variant->name());
  }
  return names;
}

struct Offered {
  Target target;
  std::vector<Config> configs;
};

// The same layer on views: slices, crops, padded rows and odd starts. With `every_operand`, it gets those
// steps whose operands can have strides of their own.
Target on_views(Target target, RandomProblems& problems, bool every_operand) {
  for (const StageStep& step : steps_with_operands()) {
    const Like like = declaration_of(step.key).operand;
    if (like == Like::input && target.problem.in_norm != ChannelNorm::none) continue;
    if (target.problem.is_quantized() && (like == Like::input || !is_float(target.problem.output().type)))
      continue;
    if (every_operand && target.problem.op != Op::norm_stats && (like == Like::input || like == Like::output))
      target.problem.set(step);
  }
  target.problem = problems.with_views(canonical(target.problem), problems.between(0, 4) == 0);
  return target;
}

enum class Tensors { dense, half_views };

// Random layers for which the variant has configs. About a third are size-generic.
std::vector<Offered> supported_layers(const Variant& variant, const DeviceInfo& device,
                                      RandomProblems& problems, std::size_t count,
                                      Tensors tensors = Tensors::half_views) {
  std::vector<Offered> layers;
  const auto add = [&](const Target& target) {
    if (!variant.supports(target)) return false;
    auto configs = variant.configs(target, nullptr).configs;
    if (configs.empty()) return false;
    layers.push_back({target, std::move(configs)});
    return true;
  };
  for (int attempt = 0; attempt < 20000 && layers.size() < count; ++attempt) {
    const bool is_wgrad =
        variant.name().starts_with("wgrad.") || (variant.name() == "naive" && layers.size() % 4 == 2);
    const Target target{is_wgrad ? problems.next_wgrad() : problems.next_for(variant.name()), device,
                        attempt % 3 == 2 ? Sizing::generic : Sizing::fixed};
    const bool wants_views = !is_wgrad && tensors == Tensors::half_views && layers.size() % 2 == 1;
    if (!wants_views || !add(on_views(target, problems, layers.size() % 6 == 3))) add(target);
  }
  return layers;
}

// One config for each layer, and then as few more as it takes for every value that any parameter has on any
// of the layers to occur. Each is the one that adds most values.
std::vector<Case> covering_cases(const std::vector<Offered>& layers) {
  std::vector<Case> cases;
  std::set<std::pair<std::string, ConfigValue>> covered;
  const auto news_in = [&](const Config& config) {
    return std::ranges::count_if(config, [&](const auto& item) { return !covered.contains(item); });
  };
  for (std::size_t before = 1; cases.size() != before;) {
    before = cases.size();
    for (const Offered& layer : layers) {
      const Config& config = *std::ranges::max_element(layer.configs, {}, news_in);
      if (before > 0 && news_in(config) == 0) continue;
      covered.insert(config.begin(), config.end());
      cases.push_back({layer.target, config});
    }
  }
  return cases;
}

// Size-generic configs whose kernels rely on aligned rows, one for each of `count` random layers. A variant
// that gains nothing from such rows has none.
std::vector<Case> aligned_cases(const Variant& variant, const DeviceInfo& device, RandomProblems& problems,
                                std::size_t count) {
  const Selection selection{{&variant}};
  std::vector<Case> cases;
  for (std::size_t layers = 0; layers < 12 * count && cases.size() < count;) {
    Target target{problems.next(), device, Sizing::generic};
    if (cases.size() % 3 == 1) {
      if (const Target views = on_views(target, problems, false); variant.supports(views)) target = views;
    }
    if (!variant.supports(target) || own_row_multiples(target.problem) == RowMultiples{}) continue;
    ++layers;
    const auto configs = variant.configs({target.problem, device}, nullptr).configs;
    if (configs.empty()) continue;
    const Trial leader{.variant = variant.name(),
                       .config = configs[problems.between(0, std::ssize(configs) - 1)],
                       .time_us = 1};
    const auto forms = SizeGenericForms(selection, target, builtin_kernel_files()).for_aligned_rows({leader});
    if (!forms.empty()) cases.push_back({target, forms[0].config});
  }
  return cases;
}

// $CONVTUNE_TEST_LAYERS makes a sample larger, or small enough for compute-sanitizer.
std::size_t sample_size(std::size_t usual) {
  const char* wanted = std::getenv("CONVTUNE_TEST_LAYERS");
  return wanted != nullptr ? std::stoul(wanted) : usual;
}

CompilePool& compilers() {
  static CompilePool pool({convtune_program(), compiler_argument}, usable_cores(), 300);
  return pool;
}

std::vector<double> run_on(Device& device, const Variant& variant, const Case& each,
                           const HostOperands& with) {
  const Problem& p = each.target.problem;
  Plan plan = variant.plan(each.target, each.config);
  compile_modules(plan, builtin_kernel_files());
  const Executable executable(plan, p, device, &builtin_kernel_files());

  std::vector<Buffer> buffers;
  const auto allocated = [&](int64_t bytes) {
    return bytes == 0 ? nullptr : buffers.emplace_back(device.allocate(bytes)).get();
  };
  const auto uploaded = [&](DType type, const std::vector<double>& values) -> void* {
    auto* const memory = allocated(size_of(type) * std::ssize(values));
    if (memory != nullptr) device.upload(memory, encode(type, values), device.stream());
    return memory;
  };
  auto* const packed = allocated(plan.packed_weight_bytes);
  if (p.has_weights())
    executable.pack_weights({.data = uploaded(DType::f32, with.at("weights"))}, packed, device.stream());
  void* const output = uploaded(p.output().type, std::vector<double>(p.output_elements(), -1));
  Bindings bindings{.packed_weights = packed,
                    .output = output,
                    .workspace = allocated(executable.workspace_bytes()),
                    .second_output = allocated(8 * p.n * p.moment_groups)};
  for (const Tensor& tensor : p.tensors) {
    if (tensor.like != Like::weights && tensor.role != Role::output)
      bindings.bind(tensor, uploaded(tensor.type, with.at(tensor.name)));
  }
  executable.run(bindings, device.stream());
  return decode(p.output().type,
                device.download(output, size_of(p.output().type) * p.output_elements(), device.stream()));
}

class EveryVariant : public DeviceTest, public testing::WithParamInterface<std::string> {
 protected:
  const Variant& variant = find_variant(GetParam());

  void verify(const std::vector<Case>& cases) {
    ASSERT_FALSE(cases.empty());
    std::vector<Candidate> candidates;
    std::vector<std::vector<std::shared_future<std::string>>> binaries;
    for (const Case& each : cases) {
      candidates.push_back(make_candidate(variant, each.target, each.config, builtin_kernel_files()));
      binaries.push_back(
          start_compiling(candidates.back(), builtin_kernel_files(), compilers(), CompilePool::Urgency::now));
    }
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const Problem& problem = cases[i].target.problem;
      Plan& plan = candidates[i].plan;
      SCOPED_TRACE(fmt::format("convtune verify '{}' --variant {} --config {}{}", to_spec(problem),
                               variant.name(), to_text(cases[i].config),
                               plan.size_generic ? " --size-generic" : ""));
      ASSERT_EQ(candidates[i].refusal, "");
      try {
        for (std::size_t m = 0; m < binaries[i].size(); ++m) plan.modules[m].binary = binaries[i][m].get();
        const Executable executable(deserialize(serialize(plan)), problem, *device, &builtin_kernel_files());
        EXPECT_EQ(Verifier(*device, problem).find_fault(executable).value_or(""), "");
        if (plan.size_generic) {
          EXPECT_EQ(find_fault_at_other_sizes(*device, executable).value_or(""), "");
        }
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
    fmt::print("{}: {} candidates\n", variant.name(), cases.size());
  }
};

TEST_P(EveryVariant, IsRightAtEveryParameterValueOnTheHost) {
  open("host");
  // A reduce op has few terms for each output, and a thread of the host device costs more than a term.
  RandomProblems problems(1, variant.name().starts_with("reduce.") ? 2e5 : 2e6);
  const auto layers = supported_layers(variant, device->info(), problems, sample_size(8));
  ASSERT_EQ(layers.size(), sample_size(8));
  EXPECT_NE(
      std::ranges::any_of(layers, [](const Offered& layer) { return layer.target.problem.has_views(); }),
      variant.name().starts_with("wgrad."));
  verify(covering_cases(layers));
}

TEST_P(EveryVariant, IsRightOnManyLayersOnAGpu) {
  open("cuda");
  if (IsSkipped()) return;
  RandomProblems problems(2, 2e7);
  std::vector<Case> cases;
  for (const Offered& layer : supported_layers(variant, device->info(), problems, sample_size(60))) {
    cases.push_back({layer.target, layer.configs[problems.between(0, std::ssize(layer.configs) - 1)]});
  }
  verify(cases);
}

TEST_P(EveryVariant, CompilesForEachArchitecture) {
  RandomProblems problems(3, 2e6);
  std::vector<std::shared_future<std::string>> binaries;
  for (const int architecture : {80, 89, 90, 120}) {
    if (variant.name().find("wgmma") != std::string::npos && architecture != 90) {
      const Problem dense = parse_spec("conv c=64 in=8x8 k=64 dtype=f16");
      EXPECT_EQ(variant.supports({dense, typical_device_info(architecture)}).reason(), "needs sm_90");
      continue;
    }
    const std::size_t count = architecture == 90 ? 2 : 1;  // the second is on views
    const auto layers = supported_layers(variant, typical_device_info(architecture), problems, count);
    ASSERT_EQ(layers.size(), count);
    const Candidate candidate =
        make_candidate(variant, layers.back().target, layers.back().configs[0], builtin_kernel_files());
    ASSERT_EQ(candidate.refusal, "");
    binaries.push_back(
        start_compiling(candidate, builtin_kernel_files(), compilers(), CompilePool::Urgency::now).at(0));
  }
  for (const auto& binary : binaries) EXPECT_EQ(binary.get().substr(1, 3), "ELF");
}

TEST_P(EveryVariant, KeepsItsEstimatesWithTheirConfigs) {
  RandomProblems problems(7, 2e6);
  Target target = supported_layers(variant, typical_device_info(90), problems, 1).at(0).target;
  ConfigList list = variant.configs(target, nullptr);
  ASSERT_EQ(list.estimates_us.size(), list.configs.size());
  EXPECT_TRUE(std::ranges::is_sorted(list.estimates_us));
  const double slowest = list.estimates_us.back();
  list.keep_matching(Config(list.configs.back()));
  EXPECT_EQ(list.estimates_us, std::vector{slowest});

  if (variant.name() == "bias_act") return;  // it counts no cycles
  target.device.clock_mhz /= 2;
  EXPECT_GT(variant.configs(target, nullptr).estimates_us.back(), slowest);
}

std::string test_name(const testing::TestParamInfo<std::string>& test) {
  std::string name = test.param;
  std::ranges::replace(name, '.', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(, EveryVariant, testing::ValuesIn(own_variants()), test_name);

// The variants that serve a quantised layer though they are not written for it.
class QuantizedLayers : public EveryVariant {
 protected:
  void verify_some(std::size_t count) {
    RandomProblems problems(9 + GetParam().size(), 5e5);
    std::vector<Case> cases;
    for (int attempt = 0; attempt < 20000 && cases.size() < count; ++attempt) {
      Target target{problems.next_quantized(attempt % 3 != 0), device->info(),
                    attempt % 4 == 3 ? Sizing::generic : Sizing::fixed};
      if (attempt % 3 == 2) target = on_views(target, problems, false);
      if (!variant.supports(target)) continue;
      const auto configs = variant.configs(target, nullptr).configs;
      if (!configs.empty()) cases.push_back({target, configs[problems.between(0, std::ssize(configs) - 1)]});
    }
    if (cases.empty() && GetParam().starts_with("wgmma.") && !device->info().is_host())
      GTEST_SKIP() << "needs sm_90";
    verify(cases);
  }
};

TEST_P(QuantizedLayers, AreRightOnTheHost) {
  open("host");
  verify_some(sample_size(GetParam() == "naive" ? 6 : GetParam() == "bias_act" ? 3 : 1));
}

TEST_P(QuantizedLayers, AreRightOnAGpu) {
  open("cuda");
  if (!IsSkipped()) verify_some(sample_size(12));
}

INSTANTIATE_TEST_SUITE_P(, QuantizedLayers,
                         testing::Values("naive", "direct.fma", "depthwise.slide", "depthwise.row",
                                         "depthwise.staged", "depthwise.pairs", "depthwise.toeplitz",
                                         "patch.shifted", "patch.folded", "igemm.pointwise",
                                         "igemm.product_reduce", "igemm.tiled", "wgmma.prepared",
                                         "wgmma.column_rows", "wgmma.pixel_rows", "bias_act"),
                         test_name);

// The paths of the 8-bit depthwise kernels that few random layers would meet.
class QuantizedDepthwise : public EveryVariant {
 protected:
  void verify_paths(std::size_t configs_a_layer) {
    RandomProblems random(11, 0);
    std::vector<Case> cases;
    for (const auto& [name, layer] :
         {std::pair("depthwise", "c=6 k=6 groups=6 in=5x9x7 filter=3 pad=1 dtype=u8 x_zero=1 w_zero=1"),
          {"depthwise", "c=16 k=16 groups=16 in=11x11 filter=3 pad=4 dilation=4 dtype=i8 act=relu6"},
          {"quads", "n=3 c=48 k=48 groups=48 in=14x14 filter=7 pad=3 dtype=i8 act=silu"},
          {"quads", "c=24 k=24 groups=24 in=9x37 filter=3 pad=1 dtype=u8 x_zero=1 act=relu"},
          {"squares", "n=3 c=2 k=2 groups=2 in=20x24 filter=31 pad=15 dtype=i8 layout=nchw act=relu"},
          {"squares", "c=2 k=2 groups=2 in=9x10x16 filter=5 pad=2 dtype=u8 x_zero=1 layout=nchw"},
          {"squares", "n=5 c=3 k=3 groups=3 in=304 filter=4 pad=3:0 dtype=i8 layout=nchw act=silu"}}) {
      if (!variant.name().ends_with(name)) continue;
      const Target target{
          parse_spec(fmt::format("conv {} x_scale=1 w_scale=channel y_scale=1 bias=1", layer)),
          device->info()};
      const std::vector<Config> configs = variant.configs(target, nullptr).configs;
      ASSERT_FALSE(configs.empty()) << layer;
      cases.push_back({target, configs[0]});
      for (std::size_t i = 1; i < configs_a_layer; ++i)
        cases.push_back({target, configs[random.between(0, std::ssize(configs) - 1)]});
    }
    verify(cases);
  }
};

TEST_P(QuantizedDepthwise, IsRightOnEachPathOnTheHost) {
  open("host");
  verify_paths(sample_size(1));
}

TEST_P(QuantizedDepthwise, IsRightOnEachPathOnAGpu) {
  open("cuda");
  if (!IsSkipped()) verify_paths(sample_size(4));
}

INSTANTIATE_TEST_SUITE_P(, QuantizedDepthwise,
                         testing::Values("quantized.depthwise", "quantized.quads", "quantized.squares"),
                         test_name);

TEST(QuantizedLayersOfAnyKind, AreTakenOrDeclinedByEachVariant) {
  RandomProblems problems(10, 2e6);
  for (int i = 0; i < 500; ++i) {
    const Target target{problems.next_quantized(i % 4 != 0), typical_device_info(90)};
    for (const auto& variant : all_variants())
      EXPECT_NO_THROW(variant->supports(target)) << variant->name() << " on " << to_spec(target.problem);
  }
}

TEST(Views, AnAlignedRangeOfChannelsKeepsTheLeadingConfigs) {
  const std::string shape = " n=8 in=28x28 dtype=f16 residual=1",
                    views = " in_strides=192x1 out_strides=96x1";
  for (const auto& [name, layer] : {std::pair("patch.shifted", "conv c=32 k=32 filter=3 pad=1"),
                                    {"igemm.tiled", "conv c=128 k=64 filter=3 pad=1"},
                                    {"igemm.pointwise", "conv c=64 k=64"},
                                    {"wgmma.pixel_rows", "conv c=128 k=64 filter=3 pad=1"},
                                    {"igemm.product_reduce", "conv c=64 k=8 filter=3 pad=1"}}) {
    const Variant& variant = find_variant(name);
    const auto configs = [&](const std::string& spec) {
      return variant.configs({parse_spec(spec), typical_device_info(90)}, nullptr).configs;
    };
    const std::string spec_of_dense = layer + shape;
    const auto dense = configs(spec_of_dense), sliced = configs(spec_of_dense + views);
    for (int rank = 0; rank < 20; ++rank) EXPECT_EQ(std::ranges::count(sliced, dense.at(rank)), 1) << name;
  }
}

TEST(WgmmaMoments, HaveAConfigForEveryMultipleOfEightChannels) {
  for (int k = 8; k <= 136; k += 8) {
    const Target target{parse_spec(fmt::format("conv c=16 in=64x64 k={} dtype=f16 moments=1", k)),
                        typical_device_info(90)};
    const auto has_config = [&](const char* name) {
      return find_variant(name).supports(target) &&
             !find_variant(name).configs(target, nullptr).configs.empty();
    };
    EXPECT_TRUE(has_config("wgmma.pixel_rows") || has_config("wgmma.column_rows")) << k;
  }
}

TEST(WgmmaKernels, CompileForVeryFewOutputChannels) {
  const Variant& variant = find_variant("wgmma.pixel_rows");
  for (const char* spec :
       {"deconv c=64 in=32x32 k=1 filter=3 dtype=f16", "conv c=64 in=32x32 k=3 dtype=f16 layout=nchw"}) {
    const Target target{parse_spec(spec), typical_device_info(90)};
    Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
    compile_modules(plan, builtin_kernel_files());
    EXPECT_EQ(plan.modules.at(0).binary.substr(1, 3), "ELF") << spec;
  }
}

TEST(WgmmaRefusals, NameTheirCause) {
  for (const auto& [name, layer, cause] :
       {std::tuple("wgmma.prepared", "c=64 k=64 filter=16 stride=16 layout=nchw", "stride of at most 8"),
        {"wgmma.prepared", "c=20 k=64 filter=3 layout=nchw", "16 bytes of input channels"},
        {"wgmma.prepared", "c=64 k=64 filter=3", "cannot be multiplied as it is"},
        {"wgmma.pixel_rows", "c=64 k=64 filter=3 pad=1 pad_mode=reflect", "only with zeros"},
        {"wgmma.pixel_rows", "c=16384 k=16384 filter=3", "1 GiB of weights"}}) {
    const Target target{parse_spec(fmt::format("conv in=32x32 dtype=f16 {}", layer)),
                        typical_device_info(90)};
    EXPECT_NE(find_variant(name).supports(target).reason().find(cause), std::string::npos) << layer;
  }
}

// Each way of loading, tiling and storing, which few random layers would meet.
class WgmmaVariant : public EveryVariant {
 protected:
  void verify_paths(std::size_t configs_a_layer) {
    if (!variant.supports({parse_spec("conv c=64 in=8 k=64 dtype=f16"), device->info()}))
      GTEST_SKIP() << "needs sm_90";
    RandomProblems random(8, 0);
    std::vector<Case> cases;
    for (const char* spec :
         {"conv n=2 c=40 in=21x19 k=72 filter=3 pad=1 dtype=f16 bias=1 residual=1 act=relu",
          "conv n=5 c=32 in=9x7 k=48 filter=3 stride=2 pad=1 dtype=bf16 scale=1",
          "conv c=16 in=5x9x8 k=40 filter=3 pad=0x1x1 dtype=tf32",
          "conv c=64 in=1x10x12 k=96 filter=3 pad=2:0x1x1 dtype=bf16 bias=1",
          "conv n=2 c=32 in=2x24x24 k=64 filter=3x3x1 stride=2x1x1 pad=6:3x1x0 dtype=f16 in_act=sigmoid",
          "conv c=16 in=900 k=64 filter=5 stride=2 dilation=3 dtype=f16",
          "conv n=3 c=96 in=10x12 k=80 groups=2 dtype=f16 out_dtype=f32 bias=1",
          "conv n=3 c=168 in=10x12 k=192 stride=2 dtype=f16 bias=1",
          "conv n=2 c=48 in=12x14 k=56 dtype=bf16 layout=nchw residual=1",
          "conv c=24 in=11x40 k=40 filter=3 pad=1 dtype=f16 layout=nchw bias=1 add=1 in_act=snake",
          "conv n=2 c=72 in=7x24 k=40 filter=3 stride=2 pad=1 dtype=bf16 layout=nchw in_act=snake",
          "conv n=3 c=40 in=13x18 k=72 filter=3 pad=1 dtype=bf16 in_scale=item in_shift=item in_act=silu",
          "conv n=2 c=32 in=3x9x11 k=40 filter=3 stride=2 pad=1 dtype=tf32 in_shift=1 late_residual=1",
          "conv n=2 c=64 in=300 k=96 filter=7 pad=9 dilation=3 groups=2 dtype=f16 in_act=snake",
          "conv n=2 c=24 in=7x9 upsample=2 k=40 filter=3 pad=1 dtype=f16 in_scale=item in_act=sigmoid",
          "conv n=2 c=32 in=7x8 k=48 filter=3 pad=1 shuffle=4 dtype=f16 out_layout=nchw bias=1 act=prelu",
          "conv c=16 in=6x9 k=64 filter=3 pad=1 shuffle=2 dtype=bf16 scale=1 residual=1",
          "conv n=2 c=32 in=6x9 k=9 filter=3 pad=1 shuffle=3 dtype=f16 out_layout=nchw bias=1 residual=1",
          "conv n=3 c=32 in=11x13 k=96 filter=3 pad=1 dtype=bf16 in_scale=item bias=1 residual=1 moments=24",
          "conv n=2 c=16 in=5x9 upsample=2 k=64 filter=3 pad=1 dtype=f16 bias=1 moments=64",
          "conv c=48 in=704 k=40 filter=7 pad=9 dilation=3 dtype=f16 layout=nchw",
          "conv n=2 c=16 in=400 k=64 filter=3 stride=2 pad=1 dtype=tf32 layout=nchw",
          "conv n=70 c=3 in=2x4x4 k=40 filter=2x4x4 stride=2x4x4 dtype=bf16 layout=nchw bias=1",
          "conv n=2 c=3 in=30x44 k=48 filter=6 stride=6 dtype=f16 layout=nchw",
          "conv n=2 c=3 in=33x32 k=48 filter=4 stride=4 dtype=f16",
          "conv n=2 c=80 in=13x9 k=72 filter=3 pad=1 dtype=u8 weight_dtype=i8 x_scale=1 w_scale=channel",
          "conv n=3 c=64 in=9x7 k=41 dtype=i8 weight_dtype=u8 w_scale=1 y_scale=1 y_zero=1 bias=1 act=relu",
          "conv n=2 c=96 in=9x11 k=64 filter=3 dtype=e4m3 out_dtype=bf16 x_scale=1 residual=1 moments=8",
          "conv c=256 in=7x9 k=136 filter=1x3 dtype=e4m3 w_scale=channel y_scale=1 bias=1 act=silu",
          "deconv n=3 c=32 in=6x5 k=40 filter=4 stride=2 pad=1 dtype=f16 bias=1",
          "deconv c=16 in=9x10 k=48 filter=3 stride=2 pad=1 out_pad=1 dtype=tf32",
          "deconv c=32 in=72 k=24 filter=16 stride=8 pad=4 dtype=f16 layout=nchw bias=1"}) {
      const Target target{parse_spec(spec), device->info(),
                          cases.size() % 5 == 4 ? Sizing::generic : Sizing::fixed};
      const std::vector<Config> configs = variant.configs(target, nullptr).configs;
      ASSERT_FALSE(configs.empty()) << spec;
      for (std::size_t i = 0; i < configs_a_layer; ++i)
        cases.push_back({target, configs[random.between(0, std::ssize(configs) - 1)]});
    }
    // The host is slow, so there the two variants take the layers in turn.
    std::size_t number = variant.name() == "wgmma.pixel_rows" ? 0 : 1;
    std::erase_if(cases, [&](const Case& /*each*/) { return device->info().is_host() && number++ % 2 == 0; });
    verify(cases);
  }
};

TEST_P(WgmmaVariant, IsRightOnEachPathOnTheHost) {
  open("host");
  verify_paths(sample_size(1));
}

TEST_P(WgmmaVariant, IsRightOnEachPathOnAGpu) {
  open("cuda");
  if (!IsSkipped()) verify_paths(sample_size(4));
}

INSTANTIATE_TEST_SUITE_P(, WgmmaVariant, testing::Values("wgmma.column_rows", "wgmma.pixel_rows"), test_name);

// Blocks with many tiles of one panel keep its constants, and their warpgroups start a whole tile apart.
class ManyShortTiles : public EveryVariant {
 protected:
  void verify_sharings() {
    const int64_t pixels = int64_t{900} * device->info().sm_count;
    std::vector<Case> cases;
    for (const auto& [type, sharing, own_pixels] : {std::tuple("e4m3", 0, 64), {"i8", 2, 128}}) {
      const Target target{parse_spec(fmt::format("conv c=64 in={} k=64 dtype={} x_scale=1 w_scale=channel "
                                                 "y_scale=1 bias=1 act=silu",
                                                 pixels, type)),
                          device->info()};
      if (!variant.supports(target)) GTEST_SKIP() << "needs sm_90";
      ConfigList list = variant.configs(target, nullptr);
      list.keep_matching({{"pixels", own_pixels}, {"columns", 64}, {"warpgroups", 3}, {"sharing", sharing}});
      cases.push_back({target, list.configs.at(0)});
    }
    verify(cases);
  }
};

TEST_P(ManyShortTiles, AreRightOnTheHost) {
  open("host");
  verify_sharings();
}

TEST_P(ManyShortTiles, AreRightOnAGpu) {
  open("cuda");
  if (!IsSkipped()) verify_sharings();
}

INSTANTIATE_TEST_SUITE_P(, ManyShortTiles, testing::Values("wgmma.pixel_rows"), test_name);

class StackingVariant : public EveryVariant {
 protected:
  void verify_stacks(std::size_t configs_a_layer) {
    if (!variant.supports({parse_spec("conv c=64 in=8 k=64 dtype=f16"), device->info()}))
      GTEST_SKIP() << "needs sm_90";
    RandomProblems random(9, 0);
    std::vector<Case> cases;
    for (const char* spec :
         {"conv c=40 in=6x7x9 k=32 filter=3 pad=1 dtype=f16 bias=1 moments=8",
          "conv n=2 c=16 in=9x4x9 k=16 filter=3 pad=2:0x1x1 dtype=bf16 in_scale=item in_act=silu residual=1",
          "conv c=16 in=5x5x11 k=64 groups=2 filter=5x2x3 stride=1x1x2 dilation=1x2x1 pad=2x1x0 dtype=tf32",
          "conv c=16 in=4x3x8 k=32 filter=2x1x3 dtype=f16 layout=nchw out_layout=nhwc act=relu"}) {
      const Target target{parse_spec(spec), device->info(),
                          cases.size() % 3 == 1 ? Sizing::generic : Sizing::fixed};
      ConfigList list = variant.configs(target, nullptr);
      list.keep_matching({{"merged_axes", int64_t{1}}});
      ASSERT_FALSE(list.configs.empty()) << spec;
      for (std::size_t i = 0; i < configs_a_layer; ++i)
        cases.push_back({target, list.configs[random.between(0, std::ssize(list.configs) - 1)]});
    }
    verify(cases);
  }
};

TEST_P(StackingVariant, IsRightOnTheHost) {
  open("host");
  verify_stacks(sample_size(1));
}

TEST_P(StackingVariant, IsRightOnAGpu) {
  open("cuda");
  if (!IsSkipped()) verify_stacks(sample_size(8));
}

INSTANTIATE_TEST_SUITE_P(, StackingVariant, testing::Values("wgmma.pixel_rows"), test_name);

class StridedVariant : public EveryVariant {
 protected:
  // The first config's form for every out_pad, on random layers.
  void verify_any_rest(std::size_t count) {
    RandomProblems problems(5, 2e6);
    const Selection selection{{&variant}};
    std::vector<Case> cases;
    for (int attempt = 0; attempt < 20000 && cases.size() < count; ++attempt) {
      const Target target{problems.next(), device->info(), Sizing::generic};
      if (!is_strided_data_gradient(target.problem) || !variant.supports(target)) continue;
      const auto configs = variant.configs({target.problem, target.device}, nullptr).configs;
      if (configs.empty()) continue;
      const Trial leader{.variant = variant.name(), .config = configs[0], .time_us = 1};
      for (const Candidate& form :
           SizeGenericForms(selection, target, builtin_kernel_files()).for_any_rest({leader}))
        cases.push_back({target, form.config});
    }
    verify(cases);
  }
};

TEST_P(StridedVariant, ServesEveryRestOnTheHost) {
  open("host");
  verify_any_rest(sample_size(1));
}

TEST_P(StridedVariant, ServesEveryRestOnAGpu) {
  open("cuda");
  if (IsSkipped()) return;
  if (variant.name().starts_with("wgmma.") && device->info().compute_capability != 90)
    GTEST_SKIP() << "needs sm_90";
  verify_any_rest(sample_size(8));
}

INSTANTIATE_TEST_SUITE_P(, StridedVariant,
                         testing::Values("direct.fma", "depthwise.slide", "depthwise.row", "patch.shifted",
                                         "patch.folded", "igemm.pointwise", "igemm.product_reduce",
                                         "igemm.tiled", "wgmma.column_rows", "wgmma.pixel_rows",
                                         "wgmma.prepared"),
                         test_name);

class MirroringVariant : public EveryVariant {};

TEST_P(MirroringVariant, IsRightOnADataGradient) {
  open("host");
  const std::string layout = variant.name() == "depthwise.pairs" ? "nhwc" : "nchw";
  const Target target{
      parse_spec(
          "deconv n=2 c=8 in=9x12 k=8 groups=8 filter=5x4 pad=1:3x2 out_pad=0x1 dtype=f16 bias=1 layout=" +
          layout),
      device->info(), Sizing::generic};
  ASSERT_EQ(variant.supports(target).reason(), "");
  verify({{target, variant.configs(target, nullptr).configs.at(0)}});
}

INSTANTIATE_TEST_SUITE_P(, MirroringVariant, testing::Values("depthwise.pairs", "depthwise.toeplitz"),
                         test_name);

class PaddingVariant : public OnEachDevice {};

TEST_P(PaddingVariant, ReflectsAndReplicatesAtAnySize) {
  const Variant& variant = find_variant("wgmma.prepared");
  for (const char* spec :
       {"conv n=2 c=16 in=9x12 k=24 filter=3 stride=2 pad=1 pad_mode=reflect dtype=f16 layout=nchw",
        "conv c=16 in=2x5x6 k=24 filter=3 pad=2:0x1x-1 pad_mode=replicate dtype=bf16 in_scale=item gate=1 "
        "moments=3"}) {
    const Target target{parse_spec(spec), device->info(), Sizing::generic};
    const std::string refusal = variant.supports(target).reason();
    if (refusal == "needs sm_90") GTEST_SKIP() << refusal;
    ASSERT_EQ(refusal, "");
    Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
    compile_modules(plan, builtin_kernel_files());
    const Executable executable(plan, target.problem, *device, &builtin_kernel_files());
    EXPECT_EQ(Verifier(*device, target.problem).find_fault(executable).value_or(""), "") << spec;
    EXPECT_EQ(find_fault_at_other_sizes(*device, executable).value_or(""), "") << spec;
  }
}

INSTANTIATE_ON_EACH_DEVICE(PaddingVariant);

class VectorVariant : public EveryVariant {};

TEST_P(VectorVariant, IsRightOnAlignedRowsOfAnyLengthOnTheHost) {
  open("host");
  RandomProblems problems(4, 2e6);
  verify(aligned_cases(variant, device->info(), problems, sample_size(3)));
}

TEST_P(VectorVariant, IsRightOnAlignedRowsOfAnyLengthOnAGpu) {
  open("cuda");
  if (IsSkipped()) return;
  RandomProblems problems(5, 2e7);
  verify(aligned_cases(variant, device->info(), problems, sample_size(20)));
}

INSTANTIATE_TEST_SUITE_P(, VectorVariant,
                         testing::Values("depthwise.row", "depthwise.toeplitz", "direct.fma",
                                         "igemm.pointwise", "igemm.product_reduce", "igemm.tiled",
                                         "patch.folded", "patch.shifted", "wgmma.column_rows",
                                         "wgmma.pixel_rows", "wgmma.prepared"),
                         test_name);

// No value is zero, and every type holds each exactly.
HostOperands plain_operands(const Problem& p, RandomProblems& random) {
  const std::map<std::string, double> magnitudes{
      {"input", 1},
      {"scale", 1},
      {"residual", 1},
      {"weights", std::exp2(-std::ilogb(terms_per_output(p)) / 2)}};
  HostOperands operands;
  for (const Tensor& tensor : p.tensors) {
    const double magnitude = magnitudes.contains(tensor.name) ? magnitudes.at(tensor.name) : 0.5;
    operands[tensor.name].resize(tensor.elements());
    for (double& value : operands[tensor.name]) value = random.between(0, 1) == 0 ? magnitude : -magnitude;
  }
  return operands;
}

int64_t channel_of_weight(const Problem& p, int64_t index) {
  const int64_t pair = index / as_written(p).taps();
  if (!p.has_transposed_weights()) return pair / p.c_per_group() / p.shuffled_phases();
  return pair / p.k_per_group() / p.c_per_group() * p.k_per_group() + pair % p.k_per_group();
}

int64_t channel_of_output(const Problem& p, int64_t index) {
  if (p.output().layout == Layout::nhwc) return index % p.k;
  if (p.output().layout == Layout::nchw) return index / p.out_pixels() % p.k;
  return index / (p.output_elements() / p.groups) * p.k_per_group() + index % p.k_per_group();
}

class WeightedVariant : public EveryVariant {};

// The verifier plants no such weight, because libraries too differ on whether it multiplies the padding.
TEST_P(WeightedVariant, KeepsAWeightThatIsNotFiniteToItsOutputs) {
  open("host");
  RandomProblems random(6, 3e5);
  const std::array<double, 3> planted{INFINITY, -INFINITY, NAN};
  const auto layers = supported_layers(variant, device->info(), random, planted.size(), Tensors::dense);
  ASSERT_EQ(layers.size(), planted.size());
  for (std::size_t i = 0; i < planted.size(); ++i) {
    const Case each{layers[i].target, layers[i].configs.front()};
    const Problem& p = each.target.problem;
    SCOPED_TRACE(to_spec(p) + " with " + to_text(each.config));
    HostOperands operands = plain_operands(p, random);
    const int64_t weight = random.between(0, p.find("weights")->elements() - 1);
    operands["weights"][weight] = NAN;
    const auto readers = reference(p, operands);
    operands["weights"][weight] = planted[i];
    const auto expected = reference(p, operands);
    const auto actual = run_on(*device, variant, each, operands);
    for (int64_t at = 0; at < p.output_elements(); ++at) {
      const bool meets_padding =
          channel_of_output(p, at) == channel_of_weight(p, weight) && !std::isnan(readers[at].value);
      if (meets_padding && std::isnan(actual[at])) continue;
      ASSERT_TRUE(is_acceptable(actual[at], expected[at], {}, p.output().type))
          << "output " << at << " is " << actual[at] << ", not " << expected[at].value;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, WeightedVariant,
                         testing::Values("depthwise.pairs", "depthwise.row", "depthwise.slide",
                                         "depthwise.staged", "depthwise.toeplitz", "direct.fma",
                                         "igemm.pointwise", "igemm.product_reduce", "igemm.tiled",
                                         "patch.folded", "patch.shifted", "wgmma.column_rows",
                                         "wgmma.pixel_rows"),
                         test_name);

class ReduceVariants : public OnEachDevice {
 protected:
  std::vector<double> run(const Variant& variant, const Config& config, const GoldenCase& golden) {
    return run_on(*device, variant, {{parse_spec(golden.spec), device->info()}, config},
                  {{"input", golden.input}, {"bias", golden.bias}});
  }
};

TEST_P(ReduceVariants, ReproduceThePublishedResultsExactly) {
  for (const char* name : {"reduce.thread_per_output", "reduce.tiled", "reduce.warp_per_channel", "naive"}) {
    const Variant& variant = find_variant(name);
    for (const GoldenCase& golden : reduce_golden_cases()) {
      const auto configs = variant.configs({parse_spec(golden.spec), device->info()}, nullptr).configs;
      ASSERT_FALSE(configs.empty()) << name;
      EXPECT_EQ(run(variant, configs.front(), golden), golden.expected) << name << " on " << golden.spec;
      EXPECT_EQ(run(variant, configs.back(), golden), golden.expected) << name << " on " << golden.spec;
    }
  }
}

// What the published cases miss: batches, negative sums under prelu, axes that differ, dilation, many
// channels.
TEST_P(ReduceVariants, HandleWhatSquareCasesHide) {
  for (const char* spec :
       {"conv_reduce n=3 in=7x10 k=1030 filter=2x3 stride=2x1 pad=0x2 bias=1 act=prelu:0.1",
        "deconv_reduce n=2 in=5x4 k=3 filter=3x2 stride=2x3 pad=1x0 dilation=2x1 out_pad=1x2 "
        "act=prelu:0.1"}) {
    const Target target{parse_spec(spec), device->info()};
    Verifier verifier(*device, target.problem);
    for (const char* name : {"reduce.thread_per_output", "reduce.tiled", "reduce.warp_per_channel"}) {
      const Variant& variant = find_variant(name);
      Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
      compile_modules(plan, builtin_kernel_files());
      EXPECT_EQ(verifier.find_fault(Executable(plan, target.problem, *device, &builtin_kernel_files()))
                    .value_or(""),
                "")
          << name << " on " << spec;
    }
  }
}

INSTANTIATE_ON_EACH_DEVICE(ReduceVariants);

}  // namespace
}  // namespace convtune::test
