#include "tests/support/host_reference.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "ops/convert.h"
#include "ops/spec.h"
#include "tests/support/reduce_golden.h"

namespace convtune {
namespace {

using Values = std::vector<double>;

Values outputs(std::string_view spec, const HostOperands& operands) {
  Values values;
  for (const Expectation& expected : reference(parse_spec(spec), operands)) values.push_back(expected.value);
  return values;
}

TEST(Reference, GivesThePublishedReduceResults) {
  for (const test::GoldenCase& golden : test::reduce_golden_cases()) {
    EXPECT_EQ(outputs(golden.spec, {{"input", golden.input}, {"bias", golden.bias}}), golden.expected)
        << golden.spec;
  }
}

// Weights that are powers of ten make each digit of an output name the input that a tap met.
TEST(Reference, ConvolutionIsCrossCorrelation) {
  const HostOperands operands{{"input", {1, 2, 3, 4, 5}}, {"weights", {10, 1}}};
  EXPECT_EQ(outputs("conv c=1 in=5 k=1 filter=2", operands), (Values{12, 23, 34, 45}));
  EXPECT_EQ(outputs("conv c=1 in=5 k=1 filter=2 stride=2 pad=1", operands), (Values{1, 23, 45}));
  EXPECT_EQ(outputs("conv c=1 in=5 k=1 filter=2 dilation=2 pad=-1:1", operands), (Values{24, 35, 40}));
}

TEST(Reference, TransposedConvolutionScatters) {
  const HostOperands operands{{"input", {1, 2, 3}}, {"weights", {100, 10, 1}}};
  EXPECT_EQ(outputs("deconv c=1 in=3 k=1 filter=3 stride=2", operands),
            (Values{100, 10, 201, 20, 302, 30, 3}));
  EXPECT_EQ(outputs("deconv c=1 in=3 k=1 filter=3 stride=2 pad=1 out_pad=2", operands),
            (Values{10, 201, 20, 302, 30, 3, 0}));
  EXPECT_EQ(outputs("deconv c=1 in=3 k=1 filter=3 dilation=2", operands),
            (Values{100, 200, 310, 20, 31, 2, 3}));
}

TEST(Reference, UpsamplingRepeatsEachInputBeforeTheFilter) {
  const Values weights{100, 10, 1};
  for (const std::string pad : {"0", "1", "3:0", "-1:4"}) {
    const std::string rest = " k=1 filter=3 pad=" + pad;
    EXPECT_EQ(outputs("conv c=1 in=3 upsample=2" + rest, {{"input", {1, 2, 3}}, {"weights", weights}}),
              outputs("conv c=1 in=6" + rest, {{"input", {1, 1, 2, 2, 3, 3}}, {"weights", weights}}));
    EXPECT_EQ(outputs("conv c=1 in=2 upsample=3" + rest, {{"input", {1, 2}}, {"weights", weights}}),
              outputs("conv c=1 in=6" + rest, {{"input", {1, 1, 1, 2, 2, 2}}, {"weights", weights}}));
  }
  EXPECT_EQ(9 * flops(parse_spec("conv c=8 in=4x4 upsample=2 k=8 filter=3 pad=1")),
            4 * flops(parse_spec("conv c=8 in=8x8 k=8 filter=3 pad=1")));
}

TEST(Reference, AShuffleDealsOutTheChannelsOfTheConvWithTheirBias) {
  const HostOperands operands{{"input", {1, 2}}, {"weights", {1, 10, 100, 1000}}, {"bias", {0, 0.5, 0, 0}}};
  EXPECT_EQ(outputs("conv c=1 in=1x2 k=4 shuffle=2 bias=1", operands),
            (Values{1, 10.5, 2, 20.5, 100, 1000, 200, 2000}));
}

TEST(Reference, NormsTheChannelsOfEachPixelBeforeTheSteps) {
  const HostOperands operands{{"input", {3, 4, 0, 0}}, {"in_scale", {10, 10}}};
  EXPECT_EQ(outputs("bias_act c=2 in=2 in_norm=l2 in_scale=1", operands), (Values{6, 8, 0, 0}));
  EXPECT_EQ(outputs("bias_act c=2 in=2 in_norm=l2 epsilon=10 in_scale=1", operands), (Values{3, 4, 0, 0}));
  EXPECT_EQ(outputs("bias_act c=2 in=2 in_norm=rms epsilon=3.5 in_scale=1", operands),
            (Values{7.5, 10, 0, 0}));
  EXPECT_EQ(outputs("bias_act c=2 in=2 in_norm=layer epsilon=0.75 in_scale=1", operands),
            (Values{-5, 5, 0, 0}));
}

TEST(Reference, ScalesAndShiftsEachItemButNotItsPadding) {
  const HostOperands operands{
      {"input", {1, -1}}, {"in_scale", {2, 3}}, {"in_shift", {5}}, {"weights", {10, 1}}};
  EXPECT_EQ(outputs("conv n=2 c=1 in=1 k=1 filter=2 pad=1 in_scale=item in_shift=1", operands),
            (Values{7, 70, 2, 20}));
}

TEST(Reference, AddsOneResidualBeforeTheActivationAndOneAfter) {
  const HostOperands operands{{"input", {1, 1}}, {"residual", {4, -4}}, {"late_residual", {-10, -20}}};
  EXPECT_EQ(outputs("bias_act c=1 in=2 residual=1 residual_factor=0.5 act=relu late_residual=1", operands),
            (Values{-7, -20}));
}

TEST(Reference, AGateComesBetweenTheActivationAndTheLateResidual) {
  const HostOperands operands{{"input", {2, -1}}, {"gate", {-3, 5}}, {"late_residual", {10, 20}}};
  EXPECT_EQ(outputs("bias_act c=1 in=2 act=relu gate=1 late_residual=1", operands),
            (std::vector<double>{4, 20}));
}

TEST(Reference, PaddingMayReflectOrReplicateTheInput) {
  const HostOperands operands{{"input", {1, 2, 3}}, {"weights", {1, 10}}};
  EXPECT_EQ(outputs("conv c=1 in=3 k=1 filter=2 pad=2:1 pad_mode=reflect", operands),
            (std::vector<double>{23, 12, 21, 32, 23}));
  EXPECT_EQ(outputs("conv c=1 in=3 k=1 filter=2 pad=2:1 pad_mode=replicate", operands),
            (std::vector<double>{11, 11, 21, 32, 33}));
}

TEST(Reference, NormStatsGivesTheScalesAndThenTheShifts) {
  // The groups have the means 3 and 10, and with the epsilon the variances 4 and 1.
  const HostOperands operands{
      {"input", {2, 2, 2, 6, 10, 10, 10, 10}}, {"scale", {1, 2, 3, 4}}, {"bias", {0, 1, 0, 1}}};
  EXPECT_EQ(outputs("norm_stats c=4 in=2 groups=2 epsilon=1 layout=nchw scale=1 bias=1", operands),
            (Values{0.5, 1, 3, 4, -1.5, -2, -30, -39}));
}

TEST(Reference, AxesKeepTheirOwnParameters) {
  const HostOperands operands{{"input", {1, 2, 3, 4, 5, 6}}, {"weights", {10, 1}}};
  EXPECT_EQ(outputs("conv c=1 in=2x3 k=1 filter=2x1 stride=1x2", operands), (Values{14, 36}));
  EXPECT_EQ(outputs("conv c=1 in=2x3 k=1 filter=1x2 pad=1:0x0", operands), (Values{0, 0, 12, 23, 45, 56}));
  EXPECT_EQ(outputs("conv c=1 in=3x1x2 k=1 filter=2x1x1", operands), (Values{13, 24, 35, 46}));
}

TEST(Reference, WeightsAreInPyTorchOrder) {
  const HostOperands operands{{"input", {1, 2, 3, 4}}, {"weights", {10, 1, 0, 1, 1, 0, 1, 10}}};
  EXPECT_EQ(outputs("conv c=4 in=1 k=4 groups=2", operands), (Values{12, 2, 3, 43}));
  EXPECT_EQ(outputs("deconv c=4 in=1 k=4 groups=2", operands), (Values{10, 3, 7, 40}));
}

TEST(Reference, LayoutsOrderTheElements) {
  // Each value's digits are its batch item, pixel and channel.
  const Values nhwc{111, 112, 113, 114, 121, 122, 123, 124, 211, 212, 213, 214, 221, 222, 223, 224};
  const Values nchw{111, 121, 112, 122, 113, 123, 114, 124, 211, 221, 212, 222, 213, 223, 214, 224};
  const Values gnhwc{111, 112, 121, 122, 211, 212, 221, 222, 113, 114, 123, 124, 213, 214, 223, 224};
  const std::string copy = "bias_act n=2 c=4 in=2 groups=2 ";
  EXPECT_EQ(outputs(copy + "out_layout=nchw", {{"input", nhwc}}), nchw);
  EXPECT_EQ(outputs(copy + "layout=nchw out_layout=gnhwc", {{"input", nchw}}), gnhwc);
  EXPECT_EQ(outputs(copy + "layout=gnhwc out_layout=nhwc", {{"input", gnhwc}}), nhwc);
  EXPECT_EQ(outputs("conv_reduce n=2 in=2 k=4 layout=nchw", {{"input", nhwc}}), nchw);
}

TEST(Reference, EpilogueScalesThenAddsThenActivates) {
  const HostOperands operands{{"input", {1, 2, -3, -4}},
                              {"bias", {1, -1}},
                              {"scale", {2, 3}},
                              {"slopes", {0.5, 0.25}},
                              {"residual", {10, 20, 1, 5}}};
  EXPECT_EQ(outputs("bias_act c=2 in=2 scale=1 bias=1 residual=1 act=prelu", operands),
            (Values{13, 25, -2, -2}));
}

TEST(Reference, InputActivationFollowsAddAndLeavesPaddingZero) {
  const HostOperands operands{{"input", {3}}, {"add", {-3}}, {"weights", {100, 10, 1}}};
  EXPECT_EQ(outputs("conv c=1 in=1 k=1 filter=3 pad=1 add=1 in_act=sigmoid", operands), Values{5});
}

TEST(Reference, AVectorBeforeTheOpGoesByTheInputsChannel) {
  const HostOperands operands{{"input", {-1, -1, -1, -1}}, {"in_slopes", {1, 10}}, {"weights", {1, 100}}};
  EXPECT_EQ(outputs("conv c=2 in=2 k=1 in_act=prelu", operands), (Values{-1001, -1001}));
  EXPECT_EQ(outputs("bias_act c=2 in=2 layout=nchw in_act=prelu", operands), (Values{-1, -1, -10, -10}));
  EXPECT_EQ(outputs("deconv_reduce in=1 k=2 filter=2 in_act=prelu", operands), (Values{-1, -10, -1, -10}));
}

TEST(Reference, ActivationsHaveTheirKnownValues) {
  const std::vector<std::pair<std::string, Values>> at_minus_one_and_seven{
      {"relu", {0, 7}},
      {"relu6", {0, 6}},
      {"silu", {-0.26894142137, 6.99362264164}},
      {"gelu", {-0.15865525393, 7}},
      {"tanh", {-0.76159415596, 0.99999833694}},
      {"sigmoid", {0.26894142137, 0.99908894881}},
      {"hardswish", {-1.0 / 3, 7}},
      {"mish", {-0.30340146137, 6.99998837981}},
      {"elu", {-0.63212055883, 7}},
      {"elu:2", {-1.26424111766, 7}},
      {"gelu_tanh", {-0.15880800939, 7}},
      {"prelu:0.25", {-0.25, 7}}};
  for (const auto& [act, expected] : at_minus_one_and_seven) {
    const Values actual = outputs("bias_act c=1 in=2 act=" + act, {{"input", {-1, 7}}});
    EXPECT_NEAR(actual[0], expected[0], 1e-10) << act;
    EXPECT_NEAR(actual[1], expected[1], 1e-10) << act;
  }
}

TEST(Reference, SnakeHasAnAlphaForEachChannelOnEitherSide) {
  const Values y = outputs("bias_act c=2 in=1 in_act=snake act=snake",
                           {{"input", {1, -1}}, {"in_alpha", {2, 0}}, {"alpha", {0, 0.5}}});
  EXPECT_NEAR(y[0], 1.41341090522, 1e-10);
  EXPECT_NEAR(y[1], -0.54030230587, 1e-10);
}

TEST(Bound, ExactDataLeavesNoRoomForADroppedTerm) {
  const HostOperands ones{{"input", Values(4096, 1)}, {"weights", Values(4096, 1.0 / 64)}};
  const Expectation expected = reference(parse_spec("conv c=4096 in=1 k=1"), ones, true)[0];
  EXPECT_TRUE(is_acceptable(64, expected, {}, DType::f32));
  EXPECT_FALSE(is_acceptable(64 - 1.0 / 64, expected, {}, DType::f32));
  EXPECT_FALSE(is_acceptable(NAN, expected, {}, DType::f32));
}

TEST(Bound, OnlyTf32MayCutItsOperands) {
  const HostOperands operands{{"input", {1 + 0x1p-12}}, {"weights", {1}}};
  EXPECT_FALSE(is_acceptable(1, reference(parse_spec("conv c=1 in=1 k=1"), operands)[0], {}, DType::f32));
  EXPECT_TRUE(
      is_acceptable(1, reference(parse_spec("conv c=1 in=1 k=1 dtype=tf32"), operands)[0], {}, DType::f32));
}

bool accepts(std::string_view spec, const HostOperands& operands, double actual) {
  const Problem problem = parse_spec(spec);
  return is_acceptable(actual, reference(problem, operands)[0], {}, problem.output().type);
}

TEST(Bound, DemandsTheSameInfinityOrNaN) {
  for (const double input : {INFINITY, -INFINITY, NAN}) {
    for (const double actual : {INFINITY, -INFINITY, NAN, 0.0F, 3e38F}) {
      const bool same = actual == input || (std::isnan(actual) && std::isnan(input));
      EXPECT_EQ(accepts("bias_act c=1 in=1", {{"input", {input}}}, actual), same) << input << " " << actual;
    }
  }
  EXPECT_FALSE(accepts("bias_act c=1 in=1 act=relu", {{"input", {NAN}}}, 0));
  EXPECT_FALSE(accepts("bias_act c=1 in=1 act=relu", {{"input", {-INFINITY}}}, NAN));
  EXPECT_TRUE(accepts("bias_act c=1 in=1 act=tanh", {{"input", {-INFINITY}}}, -1));
}

TEST(Bound, TakesTheLimitOrNaNWhereInfMeetsAZeroGate) {
  for (const std::string act : {"silu", "gelu", "hardswish"}) {
    const std::string spec = "bias_act c=1 in=1 act=" + act;
    EXPECT_TRUE(accepts(spec, {{"input", {-INFINITY}}}, 0));
    EXPECT_TRUE(accepts(spec, {{"input", {-INFINITY}}}, NAN));
    EXPECT_FALSE(accepts(spec, {{"input", {-INFINITY}}}, -INFINITY));
    EXPECT_TRUE(accepts(spec, {{"input", {INFINITY}}}, INFINITY));
  }
}

TEST(Bound, SnakeKeepsAnInfinityOrMakesNaNOfIt) {
  const HostOperands operands{{"input", {-INFINITY}}, {"alpha", {1}}};
  EXPECT_TRUE(accepts("bias_act c=1 in=1 act=snake", operands, -INFINITY));
  EXPECT_TRUE(accepts("bias_act c=1 in=1 act=snake", operands, NAN));
  EXPECT_FALSE(accepts("bias_act c=1 in=1 act=snake", operands, 0));
}

TEST(Bound, AllowsOverflowOnlyOfTheResultOrOfSomeOrderOfSummation) {
  const char* const half = "conv c=2 in=1 k=1 dtype=f16";
  EXPECT_TRUE(accepts(half, {{"input", {60000, 60000}}, {"weights", {1, 1}}}, INFINITY));
  EXPECT_FALSE(accepts(half, {{"input", {60000, 60000}}, {"weights", {1, 1}}}, 65504));
  EXPECT_FALSE(accepts(half, {{"input", {60000, 60000}}, {"weights", {2, -1}}}, INFINITY));
  EXPECT_FALSE(accepts("conv c=2 in=1 k=1", {{"input", {3e38, 1}}, {"weights", {1, 1}}}, INFINITY));
  for (const double actual : {3e38F, INFINITY, NAN})
    EXPECT_TRUE(accepts("conv c=2 in=1 k=1", {{"input", {3e38, 3e38}}, {"weights", {2, -1}}}, actual));
}

TEST(Bound, F32UnderflowsGradually) {
  const HostOperands operands{{"input", {0x1p-120}}, {"weights", {0x1p-10}}};
  EXPECT_TRUE(accepts("conv c=1 in=1 k=1", operands, 0x1p-130));
  EXPECT_FALSE(accepts("conv c=1 in=1 k=1", operands, 0));
}

std::uint32_t bits_of(DType type, double value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, encode(type, Values{value}).data(), size_of(type));
  return bits;
}

double value_of(DType type, std::uint16_t bits) {
  return decode(type, {reinterpret_cast<const char*>(&bits), sizeof bits})[0];
}

TEST(Convert, GivesTheKnownBits) {
  EXPECT_EQ(bits_of(DType::f32, -1.5), 0xbfc00000);
  EXPECT_EQ(bits_of(DType::f32, 1 + 0x1p-23), 0x3f800001);
  EXPECT_EQ(bits_of(DType::f16, -2), 0xc000);
  EXPECT_EQ(bits_of(DType::f16, 0x1p-24), 0x0001);
  EXPECT_EQ(bits_of(DType::f16, 65519), 0x7bff);
  EXPECT_EQ(bits_of(DType::f16, 65520), 0x7c00);
  EXPECT_EQ(bits_of(DType::bf16, 1), 0x3f80);
  EXPECT_EQ(bits_of(DType::bf16, -1e300), 0xff80);
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    EXPECT_TRUE(std::isnan(decode(type, encode(type, Values{NAN}))[0]));
    EXPECT_EQ(decode(type, encode(type, Values{-INFINITY}))[0], -INFINITY);
  }
}

// The values beside a tie round wrongly if they pass through a float.
TEST(Convert, RoundsEveryHalfOnceToNearestEven) {
  for (const auto& [type, largest] : {std::pair{DType::f16, 0x7bffU}, std::pair{DType::bf16, 0x7f7fU}}) {
    for (std::uint32_t bits = 0; bits < largest; ++bits) {
      const double tie = (value_of(type, bits) + value_of(type, bits + 1)) / 2;
      ASSERT_EQ(bits_of(type, -value_of(type, bits)), bits | 0x8000);
      ASSERT_EQ(bits_of(type, tie), bits + bits % 2);
      ASSERT_EQ(bits_of(type, std::nextafter(tie, 0)), bits);
      ASSERT_EQ(bits_of(type, std::nextafter(tie, INFINITY)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace convtune
