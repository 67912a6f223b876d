// Verification against faults planted in each stage of a chain.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "tests/support/random_chain.h"
#include "tuner/verify/verifier_kernels.h"
#include "variants/chain/cut/concatenation.h"

namespace convtune::test {
namespace {

using testing::HasSubstr;

// Each plus the stage's index.
constexpr int no_fault = -1, dropped_term = 0, unzeroed_halo = 100, skipped_repair = 200;

// chain.tiled, with a last argument that chooses the fault. One compilation then serves them all.
FileSet files_with_faults() {
  FileSet files = builtin_kernel_files();
  const auto plant = [&](const std::string& file, const std::string& sound, const std::string& faulty) {
    std::string& text = files.at("variants/chain/tiled/" + file);
    ASSERT_THAT(text, HasSubstr(sound));
    text.replace(text.find(sound), sound.size(), faulty);
  };
  plant("stages.cuh", "using Tile ", "static int fault;\nusing Tile ");
  plant("tiled.cu", "operands) {", "operands, i64 chosen) { fault = chosen;");
  plant("tiled.cu", "stage_number) {", "stage_number, i64 chosen) { fault = chosen;");
  plant("weights.cuh", "if (!column.exists ||",
        "if (fault == s && column.channel == L::k - 1 && channel == L::c - 1 && column.phase_h + "
        "column.phase_w == 0 "
        "&& position_h == d.h.taps / 2 && position_w == 0) return 0;\nif (!column.exists ||");
  plant("results.cuh", "const bool is_stored =",
        fmt::format("const bool is_stored = (points.is_own(i / 2) && fault == {} + s) ||", unzeroed_halo));
  plant("tiled.cu", "clear_padding<next>(tile)",
        fmt::format("if (fault != {} + next - 1) clear_padding<next>(tile)", unzeroed_halo));
  plant("tiled.cu", "repair(tile.args", fmt::format("if (fault != {} + s) repair(tile.args", skipped_repair));
  return files;
}

Plan with_fault(Plan plan, int fault) {
  std::get<KernelStep>(plan.steps.at(0)).arguments.emplace_back(Integers{fault});
  for (KernelStep& step : plan.pack_steps) step.arguments.emplace_back(Integers{fault});
  return plan;
}

// The stage with this number hands its sums on in f32, and the next one takes them so.
Plan without_rounding(const Target& target, int unrounded) {
  std::vector<Plan> parts;
  for (int number = 1; number <= std::ssize(target.problem.stages); ++number) {
    Problem stage = target.problem.stage(number);
    if (number == unrounded) stage.output().type = DType::f32;
    if (number == unrounded + 1) stage.arithmetic = Arithmetic::f32;
    parts.push_back(first_plan("naive", {canonical(stage), target.device}));
  }
  return chain::concatenation(target.problem, std::move(parts));
}

class ChainFaults : public DeviceTest {
 protected:
  void SetUp() override { open("host"); }

  std::string fault_in(const Plan& plan, Verifier& verifier, const FileSet& files = builtin_kernel_files()) {
    return verifier.find_fault(Executable(plan, parse_spec(plan.spec), *device, &files)).value_or("");
  }
};

// In bf16, whose errors are the largest.
TEST_F(ChainFaults, InAnyStageOfATiledKernelAreFound) {
  const FileSet files = files_with_faults();
  for (const std::string& spec :
       {fsrcnn_spec("in=5x11 dtype=bf16"),
        std::string("chain c=2 in=6x7 dtype=bf16 | conv k=24 filter=3 pad=1 bias=1 act=relu | "
                    "conv k=24 groups=24 filter=3 pad=1 bias=1 act=relu6 | conv k=12 bias=1 act=relu | "
                    "deconv k=1 filter=5 stride=2 pad=2 bias=1")}) {
    SCOPED_TRACE(spec);
    const Problem chain = parse_spec(spec);
    const Plan plan = first_plan("chain.tiled", {chain, device->info()},
                                 parse_config("tile_h=8,tile_w=8,threads=128,merged=1"));
    Verifier verifier(*device, chain);
    const auto found = [&](int fault) { return fault_in(with_fault(plan, fault), verifier, files); };
    EXPECT_EQ(found(no_fault), "");
    const int last = static_cast<int>(chain.stages.size()) - 1;
    for (int s = 0; s <= last; ++s) {
      EXPECT_THAT(found(dropped_term + s), HasSubstr("outputs are wrong")) << s;
      if (s == last || chain.stages[s + 1].taps() == 1) continue;
      EXPECT_THAT(found(unzeroed_halo + s), HasSubstr("outputs are wrong")) << s;
    }
    EXPECT_THAT(found(skipped_repair + last), HasSubstr("wrong on data with Inf and NaN"));
  }
}

TEST_F(ChainFaults, BeforeAndInANormAreFound) {
  const std::string start =
      "chain c=16 in=5x6 dtype=f16 | conv k=16 groups=16 filter=3 pad=1 bias=1 | bias_act";
  const Problem chain = parse_spec(start + " in_norm=layer in_scale=1");
  Verifier verifier(*device, chain);
  const auto found = [&](const std::string& norm, bool is_rounded) {
    Problem first = chain.stage(1), second = parse_spec(start + norm).stage(2);
    if (!is_rounded) first.output().type = DType::f32, second.arithmetic = Arithmetic::f32;
    return fault_in(
        chain::concatenation(chain, {first_plan("naive", {canonical(first), device->info()}),
                                     first_plan("channel_norm", {canonical(second), device->info()})}),
        verifier);
  };
  EXPECT_EQ(found(" in_norm=layer in_scale=1", true), "");
  EXPECT_THAT(found(" in_norm=rms in_scale=1", true), HasSubstr("outputs are wrong"));
  EXPECT_THAT(found(" in_norm=layer in_scale=1 epsilon=0.01", true), HasSubstr("outputs are wrong"));
  EXPECT_THAT(found(" in_norm=layer in_scale=1", false), HasSubstr("outputs are wrong"));
}

TEST_F(ChainFaults, OfMomentsThatAreNotThoseOfTheOutputAreFound) {
  const Target target{parse_spec("chain c=8 in=5x6 dtype=f16 | conv k=8 | conv k=8 bias=1 moments=8"),
                      device->info()};
  Plan plan = first_plan("chain.apart", target);
  Verifier verifier(*device, target.problem);
  EXPECT_EQ(fault_in(plan, verifier), "");
  std::get<Routing>(std::get<KernelStep>(plan.steps.back()).arguments.at(0)).input = {Slot::input};
  EXPECT_THAT(fault_in(plan, verifier), HasSubstr("moments are wrong"));
}

TEST_F(ChainFaults, OfValuesThatAreNotRoundedAreFound) {
  const Target target{parse_spec("chain c=8 in=5x6 dtype=f16 | conv k=8 filter=3 pad=1 act=relu | "
                                 "conv k=8 filter=3 pad=1 act=relu | conv k=8 filter=3 pad=1 act=relu"),
                      device->info()};
  Verifier verifier(*device, target.problem);
  EXPECT_EQ(fault_in(without_rounding(target, -1), verifier), "");
  for (const int stage : {1, 2})
    EXPECT_THAT(fault_in(without_rounding(target, stage), verifier), HasSubstr("outputs are wrong")) << stage;
}

TEST(ChainVerifier, CompilesForGpus) {
  const Problem chain = parse_spec("chain c=8 in=8 dtype=f16 | conv k=8 | conv k=8");
  EXPECT_EQ(compile_verifier(chain, typical_device_info(80).architecture()).reference.substr(1, 3), "ELF");
}

}  // namespace
}  // namespace convtune::test
