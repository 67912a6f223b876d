#include <gmock/gmock.h>

#include "base/error.h"
#include "ops/chain/chain_bound.h"
#include "ops/chain/parts.h"
#include "ops/gradients.h"
#include "ops/spec.h"
#include "tests/support/refusal.h"

namespace convtune::test {
namespace {

using testing::ElementsAre;

const std::string upscaler =
    "chain n=2 c=1 in=9x11 dtype=f16 out_layout=nchw | conv k=8 filter=5 pad=2 bias=1 act=prelu | conv k=4 | "
    "deconv k=1 filter=4 stride=2 pad=1 bias=1 residual=1";

TEST(Chain, HasOneCanonicalSpec) {
  EXPECT_EQ(to_spec(parse_spec(upscaler)), upscaler);
  EXPECT_EQ(
      to_spec(parse_spec("CHAIN in=8 dtype=half c=2 n=1|conv pad=1:1 k=3 stride=1\n|\tconv shuffle=2 k=4 ")),
      "chain c=2 in=8 dtype=f16 | conv k=3 pad=1 | conv k=4 shuffle=2");
  const Problem chain = parse_spec(upscaler);
  EXPECT_EQ(canonical(chain), chain);
  EXPECT_EQ(parse_spec("chain", spec_fields(chain)), chain);
}

TEST(Chain, HasStagesThatAreTheSeparateLayers) {
  const Problem chain = parse_spec(upscaler);
  EXPECT_THAT(
      chain.stages,
      ElementsAre(parse_spec("conv n=2 c=1 in=9x11 k=8 filter=5 pad=2 dtype=f16 bias=1 act=prelu"),
                  parse_spec("conv n=2 c=8 in=9x11 k=4 dtype=f16"),
                  parse_spec("deconv n=2 c=4 in=9x11 k=1 filter=4 stride=2 pad=1 dtype=f16 out_layout=nchw "
                             "bias=1 residual=1")));
  std::vector<std::string> names;
  names.reserve(chain.tensors.size());
  for (const Tensor& tensor : chain.tensors) names.push_back(tensor.name);
  EXPECT_THAT(names, ElementsAre("input", "weights_1", "bias_1", "slopes_1", "weights_2", "weights_3",
                                 "bias_3", "residual", "output"));
  EXPECT_THAT(output_shape(chain), ElementsAre(2, 1, 18, 22));
}

TEST(Chain, CountsAllProductsButNoTensorBetweenItsStages) {
  const Problem chain = parse_spec(upscaler);
  constexpr int pixels = 2 * 9 * 11, weights = 8 * 25 + 4 * 8 + 4 * 16;
  EXPECT_EQ(flops(chain), 2 * pixels * weights);
  EXPECT_EQ(compulsory_bytes(chain), 2 * (pixels + weights + 2 * 4 * pixels));
}

TEST(Chain, KeepsItsFamilyAtOtherSizes) {
  const Problem chain = parse_spec(upscaler), larger = resized(chain, 1, {1, 20, 30});
  EXPECT_THAT(output_shape(larger), ElementsAre(1, 1, 40, 60));
  EXPECT_EQ(family_key(larger), family_key(chain));
  EXPECT_NE(family_key(parse_spec(upscaler + " act=relu")), family_key(chain));
}

TEST(Chain, IsRefusedWithTheCause) {
  const std::string head = "chain c=4 in=8x8 ";
  std::string too_long = head;
  for (int i = 0; i <= most_stages; ++i) too_long += "| conv k=4 ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {head, "chain needs stages"},
      {"chain in=8 | conv k=1 | conv k=1", "chain needs the key 'c'"},
      {head + "| conv k=4", "2 to 12 stages, not 1"},
      {too_long, "2 to 12 stages, not 13"},
      {"conv c=4 in=8 k=4 | conv k=4", "conv has no stages"},
      {head + "bias=1 | conv k=4 | conv k=4", "the head of a chain has no 'bias'"},
      {head + "dtype=i8 | conv k=4 | conv k=4", "no 8-bit type"},
      {head + "layout=gnhwc | conv k=4 | conv k=4", "no gnhwc"},
      {head + "| conv k=4 | | conv k=4", "stage 2: it starts with ''"},
      {head + "| conv k=4 | bias_act", "stage 2: only the last stage may be a bias_act, with in_norm"},
      {head + "| bias_act in_norm=layer | conv k=4", "stage 1: only the last stage may be a bias_act"},
      {head + "| conv k=4 | norm_stats", "stage 2: it starts with 'norm_stats'"},
      {head + "| conv k=4 | conv c=4 k=4", "stage 2: 'c' follows from the head"},
      {head + "| conv k=4 filter=5 | conv k=4 filter=5", "stage 2: the output is empty"},
      {head + "| conv k=3 | conv k=4 groups=2", "stage 2: groups=2 must divide both c=3"},
      {head + "| conv k=4 residual=1 | conv k=4", "stage 1: only the last stage takes a residual"},
      {head + "| conv k=4 residual=input gate=1 | conv k=4", "stage 1: only the last stage takes"},
      {head + "| conv k=4 | conv k=8 residual=input",
       "stage 2: residual=input needs an output of the input's"},
      {head + "layout=nchw | conv k=4 residual=input | conv k=4", "stage 1: residual=input needs"},
      {head + "| conv k=4 | conv k=4 add=1", "stage 2: only the first stage takes add"},
      {head + "| conv k=4 moments=2 | conv k=4", "stage 1: only the last stage gives moments"},
      {head + "| conv k=4 in_strides=8x1 | conv k=4", "stage 1: a chain takes no views"},
      {head + "| conv k=4 weight_dtype=i8 w_scale=1 | conv k=4", "stage 1: a chain takes no 8-bit"}};
  for (const auto& each : cases)
    EXPECT_TRUE(refuses([&] { parse_spec(each.first); }, each.second)) << each.first;
  EXPECT_TRUE(refuses([] { data_gradient(parse_spec(upscaler)); }, "a chain has no gradients"));
  EXPECT_TRUE(refuses([] { weight_gradient(parse_spec(upscaler)); }, "a chain has no gradients"));
}

TEST(Chain, TakesNoTensorForAResidualThatIsAStagesInput) {
  const std::string spec =
      "chain c=4 in=8 | conv k=4 residual=input | conv k=4 residual=input late_residual=1";
  const Problem chain = parse_spec(spec);
  EXPECT_EQ(to_spec(resized(chain, 1, {1, 1, 8})), spec);
  EXPECT_EQ(chain.find("residual"), nullptr);
  EXPECT_NE(chain.find("late_residual"), nullptr);
  EXPECT_EQ(part_of(chain, {1, 1}), parse_spec("conv c=4 in=8 k=4 residual=1"));
}

TEST(Chain, MayEndInMomentsOrInANorm) {
  const std::string start = "chain n=2 c=4 in=8 | conv k=4 | conv k=8";
  const Problem pooled = parse_spec(start + " | conv k=8 moments=4");
  EXPECT_EQ(to_spec(pooled), start + " | conv k=8 moments=4");
  EXPECT_THAT(pooled.second_output()->shape(), ElementsAre(2, 2, 4));
  EXPECT_EQ(part_of(pooled, {2, 3}).moment_groups, 4);
  EXPECT_EQ(part_of(pooled, {3, 3}), parse_spec("conv n=2 c=8 in=8 k=8"));
  const Problem normed = parse_spec(start + " | bias_act in_norm=layer in_scale=1");
  EXPECT_EQ(parse_spec(to_spec(normed)), normed);
  EXPECT_EQ(normed.count(Like::weights), 2);
  EXPECT_EQ(normed.find("in_scale_3")->elements(), 8);
  EXPECT_EQ(part_of(normed, {1, 2}), parse_spec(start));
}

TEST(Chain, HasPartsThatAreChainsOrLayers) {
  const Problem chain = parse_spec(upscaler);
  EXPECT_EQ(part_of(chain, {1, 3}), chain);
  EXPECT_EQ(part_of(chain, {2, 2}), chain.stage(2));
  EXPECT_EQ(to_spec(part_of(chain, {2, 3})),
            "chain n=2 c=8 in=9x11 dtype=f16 out_layout=nchw | conv k=4 | "
            "deconv k=1 filter=4 stride=2 pad=1 bias=1 residual=1");
}

TEST(Cut, IsAConfigThatNamesEachStageOnce) {
  const Config config = parse_config("1=a,1.rows=1,2-9=b,10=c,10.rows=2,11-12=d");
  const Cut cut = cut_of(config, 12);
  ASSERT_EQ(cut.size(), 4);
  EXPECT_EQ(cut[1].stages, (StageRange{2, 9}));
  EXPECT_EQ(to_text(cut[2].config), "rows=2");
  EXPECT_EQ(config_of(cut), config);
  for (const char* wrong : {"1=a,3=a", "1-2=a", "1-2=a,2-3=a", "1=a,2-3=a,2.rows=1", "1-4=a"})
    EXPECT_THROW(cut_of(parse_config(wrong), 3), BuildError) << wrong;
}

TEST(ChainBound, LeavesNoErrorUnlessAValueIsNearATie) {
  constexpr double spacing = 0x1p-10, error = 0x1p-20;
  const Uncertain clear = after_rounding(DType::f16, 1 + 0.25 * spacing, error, error);
  EXPECT_EQ(clear.value, 1);
  EXPECT_EQ(clear.bound, 0);
  const Uncertain tie = after_rounding(DType::f16, 1 + 0.5 * spacing, error, error);
  EXPECT_NEAR(tie.bound, 0.5 * spacing, 1e-9);
}

TEST(ChainBound, OfANormHoldsAtEveryCornerOfItsInputsErrors) {
  const std::array<Uncertain, 4> given{{{1, 0.1F, 0.1F}, {-2}, {0.5, 0.2F, 0.2F}, {3, 0.05F, 0.05F}}};
  for (const ChannelNorm kind : {ChannelNorm::layer, ChannelNorm::rms}) {
    std::array<Uncertain, 4> normed = given;
    normalize(kind, 1e-5, normed.data(), 4);
    std::array<double, 4> worst{};
    for (int signs = 0; signs < 16; ++signs) {
      const auto value = [&](long long i) {
        return given[i].value + ((signs >> i & 1) * 2 - 1) * double{given[i].bound};
      };
      const ExactChannelNorm norm(kind, 1e-5, 4, value);
      for (int i = 0; i < 4; ++i) worst[i] = std::max(worst[i], std::abs(norm(value(i)) - normed[i].value));
    }
    for (int i = 0; i < 4; ++i) {
      EXPECT_LE(worst[i], normed[i].bound);
      EXPECT_GT(10 * worst[i], normed[i].bound);
    }
  }
}

TEST(ChainBound, CarriesAnInputsErrorThroughTheWeights) {
  const BoundRules rules = bound_rules(parse_spec("conv c=400 in=1 k=1"), false);
  TermSums terms;
  CarriedError carried;
  for (int i = 0; i < 400; ++i) {
    const double weight = i % 2 == 0 ? 0.05 : -0.05;
    terms.add(weight);
    carried.add({1, 0.01F, 0.01F}, weight);
  }
  const ExactEpilogue plain(terms);
  EXPECT_NEAR(expect_of_stage(rules, terms, plain, carried, false).bound, 400 * 0.05 * 0.01, 1e-3);
  EXPECT_NEAR(expect_of_stage(rules, terms, plain, carried, true).bound, 8 * 20 * 0.05 * 0.01, 1e-3);
}

}  // namespace
}  // namespace convtune::test
