#include "tuner/testbed.h"

#include <algorithm>
#include <cmath>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/random_problem.h"
#include "tests/tuner/planted_variant.h"

namespace convtune::test {
namespace {

std::vector<double> in_pytorch_order(const Problem& p, const std::vector<double>& rsck) {
  std::vector<double> weights;
  if (!p.has_weights()) return weights;
  const auto shape = weight_shape(p);
  const auto strides = weight_strides(p, WeightLayout::rsck);
  for (int64_t i = 0; i < p.weight_elements(); ++i) {
    const int64_t filter = i / p.taps();
    weights.push_back(
        rsck[filter / shape[1] * strides[0] + filter % shape[1] * strides[1] + i % p.taps() * strides[2]]);
  }
  return weights;
}

class Verifier : public OnEachDevice {
 protected:
  Executable planted(const Problem& problem, Fault fault, Sizing sizing = Sizing::fixed) {
    Plan plan = PlantedVariant({}).plan({problem, device->info(), sizing}, PlantedVariant::config_of(fault));
    compile_modules(plan, files);
    return {plan, problem, *device, &files};
  }

  // Whether the fault is found, with this in its description, and the same kernel without it then passes.
  testing::AssertionResult finds(const std::string& spec, Fault fault, std::string_view part) {
    const Problem problem = parse_spec(spec);
    Testbed testbed(*device, problem);
    const std::string found = testbed.find_fault(planted(problem, fault)).value_or("nothing");
    if (found.find(part) == std::string::npos) return testing::AssertionFailure() << "found " << found;
    const auto wrongly = testbed.find_fault(planted(problem, Fault::none));
    return wrongly ? testing::AssertionFailure() << "the right kernel fails: " << *wrongly
                   : testing::AssertionSuccess();
  }

  const FileSet files = planted_files();
  const std::string small = "conv c=40 in=5 k=3 bias=1";
};

TEST_P(Verifier, ExpectsWhatTheHostReferenceDoes) {
  RandomProblems problems(4, 3e5);
  for (int i = 0; i < 150; ++i) {
    const Problem problem = problems.next();
    const bool exact_data = i % 2 == 0;
    auto [operands, expected] = Testbed(*device, problem).contents(exact_data);
    operands.weights = in_pytorch_order(problem, operands.weights);
    const auto same = [](const Expectation& a, const Expectation& b) {
      return std::fabs(a.value - b.value) <= 1e-10 &&
             std::fabs(a.tolerance - b.tolerance) <= 1e-4 * b.tolerance + 1e-14;
    };
    ASSERT_TRUE(std::ranges::equal(expected, reference(problem, operands, exact_data), same))
        << to_spec(problem);
  }
}

TEST_P(Verifier, FindsOneDroppedTermAmongThousands) {
  for (const std::string rest : {"dtype=f32 act=gelu", "dtype=tf32", "dtype=f16 act=tanh", "dtype=bf16"}) {
    EXPECT_TRUE(finds("conv c=4608 in=2 k=3 bias=1 " + rest, Fault::dropped_term,
                      "1 of 6 outputs are wrong on exact data; the first, at [0, 1, 2]"))
        << rest;
  }
}

TEST_P(Verifier, FindsAnUnwrittenOutput) {
  EXPECT_TRUE(finds(small, Fault::unwritten_output, "never written"));
}

TEST_P(Verifier, FindsWritesOutsideTheOutput) {
  EXPECT_TRUE(finds(small, Fault::write_past_end, "past the end of the output"));
  EXPECT_TRUE(finds(small, Fault::write_before_start, "before the start of the output"));
}

TEST_P(Verifier, FindsANaNEvenBehindRelu) {
  EXPECT_TRUE(finds(small + " act=relu", Fault::not_a_number, "is nan"));
}

TEST_P(Verifier, FindsLostPrecisionThatExactDataHides) {
  EXPECT_TRUE(finds(small, Fault::lost_precision, "wrong on random data"));
  EXPECT_TRUE(finds("conv c=256 in=9 k=8 dtype=f16", Fault::lost_precision, "wrong on random data"));
}

TEST_P(Verifier, FindsAWriteToTheInput) {
  EXPECT_TRUE(finds(small, Fault::spoiled_input, "changes the input"));
}

TEST_P(Verifier, BlamesNoKernelForAnothersStrayWrite) {
  const Problem problem = parse_spec(small);
  const Executable right = planted(problem, Fault::none), wrong = planted(problem, Fault::dropped_term);
  Testbed testbed(*device, problem);
  const auto spoil = [&](int offset) {
    const auto* input = static_cast<const std::byte*>(testbed.prepare(right).bindings.input);
    device->fill(const_cast<std::byte*>(input) + offset, 0x40, 4, device->stream());
  };
  for (const int offset : {0, -100}) {  // the input, and its guard band
    spoil(offset);
    EXPECT_EQ(testbed.find_fault(right), std::nullopt);
    spoil(offset);
    EXPECT_NE(testbed.find_fault(wrong).value_or("").find("outputs are wrong"), std::string::npos);
  }
}

TEST_P(Verifier, ChecksSizeGenericPlansAtOtherSizes) {
  const Problem problem = parse_spec(small);
  const Executable faulty = planted(problem, Fault::wrong_at_size_one, Sizing::generic);
  EXPECT_EQ(Testbed(*device, problem).find_fault(faulty), std::nullopt);
  EXPECT_TRUE(
      find_fault_at_other_sizes(*device, faulty).value_or("").starts_with("as 'conv c=40 in=1 k=3 bias=1'"));
  EXPECT_EQ(find_fault_at_other_sizes(*device, planted(problem, Fault::none, Sizing::generic)), std::nullopt);
}

TEST_P(Verifier, ChecksAPlanThatNeedsAlignedRowsAtOtherSizesThatItServes) {
  const Problem problem = parse_spec("conv c=40 in=64 k=3 bias=1");
  const Variant& naive = find_variant("naive");
  const Target target{problem, device->info()};
  Plan plan = naive.plan(target, naive.configs(target, nullptr).configs.at(0));
  plan.size_generic = true;
  plan.guards = {equals(Expr(Extent::in_w) % 8, 0), equals(Expr(Extent::n), 1),
                 Expr(9) <= Expr(Extent::in_w)};
  compile_modules(plan, builtin_kernel_files());
  const Executable executable(plan, problem, *device, &builtin_kernel_files());
  const std::string fault = find_fault_at_other_sizes(*device, executable).value_or("");
  // Its kernel knows only 64 outputs, so it leaves the rest of the larger size unwritten.
  EXPECT_TRUE(fault.starts_with("as 'conv c=40 in=80 k=3 bias=1'")) << fault;
}

INSTANTIATE_ON_EACH_DEVICE(Verifier);

}  // namespace
}  // namespace convtune::test
