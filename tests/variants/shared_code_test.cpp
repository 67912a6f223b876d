// The device code that kernels compose.
#include <gtest/gtest.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tuner/verify/verifier.h"
#include "variants/plan_builder.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

// The layer as a chain of two: the first has the bias, and the second the activation.
constexpr const char* chain = R"(
#include "device/kernel/shared.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/staging.cuh"

constexpr LayerSpec without(StepKey key) {
  LayerSpec spec = layer_spec;
  spec.steps[static_cast<int>(key)] = {};
  return spec;
}
inline constexpr LayerSpec first_spec = without(StepKey::act), second_spec = without(StepKey::bias);
using First = Layer<first_spec>;
using Second = Layer<second_spec>;

struct Rows {
  static constexpr int channels = 1, planes = 1, rows = 2, pieces = 4, width = 4, lead = 0;
  static INLINE int offset(int, int, int row) { return 16 * row; }
};

KERNEL(chain, 32, 1) {
  float* const tile = shared_as<SharedArray<float, 32>, 128>().data();
  const auto e = extents_of<First>(args);
  stage_rows<32, Rows>(tile, InputBoxOf<First>{args, e.in, input_strides<First>(e), {}});
  commit_copies();
  wait_copies<0>();
  __syncthreads();
  const int i = threadIdx.x;
  const float between = Epilogue<1, First>(args, i % First::k).apply(0, tile[i]);
  store_outputs<1>(args, i, &between, Epilogue<1, Second>(args, i % Second::k));
}
)";

class SharedDeviceCode : public OnEachDevice {};

TEST_P(SharedDeviceCode, ServesTwoLayersInOneKernel) {
  const Problem problem = parse_spec("bias_act c=4 in=2x4 bias=1 act=prelu:0.25");
  FileSet files = builtin_kernel_files();
  files["chain.cu"] = chain;
  PlanBuilder builder({problem, device->info()}, {});
  builder.use_kernel_file("chain.cu");
  builder.launch("chain", {.blocks = 1, .threads = 32, .shared_bytes = 128});
  Plan plan = std::move(builder).finish();
  compile_modules(plan, files);
  EXPECT_EQ(Verifier(*device, problem).find_fault(Executable(plan, problem, *device, &files)).value_or(""),
            "");
}

INSTANTIATE_ON_EACH_DEVICE(SharedDeviceCode);

}  // namespace
}  // namespace convtune::test
