// The paths of wgrad.fma that random layers seldom take.
#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

class WgradFma : public OnEachDevice {
 protected:
  // Gives the number of launches.
  std::size_t verify(const std::string& spec, const Config& wanted = {}, Sizing sizing = Sizing::fixed) {
    SCOPED_TRACE(spec);
    const Target target{parse_spec(spec), device->info(), sizing};
    const Plan plan = first_plan("wgrad.fma", target, wanted);
    expect_verified(*device, target, plan);
    return plan.steps.size();
  }
};

TEST_P(WgradFma, SumsEachInputOnceWherePatchesOverlap) {
  EXPECT_LE(verify("wgrad n=2 c=6 in=70x88 k=4 groups=2 filter=4 stride=2 pad=1 layout=nchw bias_from=input"),
            2);
  EXPECT_LE(verify("wgrad c=4 in=9x20x22 k=2 filter=3 pad=1 bias_from=input", {}, Sizing::generic), 2);
}

TEST_P(WgradFma, SumsTheInputApartWherePatchesLeaveGaps) {
  EXPECT_GE(verify("wgrad n=2 c=8 in=13x13 k=8 filter=2 stride=3 bias_from=input"), 2);
}

TEST_P(WgradFma, LeavesOutThePaddingOfATinyImage) {
  verify("wgrad n=5 c=8 in=4x4 k=12 filter=4 stride=2 pad=1 bias_from=input",
         {{"taps", int64_t{16}}, {"rows", int64_t{2}}, {"columns", int64_t{2}}});
}

TEST_P(WgradFma, GivesAShortSumInOneLaunch) {
  for (const std::string order : {"nhwc", "nchw"})
    EXPECT_EQ(
        verify("wgrad c=68 in=1x2 k=38 filter=3 pad=1 bias_from=gradient out_dtype=bf16 out_layout=" + order),
        1);
}

TEST_P(WgradFma, TakesStepsThatReachBeyondTheTensor) {
  verify("wgrad n=2 c=3 in=15x20 k=8 filter=3 pad=1 layout=nchw bias_from=gradient",
         {{"rows", int64_t{2}}, {"columns", int64_t{8}}});
}

INSTANTIATE_ON_EACH_DEVICE(WgradFma);

TEST(WgradFmaConfigs, ExistForExtremeLayersOnTheSmallestCard) {
  for (const char* spec : {"wgrad c=1 in=1 k=1", "wgrad c=64 in=9000 k=64 filter=4000",
                           "wgrad c=3 in=448x448 k=96 filter=64 stride=64",
                           "wgrad c=32 in=90000 k=32 filter=3 dilation=20000 layout=nchw",
                           "wgrad c=16 in=900x900 k=16 filter=3 dilation=300",
                           "wgrad c=16 in=64x64x64 k=16 filter=8 stride=8 dtype=tf32",
                           "wgrad c=7 in=4000x4000 k=5 filter=2 stride=500",
                           "wgrad c=512 in=33x33 k=512 groups=512 filter=31 pad=15"}) {
    const Target target{parse_spec(spec), typical_device_info(89)};
    EXPECT_NO_THROW(first_plan("wgrad.fma", target)) << spec;
  }
}

}  // namespace
}  // namespace convtune::test
