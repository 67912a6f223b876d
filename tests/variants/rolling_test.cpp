// igemm.product_reduce where it rolls, on layers long enough for blocks to start within a line of boxes.
#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"

namespace convtune::test {
namespace {

class RollingProducts : public OnEachDevice {};

TEST_P(RollingProducts, CarryUnfinishedSumsFromBoxToBox) {
  for (const auto& [spec, sizing] :
       {std::pair{"deconv c=16 in=37x20 k=3 filter=7 stride=2 pad=3 out_pad=1 dtype=f16 bias=1",
                  Sizing::generic},
        {"conv c=8 in=23x10x12 k=2 filter=3 pad=1 dilation=2x1x1 layout=nchw act=relu", Sizing::fixed},
        {"conv n=2 c=32 groups=2 in=61x20 k=4 filter=5 stride=2 pad=1 dtype=bf16 residual=1",
         Sizing::fixed}}) {
    const Target target{parse_spec(spec), device->info(), sizing};
    SCOPED_TRACE(spec);
    expect_verified(*device, target, first_plan("igemm.product_reduce", target, {{"rolls", int64_t{1}}}));
  }
}

INSTANTIATE_ON_EACH_DEVICE(RollingProducts);

}  // namespace
}  // namespace convtune::test
