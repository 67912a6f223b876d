// wgrad.wgmma on each way of loading, summing and storing, which few random layers would meet.
#include <gmock/gmock.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

Target target_of(const std::string& layer, const DeviceInfo& device, Sizing sizing = Sizing::fixed) {
  return {parse_spec("wgrad " + layer), device, sizing};
}

Plan plan_with(const Target& target, const std::string& wanted) {
  return first_plan("wgrad.wgmma", target, parse_config(wanted));
}

class WgradWgmma : public OnEachDevice {
 protected:
  void verify(const std::string& layer, const std::string& wanted, Sizing sizing = Sizing::fixed) {
    SCOPED_TRACE(layer + " with " + wanted);
    const Target target = target_of(layer, device->info(), sizing);
    if (!device->info().is_host() && device->info().compute_capability != 90) GTEST_SKIP() << "needs sm_90";
    expect_verified(*device, target, plan_with(target, wanted));
  }
};

TEST_P(WgradWgmma, IsRightInNhwc) {
  verify("n=3 c=16 in=13x14 k=96 filter=3 pad=1 dtype=f16 bias_from=gradient",
         "taps=9,columns=96,cluster=2,joins=0");
  verify("n=2 c=24 in=16x18 k=16 filter=4 stride=2 pad=1 dtype=bf16 out_dtype=f32 bias_from=input",
         "taps=4,products=2,joins=1");
  verify("c=12 in=4x6x9 k=9 filter=3 stride=1x2x1 pad=1 dilation=1x1x2 dtype=f16 out_layout=nchw",
         "taps=27,joins=0");
}

TEST_P(WgradWgmma, IsRightInNchw) {
  verify("c=8 in=1600 k=16 filter=16 stride=8 pad=4 dtype=f16 layout=nchw bias_from=input",
         "taps=16,cluster=2,joins=0");
  verify("n=2 c=32 in=9x20 k=32 filter=3 stride=2 pad=1 groups=2 dtype=tf32 layout=nchw bias_from=gradient",
         "joins=1");
}

TEST_P(WgradWgmma, IsRightInStrips) {
  verify("n=2 c=16 in=3x8x13 k=24 filter=3 pad=1 dtype=f16 bias_from=gradient", "strips=1,cluster=1,joins=1");
  verify("c=8 in=12x24 k=16 filter=5x3 pad=2x1 dtype=bf16 layout=nchw", "strips=1,joins=0");
}

TEST_P(WgradWgmma, IsRightAtOtherSizes) {
  verify("n=2 c=8 in=10x12 k=16 filter=2 stride=2 dtype=bf16 bias_from=input", "joins=0", Sizing::generic);
}

INSTANTIATE_ON_EACH_DEVICE(WgradWgmma);

TEST(WgradWgmmaPlans, GiveEitherBiasGradientInTheSameLaunch) {
  for (const std::string bias_from : {"gradient", "input"}) {
    const Target target =
        target_of("n=64 c=256 in=8x8 k=512 filter=4 stride=2 pad=1 dtype=f16 bias_from=" + bias_from,
                  typical_device_info(90));
    EXPECT_EQ(plan_with(target, "taps=16,joins=0").steps.size(), 1U) << bias_from;
  }
}

// On an H200, one block alone gets some of these sums wrong.
TEST(WgradWgmmaPlans, NeverLeaveALongSumToOneBlock) {
  const std::string layer = " c=40 in=28x28 k=240 dtype=bf16 out_dtype=f32", alone = "cluster=1,joins=0";
  ConfigList list =
      find_variant("wgrad.wgmma").configs(target_of("n=128" + layer, typical_device_info(90)), nullptr);
  EXPECT_FALSE(list.configs.empty());
  list.keep_matching(parse_config(alone));
  EXPECT_TRUE(list.configs.empty());

  const Plan generic = plan_with(target_of("n=2" + layer, typical_device_info(90), Sizing::generic), alone);
  EXPECT_TRUE(serves(generic, parse_spec("wgrad n=4" + layer)));
  EXPECT_FALSE(serves(generic, parse_spec("wgrad n=128" + layer)));
}

TEST(WgradWgmmaRefusals, NameTheirCause) {
  for (const auto& [layer, cause] : {std::pair("c=64 k=64 dtype=f32", "f16, bf16"),
                                     {"c=64 k=64 dtype=tf32", "tf32 in nchw"},
                                     {"c=64 k=64 groups=16 dtype=f16", "multiples of 8 channels"},
                                     {"c=3 k=64 filter=3 dtype=f16", "at least 8 channels"},
                                     {"c=8 k=64 filter=16 stride=16 dtype=f16", "stride of at most 8"}}) {
    const Target target = target_of(std::string("in=32x32 ") + layer, typical_device_info(90));
    EXPECT_THAT(find_variant("wgrad.wgmma").supports(target).reason(), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace convtune::test
