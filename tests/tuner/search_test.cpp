#include <gtest/gtest.h>

#include <set>

#include "ops/spec.h"
#include "tests/support/refusal.h"
#include "tuner/search/finalists.h"
#include "tuner/search/pruning.h"
#include "tuner/search/size_generic_forms.h"
#include "tuner/shard.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

TEST(Finalists, AreTheContendersAndTheBestOfEachKind) {
  const auto trial = [](const char* id, const char* variant, double time_us) {
    return Trial{.id = id, .variant = variant, .time_us = time_us};
  };
  std::vector<Trial> trials{trial("best", "a", 10),      trial("close", "a", 10.5),
                            trial("behind", "a", 12),    trial("best of b", "b", 30),
                            trial("best bare", "b", 35), trial("generic", "a", 40),
                            trial("wrong", "a", 1)};
  trials[3].bare_us = 29;
  trials[4].bare_us = 20;
  trials[5].size_generic = true;
  trials[6].status = Status::wrong;
  std::vector<std::string> ids;
  for (const Trial* finalist : choose_finalists(trials, {})) ids.push_back(finalist->id);
  EXPECT_EQ(ids, (std::vector<std::string>{"best", "close", "best of b", "best bare", "generic"}));
}

TEST(Flawed, TrialsAreFinalistsButCrowdOutAndPruneNoSoundOne) {
  const std::vector<Trial> trials{{.id = "baseline", .variant = "cudnn", .time_us = 1, .flaw = "spreads"},
                                  {.id = "best", .variant = "a", .time_us = 10},
                                  {.id = "close", .variant = "a", .time_us = 10.5},
                                  {.id = "best sound", .variant = "cudnn", .time_us = 100},
                                  {.id = "behind", .variant = "cudnn", .time_us = 200}};
  std::vector<std::string> ids;
  for (const Trial* finalist : choose_finalists(trials, {})) ids.push_back(finalist->id);
  EXPECT_EQ(ids, (std::vector<std::string>{"baseline", "best", "close", "best sound"}));
  EXPECT_DOUBLE_EQ(prune_limits({.variant = "a"}, trials, {}).time_us, 15);
  EXPECT_DOUBLE_EQ(prune_limits({.variant = "cudnn"}, trials, {}).time_us, 115);
}

TEST(Pruning, SparesWhatMayBeTheBestOfItsVariant) {
  const std::vector<Trial> trials{{.variant = "fast", .time_us = 10},
                                  {.variant = "slow", .time_us = 100, .bare_us = 80}};
  const auto limits = [&](const char* variant) { return prune_limits({.variant = variant}, trials, {}); };
  EXPECT_DOUBLE_EQ(limits("fast").time_us, 15);
  EXPECT_DOUBLE_EQ(limits("slow").time_us, 115);
  EXPECT_DOUBLE_EQ(limits("slow").bare_us, 92);
  EXPECT_GT(limits("untried").time_us, 1e100);
}

TEST(Pruning, ASizeGenericCandidateCompetesOnlyWithThoseThatServeItsSizes) {
  const Config eights = with_row_multiples({}, {8, 8});
  const std::vector<Trial> trials{{.time_us = 5},
                                  {.config = eights, .size_generic = true, .time_us = 10},
                                  {.size_generic = true, .time_us = 20}};
  EXPECT_DOUBLE_EQ(prune_limits({.config = eights, .size_generic = true}, trials, {}).time_us, 11.5);
  EXPECT_DOUBLE_EQ(prune_limits({.size_generic = true}, trials, {}).time_us, 23);
  EXPECT_EQ(choose_finalists(trials, {}).size(), 3);
}

// The row multiples of the forms that are tried once the form for any row has taken `generic_us` to a fixed
// config's 10.
std::multiset<std::pair<int64_t, int64_t>> gap_closers(const char* spec, double generic_us) {
  const Variant& variant = find_variant("patch.shifted");
  const Selection selection{{&variant}};
  const Target target{parse_spec(spec), typical_device_info(90)};
  const Config config = variant.configs(target, nullptr).configs.at(0);
  const std::vector<Trial> trials{{.variant = variant.name(), .config = config, .time_us = 10},
                                  {.variant = variant.name(), .size_generic = true, .time_us = generic_us}};
  std::multiset<std::pair<int64_t, int64_t>> multiples;
  for (const Candidate& form :
       SizeGenericForms(selection, target, builtin_kernel_files()).to_close_gap(trials)) {
    const RowMultiples rows = row_multiples_in(form.config);
    EXPECT_TRUE(serves(form.plan, target.problem)) << form.label();
    EXPECT_EQ(serves(form.plan, resized(target.problem, 2, {1, 1, 1001})), rows.in == 1) << form.label();
    multiples.emplace(rows.in, rows.out);
  }
  return multiples;
}

TEST(SizeGenericForms, AreSearchedOnlyIfFarBehindAndForRowsThatMatter) {
  const char* upsampling = "deconv c=64 in=4000 k=32 filter=8 stride=4 pad=2 dtype=f16 layout=nchw";
  EXPECT_TRUE(gap_closers(upsampling, 11).empty());
  const auto planar = gap_closers(upsampling, 20);
  EXPECT_EQ(std::set(planar.begin(), planar.end()), (std::set<std::pair<int64_t, int64_t>>{{1, 1}, {8, 8}}));
  const auto channels_last = gap_closers("conv c=64 in=4000 k=64 filter=3 pad=1 dtype=f16", 20);
  EXPECT_GE(channels_last.size(), 2);
  EXPECT_EQ(channels_last.count({1, 1}), channels_last.size());
}

TEST(SizeGenericForms, IncludeOneForEveryRestThoughAnotherHasOvertakenTheFixedConfig) {
  const Selection selection{{&find_variant("naive")}};
  const Target target{parse_spec("deconv c=4 in=3 k=4 filter=4 stride=3 pad=1 out_pad=1"),
                      typical_device_info(90)};
  const std::vector<Trial> trials{{.variant = "naive", .time_us = 10},
                                  {.variant = "naive", .size_generic = true, .time_us = 5}};
  const auto forms = SizeGenericForms(selection, target, builtin_kernel_files()).for_any_rest(trials);
  ASSERT_EQ(forms.size(), 1);
  EXPECT_TRUE(serves(forms[0].plan, parse_spec("deconv c=4 in=7 k=4 filter=4 stride=3 pad=1 out_pad=2")));
}

TEST(SizeGenericForms, AreTriedForEachVariantThatIsLevelWithTheBest) {
  const Selection selection{
      {&find_variant("igemm.tiled"), &find_variant("patch.shifted"), &find_variant("naive")}};
  const Target target{parse_spec("conv c=64 in=56x56 k=64 filter=3 pad=1 dtype=f16"),
                      typical_device_info(90)};
  std::vector<Trial> trials;
  for (const double time_us : {10.0, 10.3, 11.0}) {
    const Variant& variant = *selection.variants[trials.size()];
    trials.push_back({.variant = variant.name(),
                      .config = variant.configs(target, nullptr).configs.at(0),
                      .time_us = time_us});
  }
  std::vector<std::string> variants;
  for (const Candidate& form :
       SizeGenericForms(selection, target, builtin_kernel_files()).of_contenders(trials))
    variants.push_back(form.variant);
  EXPECT_EQ(variants, (std::vector<std::string>{"igemm.tiled", "patch.shifted"}));
}

TEST(Shard, PartsAreDisjointCompleteAndIndependentOfOrder) {
  std::vector<Layer> layers;
  for (int n = 1; n <= 10; ++n)
    layers.push_back(
        {std::to_string(n), 1, parse_spec("conv c=64 in=56x56 k=64 filter=3 n=" + std::to_string(n))});
  const std::vector<Layer> reversed(layers.rbegin(), layers.rend());
  std::multiset<std::string> all;
  for (int index = 0; index < 3; ++index) {
    std::set<std::string> forwards, backwards;
    for (const Layer& layer : layers_in({index, 3}, layers)) forwards.insert(layer.name);
    for (const Layer& layer : layers_in({index, 3}, reversed)) backwards.insert(layer.name);
    EXPECT_EQ(forwards, backwards);
    EXPECT_GE(forwards.size(), 3);
    all.insert(forwards.begin(), forwards.end());
  }
  EXPECT_EQ(all, (std::multiset<std::string>{"1", "2", "3", "4", "5", "6", "7", "8", "9", "10"}));
  for (const char* text : {"3/3", "-1/3", "1", "0/0", "a/b", "0/1/2"})
    EXPECT_TRUE(refuses([&] { parse_shard(text); }, "I/N"));
}

TEST(Shard, OneDearLayerBalancesManyCheapOnes) {
  std::vector<Layer> layers{{"dear", 1, parse_spec("conv n=256 c=512 in=112x112 k=512 filter=3")}};
  for (int n = 1; n <= 5; ++n)
    layers.push_back({"cheap", 1, parse_spec("conv c=4 in=8x8 k=4 filter=3 n=" + std::to_string(n))});
  EXPECT_EQ(layers_in({0, 2}, layers).size(), 1);
  EXPECT_EQ(layers_in({1, 2}, layers).size(), 5);
}

}  // namespace
}  // namespace convtune::test
