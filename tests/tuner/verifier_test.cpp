#include "tuner/verify/verifier.h"

#include <gmock/gmock.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/other_sizes.h"
#include "tests/tuner/planted_variant.h"

namespace convtune::test {
namespace {

using testing::HasSubstr;

struct Declared {
  Numerics numerics;
  bool spreads_nan = false;
};

class Verification : public OnEachDevice {
 protected:
  Executable planted(const Problem& problem, Fault fault, Sizing sizing = Sizing::fixed,
                     const Declared& declared = {}) {
    Plan plan = PlantedVariant({}).plan({problem, device->info(), sizing}, PlantedVariant::config_of(fault));
    plan.numerics = declared.numerics;
    plan.spreads_nan = declared.spreads_nan;
    compile_modules(plan, files);
    return {plan, problem, *device, &files};
  }

  // Whether the fault is found, with this in its description, and the same kernel without it then passes.
  testing::AssertionResult finds(const std::string& spec, Fault fault, std::string_view part) {
    const Problem problem = parse_spec(spec);
    Verifier verifier(*device, problem);
    const std::string found = verifier.find_fault(planted(problem, fault)).value_or("nothing");
    if (found.find(part) == std::string::npos) return testing::AssertionFailure() << "found " << found;
    const auto wrongly = verifier.find_fault(planted(problem, Fault::none));
    return wrongly ? testing::AssertionFailure() << "the right kernel fails: " << *wrongly
                   : testing::AssertionSuccess();
  }

  Findings check(const std::string& spec, Fault fault, const Declared& declared = {}) {
    const Problem problem = parse_spec(spec);
    return Verifier(*device, problem).check(planted(problem, fault, Sizing::fixed, declared));
  }

  std::string fault_in(const std::string& spec, Fault fault, const Declared& declared = {}) {
    return check(spec, fault, declared).fault.value_or("nothing");
  }

  std::string fault_with(Verifier& verifier, const Problem& problem, PlanBuilder& builder) {
    compile_modules(builder.plan(), files);
    return verifier.find_fault(Executable(builder.plan(), problem, *device, &files)).value_or("nothing");
  }

  void use_planted(PlanBuilder& builder, const std::string& path) {
    files[path] = read_file(path);
    builder.use_kernel_file(path);
  }

  FileSet files = planted_files();
  const std::string small = "conv c=40 in=5 k=3 bias=1";
};

TEST_P(Verification, FindsOneDroppedTermAmongThousands) {
  for (const std::string rest : {"dtype=f32 act=gelu", "dtype=tf32", "dtype=f16 act=tanh", "dtype=bf16"}) {
    EXPECT_TRUE(finds("conv c=4608 in=2 k=3 bias=1 " + rest, Fault::dropped_term,
                      "1 of 6 outputs are wrong on exact data; the first, at [0, 1, 2]"))
        << rest;
  }
}

TEST_P(Verification, FindsTheFaultsOfANormsStatistics) {
  const auto fault_of = [&](const std::string& size, Fault fault) {
    const Problem problem = parse_spec("norm_stats c=2 dtype=f16 in=" + size);
    PlanBuilder builder({problem, device->info()}, PlantedVariant::config_of(fault));
    use_planted(builder, "tests/tuner/planted_norm.cu");
    builder.launch("planted_norm", {.blocks = 1, .threads = 1});
    Verifier verifier(*device, problem);
    return fault_with(verifier, problem, builder);
  };
  EXPECT_EQ(fault_of("1000000", Fault::none), "nothing");
  EXPECT_THAT(fault_of("1000000", Fault::dropped_term), HasSubstr("wrong on exact data"));
  EXPECT_THAT(fault_of("20", Fault::lost_precision), HasSubstr("whose mean is far above its spread"));
  EXPECT_THAT(fault_of("20", Fault::lost_nan), HasSubstr("wrong on data with Inf and NaN"));
}

TEST_P(Verification, FindsTheFaultsOfALayersMoments) {
  const Target target{parse_spec("conv c=4 in=500 k=3 dtype=f16 bias=1 moments=1"), device->info()};
  Verifier verifier(*device, target.problem);
  const auto fault_of = [&](Fault fault) {
    PlanBuilder builder(target, PlantedVariant::config_of(fault));
    builder.plan() = PlantedVariant({}).plan(target, PlantedVariant::config_of(Fault::none));
    use_planted(builder, "tests/tuner/planted_norm.cu");
    builder.launch("planted_moments",
                   {.blocks = 1, .threads = 1, .arguments = {Routing{}, BufferRef{Slot::second_output}}});
    return fault_with(verifier, target.problem, builder);
  };
  EXPECT_EQ(fault_of(Fault::none), "nothing");
  EXPECT_THAT(fault_of(Fault::dropped_term), HasSubstr("its moments are wrong on exact data"));
  EXPECT_THAT(fault_of(Fault::lost_precision), HasSubstr("its moments are wrong"));
  EXPECT_THAT(fault_of(Fault::lost_nan), HasSubstr("with Inf and NaN: the variance"));
}

TEST_P(Verification, FindsTheFaultsOfAWeightGradient) {
  const auto fault_of = [&](const std::string& rest, Fault fault) {
    const Problem problem = parse_spec("wgrad c=1 k=1 filter=8 bias_from=gradient " + rest);
    PlanBuilder builder({problem, device->info()}, PlantedVariant::config_of(fault));
    use_planted(builder, "tests/tuner/planted_wgrad.cu");
    builder.launch("planted_wgrad",
                   {.blocks = 1,
                    .threads = 8,
                    .arguments = {Routing{.weights = {Slot::gradient}}, BufferRef{Slot::second_output}}});
    Verifier verifier(*device, problem);
    return fault_with(verifier, problem, builder);
  };
  const std::string few = "in=900 dtype=f16 out_dtype=f32";
  EXPECT_EQ(fault_of(few, Fault::none), "nothing");
  EXPECT_THAT(fault_of("in=2000000 dtype=bf16", Fault::dropped_term), HasSubstr("wrong on exact data"));
  EXPECT_THAT(fault_of(few, Fault::lost_addend), HasSubstr("bias gradient is wrong on exact data"));
  EXPECT_THAT(fault_of(few, Fault::lost_precision), HasSubstr("wrong on random data"));
  EXPECT_THAT(fault_of(few, Fault::padding_zero), HasSubstr("wrong on data with Inf and NaN"));
  EXPECT_THAT(fault_of(few, Fault::flushed_weight), HasSubstr("wrong on tiny gradients"));
}

TEST_P(Verification, FindsAnUnwrittenOutput) {
  EXPECT_TRUE(finds(small, Fault::unwritten_output, "never written"));
}

TEST_P(Verification, FindsWritesOutsideTheOutput) {
  EXPECT_TRUE(finds(small, Fault::write_past_end, "past the end of the output"));
  EXPECT_TRUE(finds(small, Fault::write_before_start, "before the start of the output"));
}

TEST_P(Verification, FindsAnAccessBetweenTheRowsOfAView) {
  const std::string views = small + " in_strides=41x1 out_strides=7x1 out_align=4";
  EXPECT_TRUE(
      finds(views, Fault::write_in_gap, "between the rows of the output, 13 elements after its start"));
  EXPECT_THAT(fault_in(views, Fault::read_in_gap), HasSubstr("is nan"));
  EXPECT_THAT(fault_in(views, Fault::dropped_term), HasSubstr("the first, at [0, 4, 2]"));
}

TEST_P(Verification, AlignsAViewNoBetterThanItSays) {
  const Problem problem = parse_spec(small + " dtype=f16 in_align=2 out_align=8");
  const Bindings bindings = Verifier(*device, problem).prepare(planted(problem, Fault::none)).bindings;
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(bindings.input) % 4, 2);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(bindings.output) % 16, 8);
}

TEST_P(Verification, ChecksASizeGenericPlanOfAViewWithOtherOuterStrides) {
  const Problem problem = parse_spec("conv n=2 c=4 in=5 k=3 in_strides=8x1");
  const Executable knows_only_the_pitch = planted(problem, Fault::none, Sizing::generic);
  EXPECT_EQ(Verifier(*device, problem).find_fault(knows_only_the_pitch), std::nullopt);
  EXPECT_THAT(find_fault_at_other_sizes(*device, knows_only_the_pitch).value_or(""),
              HasSubstr("as 'conv n=3 c=4 in=7 k=3 in_strides=68x8x1'"));
}

TEST_P(Verification, FindsANaNEvenBehindRelu) {
  EXPECT_TRUE(finds(small + " act=relu", Fault::not_a_number, "is nan"));
}

TEST_P(Verification, FindsLostPrecisionThatExactDataHides) {
  EXPECT_TRUE(finds(small, Fault::lost_precision, "wrong on random data"));
  EXPECT_TRUE(finds("conv c=256 in=9 k=8 dtype=f16", Fault::lost_precision, "wrong on random data"));
}

TEST_P(Verification, FindsAnInfThatReachesOutputsThatDoNotReadIt) {
  EXPECT_TRUE(finds(small, Fault::padding_zero, "wrong on data with Inf and NaN"));
  const Findings findings = check("conv c=1 in=2 k=1 dtype=f16 act=relu", Fault::padding_zero);
  EXPECT_THAT(findings.fault.value_or(""), HasSubstr("wrong on data with Inf and NaN"));
  EXPECT_TRUE(findings.spreads_nan);
}

TEST_P(Verification, FindsAnUnwrittenOutputThatShouldBeNaN) {
  EXPECT_THAT(fault_in(small, Fault::unwritten_nan), HasSubstr("(never written) but should be nan"));
}

TEST_P(Verification, ExcusesDeclaredSpreadingAndNothingElse) {
  const Findings spreading = check(small, Fault::padding_zero, {.spreads_nan = true});
  EXPECT_EQ(spreading.fault, std::nullopt);
  EXPECT_THAT(spreading.flaw, HasSubstr("Inf or NaN"));
  EXPECT_TRUE(spreading.spreads_nan);

  const Findings sound = check(small, Fault::none, {.spreads_nan = true});
  EXPECT_EQ(sound.flaw, "");
  EXPECT_FALSE(sound.spreads_nan);
  for (const Fault other : {Fault::unwritten_nan, Fault::early_overflow})
    EXPECT_NE(check(small, other, {.spreads_nan = true}).fault, std::nullopt);
}

TEST_P(Verification, CoversTheWholeRangeOfFloats) {
  EXPECT_THAT(fault_in(small, Fault::flushed_product), HasSubstr("wrong on inputs near 1e-37"));
  for (const std::string spec : {"conv c=1 in=1 k=1", "conv c=40 in=5 k=3 bias=1 dtype=bf16"}) {
    EXPECT_THAT(fault_in(spec, Fault::early_overflow), HasSubstr("the largest finite inputs"));
    EXPECT_THAT(fault_in(spec, Fault::flushed_input), HasSubstr("wrong on inputs near 1e-37"));
    EXPECT_THAT(fault_in(spec, Fault::flushed_weight), HasSubstr("wrong on weights near 1e-37"));
  }
}

TEST_P(Verification, PassesARightKernelWhoseInputTakesTwoSums) {
  const Problem problem =
      parse_spec("conv n=5 c=14 in=16x35 k=14 filter=5x3 groups=14 add=1 in_scale=item in_shift=item");
  const Variant& naive = find_variant("naive");
  Plan plan =
      naive.plan({problem, device->info()}, naive.configs({problem, device->info()}, nullptr).configs[0]);
  compile_modules(plan, files);
  EXPECT_EQ(Verifier(*device, problem).find_fault({plan, problem, *device, &files}).value_or(""), "");
}

TEST_P(Verification, FindsFlushedSubnormals) {
  EXPECT_THAT(fault_in(small, Fault::flushed_subnormal), HasSubstr("wrong on inputs near 1e-37"));
  EXPECT_THAT(fault_in(small + " dtype=f16", Fault::flushed_subnormal), HasSubstr("below f16's normal"));
}

TEST_P(Verification, FindsAnInfThatIsLostFromTheAddedInput) {
  EXPECT_TRUE(finds(small + " add=1", Fault::lost_addend, "wrong on data with Inf and NaN"));
}

TEST_P(Verification, FindsABendInTheWrongPlaceBeforeTheLayer) {
  EXPECT_TRUE(finds("conv c=8 in=100 k=8 bias=1 in_act=relu6", Fault::late_clamp, "every branch"));
}

TEST_P(Verification, FindsPartialSumsThatOverflowWhereTheResultDoesNot) {
  const Declared rounded{.numerics = {.partial_roundoff = unit_roundoff(DType::f16)}};
  const std::string layer = "conv c=40 in=5 k=3 dtype=f16 ";
  for (const std::string epilogue : {"bias=1 act=relu6", "scale=1", "residual=1", "act=prelu:0.1"})
    EXPECT_THAT(fault_in(layer + epilogue, Fault::sum_in_half, rounded), HasSubstr("beyond f16")) << epilogue;
  EXPECT_THAT(fault_in(layer, Fault::halves_in_half, rounded), HasSubstr("beyond f16"));
  EXPECT_THAT(fault_in("conv c=1 in=1 k=1 dtype=f16 bias=1", Fault::sum_in_half, rounded),
              HasSubstr("beyond f16"));
  // Nothing brings this sum back.
  EXPECT_EQ(fault_in(layer + "act=relu", Fault::sum_in_half, rounded), "nothing");
}

TEST_P(Verification, CallsAPlanFlawedThatNeedsANormwiseBound) {
  const Declared winograd{.numerics = {.normwise_error = 0x1p-4}};
  const Findings imprecise = check(small, Fault::lost_precision, winograd);
  EXPECT_EQ(imprecise.flaw, "it misses the ordinary error bound");
  EXPECT_THAT(imprecise.evidence, HasSubstr("wrong on random data"));
  EXPECT_EQ(check(small, Fault::none, winograd).flaw, "");
  EXPECT_THAT(fault_in(small, Fault::dropped_term, winograd), HasSubstr("wrong on exact data"));
}

TEST_P(Verification, FindsAFaultOfEachActivationEvenInOneOutput) {
  const std::vector<std::pair<std::string, Fault>> cases{
      {"act=relu", Fault::no_lower_clamp},
      {"act=relu", Fault::lost_nan},
      {"act=relu6 bias=1", Fault::no_upper_clamp},
      {"act=relu6 dtype=bf16", Fault::no_lower_clamp},
      {"act=hardswish dtype=bf16", Fault::no_upper_clamp},
      {"act=hardswish dtype=f16", Fault::no_lower_clamp},
      {"act=gelu", Fault::shortcut},
      {"act=gelu dtype=bf16", Fault::clamped_argument},
      {"act=silu dtype=f16", Fault::shortcut},
      {"act=silu dtype=tf32", Fault::clamped_argument},
      {"act=sigmoid dtype=bf16", Fault::shortcut},
      {"act=sigmoid dtype=f16", Fault::clamped_argument},
      {"act=tanh dtype=f16", Fault::shortcut},
      {"act=tanh", Fault::clamped_argument},
      {"act=prelu", Fault::shortcut},
      {"act=prelu", Fault::unsigned_slope},
      {"act=prelu:2", Fault::shortcut},
      {"in_act=relu6 dtype=f16", Fault::no_upper_clamp},
      {"in_act=hardswish dtype=bf16", Fault::no_lower_clamp},
      {"in_act=sigmoid dtype=f16", Fault::shortcut}};
  for (const auto& [rest, fault] : cases) {
    SCOPED_TRACE(rest);
    const Executable executable = planted(parse_spec("conv c=3 in=1 k=1 " + rest), fault, Sizing::generic);
    for (const int64_t length : {1, 500}) {
      const Problem size = resized(executable.problem(), 1, {1, 1, length});
      // The extreme passes alone, so that no fault is found by the luck of the ordinary ones.
      Findings findings;
      Verifier(*device, size).check_extreme_data(Executable(executable, size), findings);
      EXPECT_THAT(findings.fault.value_or(""), HasSubstr("outputs are wrong")) << length;
    }
  }
}

TEST_P(Verification, FindsAWriteToTheInput) {
  EXPECT_TRUE(finds(small, Fault::spoiled_input, "changes the input"));
}

TEST_P(Verification, BlamesNoKernelForAnothersStrayWrite) {
  const Problem problem = parse_spec(small);
  const Executable right = planted(problem, Fault::none), wrong = planted(problem, Fault::dropped_term);
  Verifier verifier(*device, problem);
  const auto spoil = [&](int offset) {
    const auto* input = static_cast<const std::byte*>(verifier.prepare(right).bindings.input);
    device->fill(const_cast<std::byte*>(input) + offset, 0x40, 4, device->stream());
  };
  for (const int offset : {0, -100}) {  // the input, and its guard band
    spoil(offset);
    EXPECT_EQ(verifier.find_fault(right), std::nullopt);
    spoil(offset);
    EXPECT_NE(verifier.find_fault(wrong).value_or("").find("outputs are wrong"), std::string::npos);
  }
}

TEST_P(Verification, ChecksSizeGenericPlansAtOtherSizes) {
  const Problem problem = parse_spec(small);
  const Executable faulty = planted(problem, Fault::wrong_at_size_one, Sizing::generic);
  EXPECT_EQ(Verifier(*device, problem).find_fault(faulty), std::nullopt);
  EXPECT_TRUE(
      find_fault_at_other_sizes(*device, faulty).value_or("").starts_with("as 'conv c=40 in=1 k=3 bias=1'"));
  EXPECT_EQ(find_fault_at_other_sizes(*device, planted(problem, Fault::none, Sizing::generic)), std::nullopt);
}

TEST_P(Verification, ChecksAPlanThatNeedsAlignedRowsAtOtherSizesThatItServes) {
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

INSTANTIATE_ON_EACH_DEVICE(Verification);

}  // namespace
}  // namespace convtune::test
