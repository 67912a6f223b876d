// igemm.product_reduce where it rolls, on layers long enough for blocks to start within a line of boxes.
#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/other_sizes.h"
#include "tuner/verify/verifier.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

class RollingProducts : public OnEachDevice {};

TEST_P(RollingProducts, CarryUnfinishedSumsFromBoxToBox) {
  const Variant& variant = find_variant("igemm.product_reduce");
  for (const auto& [spec, sizing] :
       {std::pair{"deconv c=16 in=37x20 k=3 filter=7 stride=2 pad=3 out_pad=1 dtype=f16 bias=1",
                  Sizing::generic},
        {"conv c=8 in=23x10x12 k=2 filter=3 pad=1 dilation=2x1x1 layout=nchw act=relu", Sizing::fixed},
        {"conv n=2 c=32 groups=2 in=61x20 k=4 filter=5 stride=2 pad=1 dtype=bf16 residual=1",
         Sizing::fixed}}) {
    const Target target{parse_spec(spec), device->info(), sizing};
    ConfigList list = variant.configs(target, nullptr);
    list.keep_matching({{"rolls", int64_t{1}}});
    Plan plan = variant.plan(target, list.configs.at(0));
    compile_modules(plan, builtin_kernel_files());
    const Executable executable(plan, target.problem, *device, &builtin_kernel_files());
    EXPECT_EQ(Verifier(*device, target.problem).find_fault(executable).value_or(""), "") << spec;
    if (sizing == Sizing::generic) {
      EXPECT_EQ(find_fault_at_other_sizes(*device, executable).value_or(""), "") << spec;
    }
  }
}

INSTANTIATE_ON_EACH_DEVICE(RollingProducts);

}  // namespace
}  // namespace convtune::test
