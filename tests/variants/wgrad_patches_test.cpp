// The paths of wgrad.patches that random layers seldom take.
#include <algorithm>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

const Variant& wgrad_patches() { return find_variant("wgrad.patches"); }

class WgradPatches : public OnEachDevice {
 protected:
  Plan verified(const std::string& layer, const Config& wanted = {}, const DeviceInfo* card = nullptr) {
    SCOPED_TRACE(layer);
    const Target target{parse_spec("wgrad out_dtype=f32 " + layer), card != nullptr ? *card : device->info()};
    Plan plan = first_plan("wgrad.patches", target, wanted);
    expect_verified(*device, target, plan);
    return plan;
  }
};

bool sums_channels_apart(const Plan& plan) {
  return std::ranges::any_of(
      plan.steps, [](const Step& step) { return std::get<KernelStep>(step).entry == "wgrad_sum_channels"; });
}

TEST_P(WgradPatches, TakesPlanesWithAlignedRows) {
  verified("n=2 c=16 in=256 k=24 filter=5 dilation=3 pad=6 dtype=f16 layout=nchw bias_from=gradient");
  verified("c=3 in=12x32 k=16 filter=3 stride=2 pad=1 dtype=tf32 layout=nchw bias_from=gradient");
}

TEST_P(WgradPatches, TakesLinesThatBeginAnywhereUpToTheTensorsEnd) {
  verified("c=3 in=11x13 k=9 filter=5 stride=2 pad=2 dtype=bf16");
  verified("c=9 in=7x7 k=11 filter=3 pad=1 dtype=f16 layout=nchw");
  verified("c=27 in=5x7 k=33 groups=3 filter=3 dtype=f16", {{"bundles", int64_t{1}}});
}

TEST_P(WgradPatches, SumsTheInputAtTapsThatMeetEachPixelOnce) {
  for (const char* layer : {"n=3 c=3 in=18x22 k=16 filter=4 stride=2 pad=1 dtype=f16",
                            "c=16 in=6x6x10 k=8 filter=2 stride=2 dtype=bf16",
                            "c=8 in=14x18 k=16 filter=3 stride=2 pad=1 dtype=tf32 layout=nchw"})
    EXPECT_FALSE(sums_channels_apart(verified(std::string(layer) + " bias_from=input"))) << layer;
}

TEST_P(WgradPatches, SumsTheInputApartWhereTapsLeaveGaps) {
  EXPECT_TRUE(sums_channels_apart(
      verified("n=2 c=8 in=12x14 k=8 filter=2 stride=3 dtype=f16 layout=nchw bias_from=input")));
}

TEST_P(WgradPatches, StoresWholeSumsInEitherOrderInOneLaunch) {
  for (const std::string order : {"nhwc", "nchw"}) {
    const Plan plan =
        verified("c=40 in=4x4 k=20 filter=3 pad=1 dtype=f16 bias_from=gradient out_layout=" + order,
                 {{"cells", int64_t{2}}});
    EXPECT_EQ(plan.steps.size(), 1);
  }
}

TEST_P(WgradPatches, TakesMoreTilesThanItPlansAtOnce) {
  DeviceInfo small = device->info();
  small.sm_count = 1;
  verified("c=1 in=6401 k=2 filter=3 dtype=f16", {{"points", int64_t{64}}, {"blocks", int64_t{1}}}, &small);
}

INSTANTIATE_ON_EACH_DEVICE(WgradPatches);

TEST(WgradPatchesConfigs, LeaveLayersOnlyToVariantsThatTakeThem) {
  const auto refusal = [](const std::string& layer, int architecture) {
    return wgrad_patches()
        .supports({parse_spec("wgrad in=14x14 dtype=f16 " + layer), typical_device_info(architecture)})
        .reason();
  };
  EXPECT_EQ(refusal("c=256 k=256", 90), "leaves this layer to wgrad.wgmma");
  EXPECT_EQ(refusal("c=256 k=256", 80), "");
  EXPECT_EQ(refusal("c=64 k=64 groups=64 filter=7", 80), "leaves this layer to wgrad.toeplitz");
  EXPECT_EQ(refusal("c=64 k=64 groups=64 filter=3", 80), "");
}

TEST(WgradPatchesConfigs, ExistForExtremeLayersOnTheSmallestCard) {
  for (const std::string layer :
       {"c=1 in=1 k=1", "c=64 in=9000 k=64 filter=4000", "c=3 in=448x448 k=96 filter=64 stride=64",
        "c=32 in=90000 k=32 filter=3 dilation=20000", "c=3 in=90000 k=32 filter=3 dilation=20000",
        "c=16 in=900x900 k=16 filter=3 dilation=300", "c=16 in=64x64x64 k=16 filter=8 stride=8",
        "c=7 in=4000x4000 k=5 filter=2 stride=500"}) {
    for (const char* form : {" dtype=f16", " dtype=tf32 layout=nchw"}) {
      const Target target{parse_spec("wgrad " + layer + form), typical_device_info(89)};
      EXPECT_FALSE(wgrad_patches().configs(target, nullptr).configs.empty()) << layer << form;
    }
  }
}

}  // namespace
}  // namespace convtune::test
