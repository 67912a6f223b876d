#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>

#include "ops/spec.h"
#include "tests/support/refusal.h"
#include "tuner/history/finished_searches.h"
#include "tuner/search/config_search.h"
#include "tuner/search/finalists.h"
#include "tuner/search/pruning.h"
#include "tuner/search/size_generic_forms.h"
#include "tuner/shard.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

using Pick = ConfigSearch::Pick;

// Four parameters of five values each, in an order that says nothing about their times.
ConfigList grid(int size = 625) {
  ConfigList list;
  for (int64_t i = 0; i < size; ++i)
    list.configs.push_back({{"a", i % 5}, {"b", i / 5 % 5}, {"c", i / 25 % 5}, {"d", i / 125}});
  return list;
}

// Least, 10, at a=3 b=1 c=4 d=2.
double bowl(std::size_t config) {
  const auto i = static_cast<int>(config);
  return 10 + 0.8 * (std::abs(i % 5 - 3) + std::abs(i / 5 % 5 - 1) + std::abs(i / 25 % 5 - 4) +
                     std::abs(i / 125 - 2));
}

// Runs a search to its end with up to `at_once` picks out.
std::vector<Pick> run(ConfigSearch search, const std::function<std::optional<double>(const Pick&)>& time_of,
                      std::size_t at_once = 1, bool out_of_time = false) {
  std::vector<Pick> picks;
  for (std::size_t reported = 0;; ++reported) {
    while (picks.size() - reported < at_once) {
      const auto pick = search.next(out_of_time);
      if (!pick) break;
      picks.push_back(*pick);
    }
    if (reported == picks.size()) return picks;
    search.report(picks[reported], time_of(picks[reported]));
  }
}

const auto in_bowl = [](const Pick& pick) { return bowl(pick.config); };

TEST(ConfigSearch, FindsTheBestOfALargeSpaceInATenthOfIt) {
  const ConfigList list = grid();
  const auto picks = run({{&list}, {.refinement = 56}, 0}, in_bowl, 8);
  EXPECT_EQ(picks.size(), 62);
  EXPECT_EQ(in_bowl(std::ranges::min(picks, {}, in_bowl)), 10);
}

TEST(ConfigSearch, EndsAtItsBudgetOrItsGoal) {
  const ConfigList list = grid();
  const Effort effort;
  ConfigSearch search({&list}, effort, 0);
  const auto all_alike = [](const Pick&) { return 10.0; };
  EXPECT_EQ(run(search, all_alike).size(), effort.opening + effort.refinement);
  search.set_goal(10);
  EXPECT_EQ(run(search, all_alike).size(), effort.opening);
}

TEST(ConfigSearch, WindsDownAtItsLastPickAndNotWhileItWaitsForResults) {
  const Effort effort;
  for (const int size : {8, 40, 625}) {
    const ConfigList list = grid(size);
    ConfigSearch search({&list}, effort, 0);
    for (int left = std::min(size, effort.opening + effort.refinement); left > 0;) {
      EXPECT_FALSE(search.is_winding_down()) << size;
      std::vector<Pick> out;
      while (const auto pick = search.next(false)) out.push_back(*pick);
      ASSERT_FALSE(out.empty());
      left -= static_cast<int>(out.size());
      EXPECT_EQ(search.is_winding_down(), left == 0) << size;
      for (const Pick& pick : out) search.report(pick, in_bowl(pick));
    }
  }
}

TEST(ConfigSearch, PicksTheSameWhateverOrderTheResultsComeIn) {
  const ConfigList list = grid();
  ConfigSearch search({&list}, {}, 0);
  std::vector<Pick> picks, out;
  do {
    while (const auto pick = search.next(false)) picks.push_back(out.emplace_back(*pick));
    search.report(out.back(), in_bowl(out.back()));
    out.pop_back();
  } while (!out.empty() || std::ssize(picks) < Effort().opening + Effort().refinement);
  EXPECT_EQ(picks, run({{&list}, {}, 0}, in_bowl));
}

TEST(ConfigSearch, ANewValueMeasuresOnlyItsOwnConfigs) {
  const ConfigList before = grid(500), after = grid(503);
  const std::vector<Search> finished{planned_search("v", before, "first", {})};
  const std::vector<Trial> current{{.hash = "first"}}, edited{{.hash = "first, edited"}};
  EXPECT_TRUE(added_configs("other", after, finished, current).empty());
  EXPECT_TRUE(added_configs("v", after, finished, edited).empty());
  ConfigSearch search({&after}, {}, 0);
  search.remember({0, 1}, 20);
  search.confine(0, added_configs("v", after, finished, current));
  search.suggest({0, 444});
  EXPECT_EQ(run(search, in_bowl), (std::vector<Pick>{{0, 500}, {0, 501}, {0, 502}}));
}

TEST(FinishedSearch, ServesOnlyWhereItWentFarEnoughOnTheSameTerms) {
  const auto under = [](const TuneOptions& options) {
    return planned_search("v", grid(9), "first", options);
  };
  const auto with = [](Search search, auto member, const auto& value) {
    search.*member = value;
    return search;
  };
  const Search usual = under({}), quick = under({.selection = {.max_candidates = 2}});
  const Search budget = under({.budget_seconds = 5}), exhaustive = under({.exhaustive = true});
  const Search cut_short = with(quick, &Search::reach, Reach::cut_short);
  EXPECT_TRUE(makes_needless(usual, quick));
  EXPECT_TRUE(makes_needless(cut_short, quick));
  EXPECT_FALSE(makes_needless(cut_short, usual));
  EXPECT_FALSE(makes_needless(usual, budget));
  EXPECT_FALSE(makes_needless(budget, exhaustive));
  EXPECT_TRUE(makes_needless(with(usual, &Search::reach, Reach::whole), exhaustive));

  const Search disturbed = with(usual, &Search::disturbed, true);
  EXPECT_TRUE(makes_needless(usual, disturbed));
  for (const Search& other :
       {disturbed, with(usual, &Search::verification, 1), with(usual, &Search::deterministic, true),
        with(usual, &Search::max_workspace_bytes, 0), planned_search("v", grid(8), "first", {}),
        planned_search("v", grid(9), "edited", {}), planned_search("w", grid(9), "first", {})})
    EXPECT_FALSE(makes_needless(other, usual));
}

TEST(ConfigSearch, CoversASmallSpaceHoweverSlow) {
  const ConfigList small = grid(9), large = grid();
  const auto picks =
      run({{&small, &large}, {}, 0}, [](const Pick& pick) { return pick.list == 0 ? 1000 : in_bowl(pick); });
  EXPECT_EQ(std::ranges::count(picks, 0, &Pick::list), 9);
}

TEST(ConfigSearch, SpendsNothingMoreOnAHopelessVariantUnlessItIsABaseline) {
  ConfigList hopeless = grid(), baseline = grid();
  const ConfigList leader = grid();
  baseline.essential = 20;
  const auto picks = run({{&hopeless, &baseline, &leader}, {}, 0},
                         [](const Pick& pick) { return in_bowl(pick) * (pick.list == 2 ? 1 : 5); });
  EXPECT_EQ(std::ranges::count(picks, 0, &Pick::list), Effort().opening);
  EXPECT_EQ(std::ranges::count(picks, 1, &Pick::list), 20 + Effort().baseline_walk);
}

TEST(ConfigSearch, UnboundedTriesEachConfigOnceEvenIfMostFail) {
  const ConfigList list = grid(300);
  std::set<std::size_t> tried;
  const auto picks = run({{&list}, {.unbounded = true}, 0}, [](const Pick& pick) {
    return pick.config == 299 ? std::optional(1.0) : std::nullopt;
  });
  for (const Pick& pick : picks) tried.insert(pick.config);
  EXPECT_EQ(picks.size(), 300);
  EXPECT_EQ(tried.size(), 300);
}

TEST(ConfigSearch, SharesALimitInTurnAmongVariantsThatNothingIsKnownOf) {
  const ConfigList list = grid();
  EXPECT_EQ(run({{&list, &list, &list}, {.max_candidates = 4}, 0}, in_bowl),
            (std::vector<Pick>{{0, 0}, {1, 0}, {2, 0}, {0, 1}}));
}

Effort limited_to(int64_t candidates) {
  return {.unbounded = true, .max_candidates = candidates, .trusts_model = true};
}

std::vector<int64_t> shares(const std::vector<Pick>& picks, std::size_t lists) {
  std::vector<int64_t> counts(lists);
  for (const Pick& pick : picks) ++counts[pick.list];
  return counts;
}

TEST(ConfigSearch, SpendsALimitOnThePredictedLeaders) {
  const ConfigList list = grid();
  const std::vector<Prediction> predictions{{.best_us = 100}, {.best_us = 11}, {.best_us = 10}};
  EXPECT_EQ(run({{&list, &list, &list}, limited_to(1), 0, predictions}, in_bowl),
            (std::vector<Pick>{{2, 0}}));
  EXPECT_EQ(shares(run({{&list, &list, &list}, limited_to(8), 0, predictions}, in_bowl), 3),
            (std::vector<int64_t>{0, 3, 5}));
}

TEST(ConfigSearch, AVariantThatTheModelDoesNotKnowCountsAsALeader) {
  const ConfigList list = grid();
  EXPECT_EQ(run({{&list, &list}, limited_to(4), 0, {{.best_us = 10}, {}}}, in_bowl),
            (std::vector<Pick>{{1, 0}, {0, 0}, {1, 1}, {0, 1}}));
}

TEST(ConfigSearch, TimesOverruleThePredictionAfterTheFirstRound) {
  const ConfigList list = grid();
  const auto picks =
      run({{&list, &list}, limited_to(first_round + 10), 0, {{.best_us = 10}, {.best_us = 13}}},
          [](const Pick& pick) { return in_bowl(pick) * (pick.list == 0 ? 3 : 1); });
  EXPECT_EQ(shares({picks.begin() + first_round, picks.end()}, 2), (std::vector<int64_t>{0, 10}));
}

TEST(ConfigSearch, ExceedsALimitOnlyUntilSomethingMayWin) {
  const ConfigList list = grid();
  const std::vector<Prediction> predictions{{.best_us = 100}, {.best_us = 30}, {.best_us = 10}};
  const auto fails_if_last = [](const Pick& pick) {
    return pick.list == 2 ? std::nullopt : std::optional(1.0);
  };
  EXPECT_EQ(run({{&list, &list, &list}, limited_to(1), 0, predictions}, fails_if_last),
            (std::vector<Pick>{{2, 0}, {1, 0}}));
}

TEST(ConfigSearch, UnderALimitTheWinnerOfASimilarLayerComesSecond) {
  const ConfigList list = grid();
  ConfigSearch search({&list, &list}, limited_to(2), 0, {{.best_us = 10}, {.best_us = 100}});
  search.suggest({1, 444});
  EXPECT_EQ(run(search, in_bowl), (std::vector<Pick>{{0, 0}, {1, 444}}));
}

TEST(ConfigSearch, AnOutsiderGetsOneConfigUnlessThatProvesThePredictionWrong) {
  ConfigList list = grid();
  list.estimates_us.assign(list.configs.size(), 1);
  const auto outsiders_share = [&](bool trusts_model, double slowdown) {
    const ConfigSearch search({&list, &list}, {.trusts_model = trusts_model}, 0,
                              {{.best_us = 10}, {.best_us = 20}});
    return shares(
        run(search, [&](const Pick& pick) { return in_bowl(pick) * (pick.list == 1 ? slowdown : 1); }), 2)[1];
  };
  EXPECT_EQ(outsiders_share(true, 5), 1);
  EXPECT_EQ(outsiders_share(false, 5), Effort().opening);
  EXPECT_GT(outsiders_share(true, 0.5), Effort().refinement / 2);
}

TEST(ConfigSearch, EndsWhenNoConfigThatIsLeftIsLikelyToWin) {
  const ConfigList list = grid();
  Prediction prediction{.best_us = 10, .margin = 1.205};
  for (std::size_t i = 0; i < list.configs.size(); ++i)
    prediction.ratios.push_back(1 + 0.01 * static_cast<double>(i));
  const auto tried = [&](bool trusts_model, std::size_t fastest) {
    const auto time_of = [&](const Pick& pick) {
      return pick.config == fastest ? 9 : 10 * prediction.ratios[pick.config];
    };
    return std::ssize(run({{&list}, {.trusts_model = trusts_model}, 0, {prediction}}, time_of));
  };
  EXPECT_EQ(tried(true, 0), 21 + 1);  // those within the margin, and the last of the opening
  EXPECT_EQ(tried(true, 31), 58);     // the margin now counts from that one
  EXPECT_EQ(tried(false, 0), Effort().opening + Effort().refinement);
}

TEST(ConfigSearch, OutOfTimeEachVariantStillGetsItsFirstConfig) {
  const ConfigList list = grid();
  EXPECT_EQ(run({{&list, &list}, {}, 0}, in_bowl, 1, true), (std::vector<Pick>{{0, 0}, {1, 0}}));
}

TEST(ConfigSearch, TheSeedFixesTheOrder) {
  const ConfigList list = grid();
  EXPECT_EQ(run({{&list}, {}, 7}, in_bowl), run({{&list}, {}, 7}, in_bowl));
  EXPECT_NE(run({{&list}, {}, 7}, in_bowl), run({{&list}, {}, 8}, in_bowl));
}

TEST(ConfigSearch, TriesASuggestionEarlyAndNeverRepeatsWhatItRemembers) {
  const ConfigList list = grid();
  ConfigSearch search({&list}, {}, 0);
  search.remember({0, 1}, 20);
  search.suggest({0, 444});
  const auto picks = run(search, in_bowl);
  EXPECT_EQ(picks.at(1), (Pick{0, 444}));
  EXPECT_EQ(std::ranges::count(picks, Pick{0, 1}), 0);
}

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

TEST(Flawed, TimesGuideTheBaselinesWalkAndTakeNoShareOfTheSearch) {
  ConfigList baseline = grid();
  baseline.essential = 20;
  const ConfigList ours = grid();
  const auto picks_by_list = [&](ConfigSearch::Standing standing) {
    ConfigSearch search({&baseline, &ours}, {}, 0);
    std::array<std::vector<std::size_t>, 2> picks;
    while (const auto pick = search.next(false)) {
      picks.at(pick->list).push_back(pick->config);
      pick->list == 0 ? search.report(*pick, bowl(pick->config) / 10, standing)
                      : search.report(*pick, bowl(pick->config));
    }
    return picks;
  };
  const auto flawed = picks_by_list(ConfigSearch::Standing::flawed);
  auto sound = picks_by_list(ConfigSearch::Standing::sound);
  EXPECT_EQ(flawed[1].size(), Effort().opening + Effort().refinement);
  EXPECT_LT(sound[1].size(), flawed[1].size());
  sound[0].resize(baseline.essential + Effort().baseline_walk);
  EXPECT_EQ(flawed[0], sound[0]);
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
