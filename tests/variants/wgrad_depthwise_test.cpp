// The paths of the depthwise weight gradients that few random layers would meet.
#include <fmt/core.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "tests/support/random_problem.h"
#include "tuner/worker/pipeline.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

struct Path {
  const char* spec;
  Config wanted;
};

class DepthwiseWgrad : public OnEachDevice {
 protected:
  void verify(const char* name, const std::vector<Path>& paths) {
    const Variant& variant = find_variant(name);
    RandomProblems random(10, 0);
    for (const Path& path : paths) {
      const Target target{parse_spec(path.spec), device->info()};
      ASSERT_EQ(variant.supports(target).reason(), "") << path.spec;
      ConfigList list = variant.configs(target, nullptr);
      list.keep_matching(path.wanted);
      ASSERT_FALSE(list.configs.empty()) << path.spec;
      const Config& config = list.configs[random.between(0, std::ssize(list.configs) - 1)];
      SCOPED_TRACE(
          fmt::format("convtune verify '{}' --variant {} --config {}", path.spec, name, to_text(config)));
      expect_verified(*device, target, variant.plan(target, config));
    }
  }
};

TEST_P(DepthwiseWgrad, IsRightOnTensorCores) {
  verify("wgrad.toeplitz",
         {// The rows of one tile follow those of the last, with the padding alone between them.
          {"wgrad n=3 c=8 in=6x14 k=8 groups=8 filter=7 pad=3 dtype=bf16 bias_from=gradient",
           {{"across", 8}, {"rows", 3}, {"tap_rows", 7}, {"channels", 8}}},
          {"wgrad c=2 in=12x24 k=2 groups=2 filter=19x31 pad=9x15 dtype=f16 layout=nchw bias_from=gradient",
           {{"across", 4}, {"tap_rows", 7}, {"channels", 2}}},
          {"wgrad c=2 in=9x4x16 k=2 groups=2 filter=5 pad=2 dtype=f16 layout=nchw out_dtype=f32",
           {{"across", 2}, {"tap_planes", 3}, {"channels", 2}}},
          {"wgrad n=2 c=18 in=5x7x9 k=18 groups=18 filter=5 stride=2 pad=2 dtype=bf16 bias_from=input",
           {{"across", 1}, {"tap_planes", 3}, {"channels", 8}}},
          {"wgrad n=5 c=3 in=200 k=3 groups=3 filter=31 pad=15 dtype=f16 layout=nchw bias_from=gradient",
           {{"runs", 3}}}});
}

TEST_P(DepthwiseWgrad, IsRightOnFmaUnits) {
  verify("wgrad.depthwise",
         {{"wgrad n=2 c=12 in=11x11 k=12 groups=12 filter=3 pad=4 dilation=4 dtype=f16 bias_from=gradient",
           {{"vector", 4}, {"rows", 3}, {"columns", 2}}},
          {"wgrad n=2 c=3 in=7x16 k=6 groups=3 filter=3 stride=2 pad=1 layout=nchw bias_from=gradient",
           {{"vector", 4}}},
          {"wgrad n=2 c=3 in=72 k=3 groups=3 filter=4 pad=3:0 dtype=bf16 layout=nchw", {{"vector", 8}}}});
}

INSTANTIATE_ON_EACH_DEVICE(DepthwiseWgrad);

TEST(DepthwiseWgradRefusals, NameTheirCause) {
  for (const auto& [name, layer, cause] :
       {std::tuple("wgrad.toeplitz", "k=16 groups=8 dtype=f16", "one output channel"),
        {"wgrad.toeplitz", "k=8 groups=8", "f16 or bf16"},
        {"wgrad.toeplitz", "k=8 groups=8 stride=5 dtype=f16", "strides of at most 4"},
        {"wgrad.toeplitz", "k=8 groups=8 filter=1x3 dilation=1x130 dtype=f16", "256 inputs"},
        {"wgrad.toeplitz", "k=8 groups=8 filter=5 dilation=2 dtype=f16", "dilation in height"},
        {"wgrad.toeplitz", "k=8 groups=8 filter=3 stride=2 dtype=f16", "more than 4 taps"},
        {"wgrad.depthwise", "k=8 groups=8 filter=7 dtype=f16", "over 32 taps"},
        {"wgrad.depthwise", "k=8 groups=4", "one input channel"},
        {"wgrad.depthwise", "k=8 groups=8 filter=9", "64 taps"}}) {
    const Target target{parse_spec(fmt::format("wgrad c=8 in=16x300 {}", layer)), typical_device_info(90)};
    EXPECT_NE(find_variant(name).supports(target).reason().find(cause), std::string::npos) << layer;
  }
}

}  // namespace
}  // namespace convtune::test
