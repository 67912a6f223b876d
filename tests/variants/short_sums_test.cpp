// Three tf32 products meet the f32 bound only in long sums, which a small input cuts short.
#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/other_sizes.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

TEST(ShortSums, AreServedByNoSizeGenericPlanThatWouldRefuseThem) {
  int refused = 0;
  for (const char* spec : {"deconv c=1 in=20x20 k=32 filter=5 pad=2", "conv c=8 in=20x20 k=4 filter=3 pad=1",
                           "deconv c=12 in=20x20 k=2 filter=4 stride=2 pad=1",
                           "conv c=8 in=20x20 k=4 filter=3 pad=1 dtype=tf32"}) {
    const Target target{parse_spec(spec), typical_device_info(90), Sizing::generic};
    for (const char* name : {"patch.folded", "patch.shifted", "igemm.product_reduce", "igemm.tiled"}) {
      const Variant& variant = find_variant(name);
      if (!variant.supports(target)) continue;
      const Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
      for (int64_t i = 0; i < 25; ++i) {
        const Problem small = resized(target.problem, 1, {1, 1 + i / 5, 1 + i % 5});
        const bool is_short =
            variant.supports({small, target.device}).reason().find("terms") != std::string::npos;
        EXPECT_EQ(serves(plan, small), !is_short) << name << " on " << to_spec(small);
        refused += is_short ? 1 : 0;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

class OneChannelInF32 : public OnEachDevice {};

TEST_P(OneChannelInF32, IsRightAtEverySizeThatItsPlanServes) {
  const Variant& variant = find_variant("patch.folded");
  const Target target{parse_spec("deconv c=1 in=12x12 k=32 filter=5 pad=2"), device->info(), Sizing::generic};
  Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
  compile_modules(plan, builtin_kernel_files());
  const Executable executable(plan, target.problem, *device, &builtin_kernel_files());
  EXPECT_EQ(find_fault_at_other_sizes(*device, executable).value_or(""), "");
}

INSTANTIATE_ON_EACH_DEVICE(OneChannelInF32);

TEST(LongSums, AreBeyondAWeightGradientThatWasTunedSmall) {
  for (const auto& [name, keys] :
       {std::pair("wgrad.patches", "c=16 k=16"), {"wgrad.toeplitz", "c=8 k=8 groups=8"}}) {
    const auto layer = [channels = keys](int n) {
      return parse_spec("wgrad n=" + std::to_string(n) + " in=2x16 filter=3 pad=1 dtype=f16 " + channels);
    };
    const Target target{layer(1), typical_device_info(90), Sizing::generic};
    const Variant& variant = find_variant(name);
    const Plan plan = variant.plan(target, variant.configs(target, nullptr).configs.at(0));
    EXPECT_TRUE(serves(plan, layer(32))) << name;
    EXPECT_FALSE(serves(plan, layer(200'000))) << name;
  }
}

}  // namespace
}  // namespace convtune::test
