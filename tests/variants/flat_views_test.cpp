// Kernels whose vectors run on across pixels, rows or items of a dense tensor, on views that break such runs.
#include <algorithm>
#include <array>
#include <string>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "variants/flat_width.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

Target on_an_h200(const std::string& spec, Sizing sizing = Sizing::fixed) {
  return {parse_spec(spec), typical_device_info(90), sizing};
}

TEST(FlatWidth, EndsAtTheFirstGap) {
  const auto width = [](const std::string& view, Sizing sizing = Sizing::fixed) {
    return flat_width(on_an_h200("bias_act n=2 c=4 in=7x6 dtype=f16 layout=nchw " + view, sizing),
                      Like::input, 8);
  };
  EXPECT_EQ(width(""), 8);
  EXPECT_EQ(width("out_strides=7x1"), 8);
  EXPECT_EQ(width("in_align=8"), 4);
  EXPECT_EQ(width("in_strides=336x42x6x1"), 8);  // 4 of 8 channels
  EXPECT_EQ(width("in_strides=14x1"), 2);        // the gap suits 8, but a row does not
  EXPECT_EQ(width("add=1 add_strides=14x1"), 2);
  EXPECT_EQ(width("in_strides=336x42x6x1", Sizing::generic), 1);
}

TEST(FlatViews, AnAlignedRangeOfChannelsKeepsEveryConfig) {
  const std::string depthwise = "conv n=8 c=32 k=32 groups=32 in=14x14 filter=5 pad=2 dtype=f16 residual=1";
  const std::string reduce = "conv_reduce n=8 k=32 in=14x14 filter=3 pad=1 dtype=f16";
  const std::string interleaved = " in_strides=96x1 out_strides=64x1",
                    planar = " in_strides=12544x196x14x1 out_strides=9408x196x14x1";
  for (const auto& [name, layer, views] :
       std::to_array<std::array<std::string, 3>>({{"depthwise.slide", depthwise, interleaved},
                                                  {"depthwise.pairs", depthwise, interleaved},
                                                  {"depthwise.row", depthwise + " layout=nchw", planar},
                                                  {"depthwise.staged", depthwise + " layout=nchw", planar},
                                                  {"depthwise.toeplitz", depthwise + " layout=nchw", planar},
                                                  {"direct.fma", "conv c=32 k=32 in=14x14", interleaved},
                                                  {"reduce.thread_per_output", reduce, " out_strides=64x1"},
                                                  {"reduce.tiled", reduce, " out_strides=64x1"}})) {
    const Variant& variant = find_variant(name);
    const auto dense = variant.configs(on_an_h200(layer), nullptr).configs;
    EXPECT_FALSE(dense.empty()) << name;
    EXPECT_TRUE(variant.configs(on_an_h200(layer + views), nullptr).configs == dense) << name;
  }
}

TEST(FlatViews, PairsSaysWhyItDeclinesAnOddStart) {
  const Target target =
      on_an_h200("conv c=16 k=16 groups=16 in=9x9 filter=5 dtype=f16 in_strides=32x1 in_align=2");
  EXPECT_EQ(find_variant("depthwise.pairs").supports(target).reason(),
            "needs views that keep each pair of channels aligned");
  EXPECT_TRUE(find_variant("depthwise.slide").supports(target));
}

class FlatKernels : public OnEachDevice {};

TEST_P(FlatKernels, StayOutOfTheGaps) {
  struct Case {
    std::string variant, spec;
    Config wanted;
  };
  const std::string six = " c=6 k=6 groups=6 in=6x8 filter=5 pad=2 dtype=f16";
  for (const Case& each : std::to_array<Case>(
           {// Pieces straddle rows and planes, and runs straddle items.
            {"depthwise.staged",
             "conv n=3 c=8 k=8 groups=8 in=5x5 filter=3 pad=1 dtype=f16 layout=nchw residual=1 "
             "in_strides=400x25x5x1 out_strides=600x25x5x1",
             {}},
            // Pieces straddle pixels, but not the padded rows.
            {"depthwise.pairs", "conv" + six + " in_strides=64x6x1 out_strides=56x6x1", {{"vector", 8}}},
            // With one channel, a row is adjacent only if its pixels are.
            {"direct.fma",
             "conv c=1 k=1 in=4x16 filter=3 pad=1 in_strides=5x1 out_strides=5x1",
             {{"columns", 4}}},
            {"reduce.tiled",
             "conv_reduce k=3 in=5x8 filter=3 pad=1 in_strides=220x27x9x3x1",
             {{"channels", 3}}},
            // The batch lies between the pixels and the channels.
            {"bias_act",
             "bias_act n=3 c=12 in=5 bias=1 residual=1 in_strides=12x36x1 out_strides=16x48x1",
             {}}})) {
    const Variant& variant = find_variant(each.variant);
    const Target target{parse_spec(each.spec), device->info()};
    const auto configs = variant.configs(target, nullptr).configs;
    const auto config =
        std::ranges::find_if(configs, [&](const Config& one) { return matches(one, each.wanted); });
    ASSERT_NE(config, configs.end()) << each.variant;
    SCOPED_TRACE(each.variant);
    expect_verified(*device, target, variant.plan(target, *config));
  }
}

TEST_P(FlatKernels, QuantizeANormAndItsSiluAcrossItems) {
  const Target target{parse_spec("bias_act n=3 c=48 in=5x7 dtype=bf16 out_dtype=e4m3 y_scale=1 in_scale=item "
                                 "in_shift=item in_act=silu"),
                      device->info()};
  const Config config{{"threads", int64_t{128}}, {"vectors", int64_t{2}}};
  expect_verified(*device, target, find_variant("bias_act").plan(target, config));
}

INSTANTIATE_ON_EACH_DEVICE(FlatKernels);

}  // namespace
}  // namespace convtune::test
