#include <gtest/gtest.h>

#include "base/error.h"
#include "device/open_device.h"
#include "ops/spec.h"
#include "plan/execution/executable.h"
#include "variants/plan_builder.h"
#include "variants/registry.h"

namespace convtune {
namespace {

Plan naive_plan(const std::string& spec, Sizing sizing, const DeviceInfo& device = host_device_info()) {
  return find_variant("naive").plan({parse_spec(spec), device, sizing}, {{"threads", 128}});
}

TEST(Expr, FoldsConstantsAndKeepsVariables) {
  EXPECT_EQ((ceil_div(Expr(7) * 3, 4) - 1).constant(), 5);
  const Expr blocks = min(ceil_div(Expr(Extent::n) * Expr(Extent::out_w), 128), 1000);
  EXPECT_EQ(blocks.text(), "n out_w * 128 ceil_div 1000 min");
  EXPECT_EQ(Expr::parse(blocks.text()).evaluate({3, 1, 1, 1, 1, 1, 100}), 3);
}

TEST(Expr, RefusesOverflowDivisionByZeroAndDamage) {
  const Expr n(Extent::n);
  EXPECT_THROW((n * n * n).evaluate({1 << 30}), BuildError);
  EXPECT_THROW((Expr(1) / n).evaluate({}), BuildError);
  for (const char* text : {"", "+", "1 +", "1 2", "n m *"})
    EXPECT_THROW(Expr::parse(text), BuildError) << text;
}

TEST(Plan, SurvivesStorageWithItsCubins) {
  Plan plan = naive_plan("conv c=3 in=8x8 k=4 filter=3", Sizing::generic, typical_device_info(80));
  plan.modules[0].binary = std::string("\0\xff code", 7);
  plan.steps.emplace_back(LibraryStep{"cudnn", "{}", "9.19.0", 512});
  const Plan stored = deserialize(serialize(plan));
  EXPECT_EQ(stored.modules.at(0).binary, plan.modules[0].binary);
  EXPECT_EQ(std::get<LibraryStep>(stored.steps.at(1)).workspace_bytes, 512);
  EXPECT_EQ(serialize(stored), serialize(plan));
}

TEST(Plan, AKernelTakesItsOwnArgumentsAfterStorage) {
  FileSet files = builtin_kernel_files();
  files["test.cu"] = R"(#include "device/kernel/portable.cuh"
#include "plan/kernel_args.h"
      struct Pair { i64 first, second; };
      KERNEL_OF(test, 1, 1, float* out, int number, convtune::KernelArgs args, Pair pair, const float* bias) {
        out[0] = number, out[1] = args.n, out[2] = pair.first - pair.second, out[3] = *bias;
      })";
  const auto device = open_device("host");
  Plan plan = naive_plan("bias_act c=2 in=1 bias=1", Sizing::generic);
  plan.modules = {{.source = {"test.cu"}}};
  KernelStep step{.entry = "test",
                  .arguments = {BufferRef{Slot::output, 4}, Integers{7}, Routing{},
                                Integers{Expr(Extent::n) * 10, 1}, BufferRef{slot_of(StepKey::bias), 4}}};
  const Problem problem = parse_spec("bias_act n=3 c=2 in=1 bias=1");
  std::array<float, 6> output{};
  const std::array<float, 2> bias{1, 2};
  const auto run = [&] {
    plan.steps = {step};
    Bindings bindings{.output = output.data()};
    bindings.bind(*problem.find("bias"), bias.data());
    Executable(deserialize(serialize(plan)), problem, *device, &files).run(bindings, nullptr);
  };
  run();
  EXPECT_EQ(output, (std::array<float, 6>{0, 7, 3, 29, 2, 0}));
  step.arguments.pop_back();
  EXPECT_THROW(run(), DeviceError);
}

TEST(Plan, NeverStoresHostCode) {
  Plan plan = naive_plan("bias_act c=3 in=8", Sizing::fixed);
  plan.modules[0].binary = "host code";
  EXPECT_EQ(serialize(plan).find("host code"), std::string::npos);
}

TEST(Plan, EveryTruncationIsRefused) {
  const std::string bytes = serialize(naive_plan("bias_act c=3 in=8", Sizing::fixed));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(deserialize(bytes.substr(0, size)), BuildError);
}

TEST(Plan, ASizeGenericOneServesItsFamilyWithinItsGuards) {
  const std::string spec = "conv c=3 in=8x8 k=4 filter=3 stride=2 pad=0:1";
  const Plan generic = naive_plan(spec, Sizing::generic), fixed = naive_plan(spec, Sizing::fixed);
  const Problem other = parse_spec("conv n=5 c=3 in=9x100 k=4 filter=3 stride=2 pad=0:1");
  EXPECT_TRUE(serves(generic, other));
  EXPECT_FALSE(serves(fixed, other));
  EXPECT_FALSE(serves(generic, parse_spec(spec + " bias=1")));
  EXPECT_FALSE(serves(generic, parse_spec(spec + " n=100000000")));
}

TEST(Plan, IndicesWidenPastAGigaElement) {
  EXPECT_FALSE(needs_wide_index(parse_spec("conv c=64 in=2048x2048 k=1 filter=3 pad=1")));
  EXPECT_TRUE(needs_wide_index(parse_spec("conv c=514 in=2048x2048 k=1 filter=3 pad=1")));
  EXPECT_TRUE(needs_wide_index(parse_spec("deconv c=1 in=2048x2048 k=1 filter=32 stride=32")));
}

TEST(Executable, RefusesAPlanForAnotherDeviceLayerOrSource) {
  const auto device = open_device("host");
  const std::string spec = "bias_act c=3 in=8";
  const auto load = [&](const Plan& plan, const std::string& layer) {
    Executable(plan, parse_spec(layer), *device, &builtin_kernel_files());
  };
  Plan plan = naive_plan(spec, Sizing::fixed);
  EXPECT_NO_THROW(load(plan, spec));
  EXPECT_THROW(load(plan, "bias_act c=3 in=9"), BuildError);
  EXPECT_THROW(load(naive_plan(spec, Sizing::fixed, typical_device_info(90)), spec), BuildError);
  plan.modules[0].source_hash = "of an older kernel";
  EXPECT_THROW(load(plan, spec), BuildError);
}

}  // namespace
}  // namespace convtune
