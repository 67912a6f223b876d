#include "ops/spec.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ops/config.h"
#include "tests/support/check_property.h"
#include "tests/support/random_problem.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

using test::pick;
using test::refuses;
using Shape = std::vector<int64_t>;
using TextPairs = std::vector<std::pair<const char*, const char*>>;

std::string respelt(std::string_view spec) { return to_spec(parse_spec(spec)); }

// Databases are keyed by these texts: a change here orphans every stored result.
TEST(Spec, CanonicalTextIsFrozen) {
  for (const char* spec : {
           "conv c=1 in=1 k=1",
           "conv n=32 c=3 in=224x224 k=64 filter=7 stride=2 pad=3 dtype=f16 bias=1 act=relu",
           "conv c=8 in=5x7x13 k=8 filter=3x1x1 pad=1x0x0 dtype=tf32 layout=nchw",
           "conv c=4 in=100 k=4 filter=4 pad=3:0 groups=4 act=prelu",
           "conv c=1 in=8x8 k=1 filter=3 pad=-1x0:2",
           ("deconv n=2 c=4 in=5x6 k=6 filter=3x2 stride=2x3 pad=1x0 dilation=2 groups=2 out_pad=1x0 "
            "dtype=bf16 "
            "out_dtype=f32 layout=gnhwc out_layout=nchw add=1 in_act=silu scale=1 bias=1 residual=1 "
            "act=prelu:0.1"),
           "conv_reduce in=4x4 k=1 filter=3 pad=1 bias=1",
           "deconv_reduce n=16 in=32x32 k=1 filter=9 stride=4 pad=3 layout=nchw",
           "bias_act c=7 in=3x3 bias=1 act=gelu",
           ("conv c=4 in=5 k=4 dtype=u8 in_dtype=f16 weight_dtype=i8 out_dtype=i8 x_scale=1 x_zero=1 "
            "w_scale=channel w_zero=1 y_scale=1 y_zero=1 layout=nchw bias=1"),
           "deconv c=4 in=5 k=4 dtype=i8 out_dtype=i32",
           "conv c=4 in=5x6 k=24 filter=3 pad=2:0x-1:4 groups=2 shuffle=2x3 bias=1 moments=2",
           "bias_act c=4 in=5 epsilon=1e-12 in_norm=l2 in_scale=1",
           "conv c=4 in=2x5x6 upsample=1x2x3 k=4 filter=3 pad=2:0x1x0:4 in_scale=item in_shift=1 in_act=silu",
           "conv c=4 in=5 k=4 residual=1 residual_factor=-0.2 act=relu late_residual=1 late_residual_align=8",
           "norm_stats n=2 c=8 in=5x6 groups=4 epsilon=1e-06 dtype=bf16 layout=nchw scale=1 bias=1",
           ("conv c=4 in=5x5 k=4 add=1 residual=1 in_strides=8x1 in_align=4 add_strides=0x4x1 "
            "residual_align=8 "
            "out_strides=64x12x1"),
       }) {
    EXPECT_EQ(respelt(spec), spec);
  }
}

TEST(Spec, EqualSpellingsHaveOneText) {
  const TextPairs spellings{
      {"conv k=2 in=8x8 n=1 c=1 filter=3x3 stride=1x1 act=none bias=0", "conv c=1 in=8x8 k=2 filter=3"},
      {" CONV\tC=1  In=8X8 k=2 filter=3\u00d73 Act=ReLU\n", "conv c=1 in=8x8 k=2 filter=3 act=relu"},
      {"conv c=1 in=8 k=1 dtype=fp16 out_dtype=half bias=TRUE", "conv c=1 in=8 k=1 dtype=f16 bias=1"},
      {"conv c=1 in=8 k=1 layout=NCDHW out_layout=channels_last",
       "conv c=1 in=8 k=1 layout=nchw out_layout=nhwc"},
      {"conv c=1 in=8 k=1 dtype=tf32 out_dtype=f32", "conv c=1 in=8 k=1 dtype=tf32"},
      {"conv c=1 in=8 k=1 filter=3 stride=2 pad=1:0", "conv c=1 in=8 k=1 filter=3 stride=2 pad=1"},
      {"conv c=1 in=9 k=1 filter=3 stride=2 pad=0:1", "conv c=1 in=9 k=1 filter=3 stride=2"},
      {"conv c=1 in=8 k=1 upsample=1 residual_factor=1.0", "conv c=1 in=8 k=1"},
      {"norm_stats c=2 in=8 epsilon=0.00001 dtype=tf32", "norm_stats c=2 in=8"},
      {"conv c=1 in=8 k=1 dilation=5", "conv c=1 in=8 k=1"},
      {"deconv c=1 in=8 k=1 filter=3 stride=2 pad=1:0",
       "deconv c=1 in=8 k=1 filter=3 stride=2 pad=1 out_pad=1"},
      {"deconv c=1 in=8 k=1 filter=3 pad=0:3 out_pad=1", "deconv c=1 in=8 k=1 filter=3 pad=0:2"},
      {"conv c=1 in=8 k=1 act=prelu:1.0e-1", "conv c=1 in=8 k=1 act=prelu:0.1"},
      {"conv c=1 in=8 k=1 act=prelu:-0", "conv c=1 in=8 k=1 act=prelu:0"},
      {"conv c=1 in=8 k=1 in_act=elu:0.50 act=elu:1.0", "conv c=1 in=8 k=1 in_act=elu:0.5 act=elu"},
      {"conv_reduce in=8 k=2 out_layout=nchw", "conv_reduce in=8 k=2 layout=nchw"},
      {"conv_reduce in=8 k=2 layout=nchw out_layout=nhwc", "conv_reduce in=8 k=2"},
      {"bias_act c=4 in=8 groups=2", "bias_act c=4 in=8"},
      {"bias_act n=2 c=4 in=3x5 in_strides=60x20x4x1 out_align=256", "bias_act n=2 c=4 in=3x5"},
      {"bias_act n=2 c=4 in=3x5 in_strides=120x40x8x1", "bias_act n=2 c=4 in=3x5 in_strides=8x1"},
      {"bias_act c=4 in=3x5 layout=nchw in_strides=999x15x5x1", "bias_act c=4 in=3x5 layout=nchw"},
      {"bias_act c=4 in=3x1 in_strides=8x77x1", "bias_act c=4 in=3x1 in_strides=8x1"},
      {"bias_act c=1 in=5 in_strides=3x7", "bias_act c=1 in=5 in_strides=3x1"},
  };
  for (const auto& [spelling, spec] : spellings) EXPECT_EQ(respelt(spelling), spec);
}

TEST(Spec, BadInputNamesItsCause) {
  const TextPairs cases{
      {"", "unknown op ''"},
      {"pool c=1 in=8 k=1", "unknown op 'pool'. Use one of: conv, deconv"},
      {"conv c=1 in=8 k=1 strid=2", "unknown key 'strid'. Did you mean 'stride'?"},
      {"conv c=1 in=8 k=1 c=2", "'c' is given twice"},
      {"conv c=1 in=8 k", "'k' is not of the form key=value"},
      {"conv in=8 k=1", "conv needs the key 'c'"},
      {"conv c=1 k=1", "conv needs the key 'in'"},
      {"conv_reduce c=1 in=8 k=1", "conv_reduce has no 'c'"},
      {"bias_act c=1 in=8 k=1", "bias_act has no 'k'"},
      {"bias_act c=1 in=8 filter=3", "bias_act has no filter"},
      {"conv_reduce in=8 k=2 groups=2", "conv_reduce has no groups"},
      {"conv c=1 in=8 k=1 upsample=2 stride=2", "upsample needs a conv with a stride and a dilation of 1"},
      {"conv c=1 in=8x8 k=6 shuffle=2", "shuffle makes one channel of 4, but a group has 6"},
      {"conv c=1 in=8 k=2 shuffle=2 upsample=2", "upsample or shuffle, not both"},
      {"conv c=1 in=8 k=2 shuffle=2 stride=2", "shuffle needs a conv with a stride"},
      {"conv c=4 in=8 k=6 moments=4", "moments=4 needs a conv or deconv whose output has a multiple"},
      {"conv c=4 in=8 k=2 in_norm=rms", "in_norm is for a bias_act"},
      {"bias_act c=4 in=8 in_norm=rms epsilon=0", "epsilon=0 must be positive"},
      {"bias_act c=4 in=8 epsilon=1e-3", "epsilon needs a norm"},
      {"bias_act c=4 in=8 in_norm=l2 epsilon=1e-30", "too small for in_norm"},
      {"deconv c=1 in=8 k=1 upsample=2", "upsample needs a conv"},
      {"conv c=1 in=8 k=1 upsample=0", "upsample=0 is no factor"},
      {"conv c=1 in=2 k=1 upsample=2 filter=5", "filter=5 at dilation=1 spans 5, but in=4"},
      {"conv c=1 in=2 k=1 filter=5 pad=2 pad_mode=reflect", "2 is not below in=2"},
      {"deconv c=1 in=8 k=1 pad=1 pad_mode=reflect", "pad_mode is for a conv"},
      {"conv c=1 in=8 k=1 pad_mode=circular", "Use one of: zeros, reflect, replicate"},
      {"conv c=1 in=8 k=1 in_scale=items", "Use item, 1 or 0"},
      {"conv c=1 in=8 k=1 bias=item", "bias=item is neither on nor off"},
      {"conv c=1 in=8 k=1 residual_factor=2", "residual_factor needs residual=1"},
      {"conv c=1 in=8 k=1 residual=1 residual_factor=inf", "residual_factor=inf is not a finite number"},
      {"conv c=1 in=8 k=1 epsilon=1", "conv has no 'epsilon'"},
      {"norm_stats c=2 in=8 epsilon=0", "epsilon=0 must be positive"},
      {"norm_stats c=2 in=8 act=relu", "norm_stats takes only scale and bias, not act"},
      {"norm_stats c=2 in=8 out_dtype=f16", "norm_stats has no 'out_dtype'"},
      {"norm_stats c=2 in=8 out_strides=4x1", "the output of norm_stats is no view"},
      {"conv c=1.5 in=8 k=1", "'1.5' is not a whole number"},
      {"conv c= in=8 k=1", "'' is not a whole number"},
      {"conv c=1 in=8x k=1", "'' is not a whole number"},
      {"conv c=1 in=2x2x2x2 k=1", "has 4 extents"},
      {"conv c=1 in=8x8 k=1 filter=3x3x3", "filter=3x3x3 has 3 values, but `in` has 2"},
      {"conv n=0 c=1 in=8 k=1", "n=0 is too small"},
      {"conv c=1 in=8 k=1 stride=0", "stride=0 is too small"},
      {"conv c=1 in=8 k=1 dilation=-1", "dilation=-1 is too small"},
      {"conv c=6 in=8 k=4 groups=4", "groups=4 must divide both c=6 and k=4"},
      {"conv c=1 in=2 k=1 filter=3 dilation=2 pad=1", "the output is empty: filter=3 at dilation=2 spans 5"},
      {"deconv c=1 in=2 k=1 filter=3 pad=2", "the output is empty: pad=2:2"},
      {"conv c=1 in=8 k=1 out_pad=1", "out_pad=1 is for deconv"},
      {"conv c=99999999999999999999 in=8 k=1", "overflows 64 bits"},
      {"conv c=1 in=9223372036854775807 k=1", "in=9223372036854775807 is too large"},
      {"conv c=1 in=8 k=1 pad=-9223372036854775808", "is too small"},
      {"conv c=1 in=8 k=1 filter=65536 dilation=65536", "Keep the span within"},
      {"conv n=4294967296 c=1 in=4294967296 k=1", "the input would have 1.84e+19 elements"},
      {"deconv c=1 in=65536x65536 k=1 stride=65536", "the output would have"},
      {"conv c=16777216 in=2 k=16777216 filter=2", "the weights would have"},
      {"conv c=1 in=8 k=1 dtype=int4", "unknown dtype 'int4'. Use one of: f32, tf32, f16, bf16"},
      {"conv c=1 in=8 k=1 layout=chwn", "unknown layout 'chwn'"},
      {"conv c=1 in=8 k=1 act=celu", "unknown act 'celu'"},
      {"conv c=1 in=8 k=1 act=prelu:x", "'x' is not a number"},
      {"conv c=1 in=8 k=1 act=prelu:nan", "must be finite"},
      {"conv c=2 in=8 k=1 in_act=prelu in_strides=1x1", "but its strides are 8x1x1. Copy the input"},
      {"conv c=1 in=8 k=1 bias=2", "bias=2 is neither on nor off"},
      {"conv c=4 in=3x5 k=4 out_strides=19x4x1",
       "out_strides=19x4x1 for the output of shape [1, 3, 5, 4]: it overlaps"},
      {"conv n=2 c=4 in=5 k=4 out_strides=0x4x1", "it overlaps itself"},
      {"conv c=4 in=5 k=4 in_strides=8x2", "axis 2 needs the stride 1"},
      {"conv_reduce in=5 k=4 filter=3 in_strides=16x4x1", "axis 2 needs the stride 3"},
      {"conv c=4 in=5 k=4 in_strides=1x1x8x1", "more strides than axes"},
      {"conv c=4 in=5 k=4 in_strides=-4x1", "a stride is negative"},
      {"conv c=4 in=5 k=4 in_strides=9223372036854775807x1", "the input would span"},
      {"conv c=4 in=5 k=4 in_strides=", "'' is not a whole number"},
      {"conv c=4 in=5 k=4 in_align=2", "in_align=2 is no alignment of the input"},
      {"conv c=4 in=5 k=4 out_align=12", "Give a power of two from 4 on"},
      {"conv c=4 in=5 k=4 residual_strides=8x1", "Leave it out, or add residual=1"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refuses([&] { parse_spec(bad.first); }, bad.second)) << bad.first;
}

Activation any_activation() {
  return {static_cast<Act>(pick(0, activation_count - 1)),
          std::ldexp(static_cast<float>(pick(-999, 999)) / 7, pick(-140, 100))};
}

// Valid, but not yet canonical.
Problem any_problem() {
  Problem p{{.op = static_cast<Op>(pick(0, 4)), .rank = pick(1, 3), .n = pick(1, 9)}};
  p.groups = p.is_reduce() ? 1 : pick(1, 3);
  p.c = p.groups * pick(1, 4);
  p.k = p.groups * pick(1, 4);
  for (Axis& axis : p.axes) {
    axis.in = pick(14, 30);
    if (!p.has_filter()) continue;
    axis = {axis.in,
            pick(1, 4),
            pick(1, 4),
            pick(1, 3),
            pick(-2, 5),
            pick(-2, 5),
            p.is_transposed() ? pick(0, 5) : 0};
  }
  p.arithmetic = static_cast<Arithmetic>(pick(0, 3));
  p.output().type = stored_as(static_cast<Arithmetic>(pick(0, 3)));
  for (Layout* layout : {&p.input().layout, &p.output().layout}) *layout = static_cast<Layout>(pick(0, 2));
  for (const StepKey key : {StepKey::bias, StepKey::scale, StepKey::residual, StepKey::add})
    p.set({key}, pick(0, 1) == 1);
  p.set({StepKey::in_act, any_activation()});
  p.set({StepKey::act, any_activation()});
  return p;
}

TEST(Spec, EveryProblemSurvivesItsText) {
  test::check_property(1000, [] {
    const Problem problem = canonical(any_problem());
    RC_LOG() << to_spec(problem);
    RC_ASSERT(canonical(problem) == problem);
    RC_ASSERT(parse_spec(to_spec(problem)) == problem);
  });
}

TEST(Problem, OutputExtentsFollowPyTorch) {
  test::check_property(300, [] {
    const Problem given = any_problem();
    const Axis& w = given.w();
    const int64_t reach = w.dilation * (w.filter - 1), pads = w.pad + w.pad_after;
    const int64_t out = given.is_transposed() ? (w.in - 1) * w.stride - pads + reach + w.out_pad + 1
                                              : (w.in + pads - reach - 1) / w.stride + 1;
    RC_ASSERT(canonical(given).w().out == out);
    RC_ASSERT(canonical(given).w().pad == w.pad);
  });
}

TEST(Problem, ShapesAreInMemoryOrder) {
  const Problem deconv =
      parse_spec("deconv n=2 c=4 in=5x7 k=6 filter=3x2 groups=2 layout=gnhwc out_layout=nchw");
  EXPECT_EQ(input_shape(deconv), (Shape{2, 2, 5, 7, 2}));
  EXPECT_EQ(weight_shape(deconv), (Shape{4, 3, 3, 2}));
  EXPECT_EQ(output_shape(deconv), (Shape{2, 6, 7, 8}));
  const Problem reduce = parse_spec("conv_reduce in=9 k=5 filter=3 layout=nchw");
  EXPECT_EQ(input_shape(reduce), (Shape{1, 9, 5, 3}));
  EXPECT_EQ(output_shape(reduce), (Shape{1, 5, 7}));
}

TEST(Problem, CountsItsWork) {
  const Problem p = parse_spec("conv n=2 c=4 in=10 k=6 filter=3 groups=2 dtype=f16 out_dtype=f32 residual=1");
  EXPECT_EQ(flops(p), 2 * (2 * 8 * 6) * (2 * 3));
  EXPECT_EQ(compulsory_bytes(p), 2 * (80 + 36) + 4 * 2 * 96);
  EXPECT_EQ(terms_per_output(p), 6);
  EXPECT_EQ(terms_per_output(parse_spec("deconv c=5 in=9x9 k=1 filter=9 stride=4")), 5 * 3 * 3);
  EXPECT_EQ(terms_per_output(parse_spec("deconv c=1 in=9 k=1 filter=3 stride=2 dilation=2")), 3);
  EXPECT_EQ(weight_strides(p, WeightLayout::kcrs), (std::array<int64_t, 3>{6, 3, 1}));
  EXPECT_EQ(weight_strides(p, WeightLayout::krsc), (std::array<int64_t, 3>{6, 1, 2}));
  EXPECT_EQ(weight_strides(p, WeightLayout::rsck), (std::array<int64_t, 3>{1, 6, 12}));
}

TEST(Spec, PlanesOfPaddingCountForNoFlops) {
  const auto products = [](const std::string& keys) { return flops(parse_spec("conv c=1 k=1 " + keys)) / 2; };
  EXPECT_DOUBLE_EQ(products("in=1x1x1 filter=3x1x1 pad=2:0x0x0"), 1);
  EXPECT_DOUBLE_EQ(products("in=4x1x1 filter=3x1x1 pad=1x0x0"), 10);
  EXPECT_DOUBLE_EQ(products("in=5x1x1 filter=3x1x1 stride=2 dilation=2 pad=4:0x0x0"), 6);
  EXPECT_DOUBLE_EQ(products("in=1x1 filter=3 pad=1"), 9);
}

TEST(Problem, AFamilyDiffersOnlyInBatchAndExtents) {
  const Problem p = parse_spec("conv c=4 in=8x8 k=4 filter=3 stride=2 pad=0:1");
  EXPECT_EQ(family_key(resized(p, 7, {1, 9, 30})), family_key(p));
  EXPECT_NE(family_key(parse_spec("conv c=4 in=8 k=4 filter=3 stride=2 pad=0:1")), family_key(p));
  EXPECT_NE(family_key(parse_spec("conv c=4 in=8x8 k=4 filter=3 stride=2 pad=1")), family_key(p));
}

TEST(View, SurvivesItsTextAndKeepsItsElementsInPlace) {
  test::RandomProblems problems(1, 1e5);
  for (int i = 0; i < 500; ++i) {
    const Problem p = problems.with_views(problems.next(), i % 2 == 0);
    ASSERT_EQ(parse_spec(to_spec(p)), p) << to_spec(p);
    for (const Tensor& tensor : p.tensors) {
      ASSERT_EQ(tensor.offset_of(tensor.elements() - 1) + 1, tensor.span()) << to_spec(p);
      const int64_t width = tensor.vector_width(), number = problems.between(0, tensor.elements() - 1);
      ASSERT_EQ(tensor.offset_of(number) % width, number % width) << to_spec(p);
    }
  }
}

TEST(View, KnowsItsGaps) {
  const Problem p = parse_spec(
      "conv n=2 c=16 in=3x5 k=8 dtype=f16 out_layout=nchw residual=1 in_strides=32x1 "
      "in_align=2 residual_strides=0x0x0x1 out_strides=6x1");
  EXPECT_EQ(p.input().strides(), (Shape{480, 160, 32, 1}));
  EXPECT_EQ(p.input().span(), 29 * 32 + 16);
  EXPECT_EQ(p.input().vector_width(), 1);
  EXPECT_TRUE(p.input().is_contiguous(Dim::n, Dim::w));
  EXPECT_FALSE(p.input().is_contiguous(Dim::w, Dim::channel));
  EXPECT_TRUE(p.output().is_contiguous(Dim::n, Dim::h));
  EXPECT_FALSE(p.output().is_contiguous(Dim::d, Dim::w));
  EXPECT_TRUE(p.find("residual")->may_overlap());
  EXPECT_EQ(compulsory_bytes(p), 2 * (480 + 128 + 5 + 240));
  EXPECT_EQ(parse_spec("bias_act c=16 in=5 dtype=f16 in_strides=20x1").input().vector_width(), 4);
}

TEST(View, AFamilyFixesThePitchAndTheVectorWidth) {
  const auto family = [](const std::string& rest) { return family_key(parse_spec("conv c=4 k=4 " + rest)); };
  const std::string slice = family("in=3x5 in_strides=8x1");
  EXPECT_EQ(family("n=2 in=9x9 in_strides=1000x100x8x1"), slice);
  for (const char* other :
       {"", "in_strides=12x1", "in_strides=41x8x1", "in_strides=8x1 in_align=8", "out_strides=8x1"})
    EXPECT_NE(family(std::string("in=3x5 ") + other), slice) << other;
  EXPECT_EQ(to_spec(resized(parse_spec("conv c=4 in=3x5 k=4 in_strides=44x8x1"), 2, {1, 4, 10})),
            "conv n=2 c=4 in=4x10 k=4 in_strides=84x8x1");
}

TEST(Config, SurvivesTextAndJson) {
  const Config config = parse_config(" threads = 128,mode=tiled");
  EXPECT_EQ(to_text(config), "mode=tiled,threads=128");
  EXPECT_EQ(to_json(config), R"({"mode":"tiled","threads":128})");
  EXPECT_EQ(config_from_json(to_json(config)), config);
  EXPECT_TRUE(matches(config, parse_config("threads=128")));
  EXPECT_FALSE(matches(config, parse_config("threads=64")));
  EXPECT_TRUE(refuses([] { parse_config("threads"); }, "not of the form KEY=VALUE"));
  EXPECT_TRUE(refuses([] { parse_config("a=1,a=2"); }, "gives 'a' twice"));
  EXPECT_TRUE(refuses([] { config_from_json(R"({"a":1.5})"); }, "is not a config"));
}

}  // namespace
}  // namespace convtune
