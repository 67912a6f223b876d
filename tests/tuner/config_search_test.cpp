#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>
#include <span>

#include "tuner/history/finished_searches.h"
#include "tuner/search/config_search.h"

namespace convtune::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::Lt;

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

std::vector<Pick> run_latest_first(ConfigSearch search, const std::function<double(const Pick&)>& time_of) {
  std::vector<Pick> picks, out;
  while (true) {
    while (const auto pick = search.next(false)) picks.push_back(out.emplace_back(*pick));
    if (out.empty()) return picks;
    search.report(out.back(), time_of(out.back()));
    out.pop_back();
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
  EXPECT_EQ(run_latest_first({{&list, &list}, {}, 0}, in_bowl), run({{&list, &list}, {}, 0}, in_bowl));
}

TEST(ConfigSearch, ANewValueMeasuresOnlyItsOwnConfigs) {
  const ConfigList before = grid(500), after = grid(503);
  const std::vector<Search> finished{planned_search("v", before, "first", {})};
  const std::vector<Trial> current{{.hash = "first"}}, edited{{.hash = "first, edited"}};
  EXPECT_TRUE(added_configs({.variant = "other"}, after, finished, current).empty());
  EXPECT_TRUE(added_configs(finished[0], after, finished, edited).empty());
  ConfigSearch search({&after}, {}, 0);
  search.remember({0, 1}, 20);
  search.confine(0, added_configs(finished[0], after, finished, current));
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
  const Search thorough = under({.thorough = true});
  EXPECT_FALSE(makes_needless(usual, thorough));
  EXPECT_TRUE(makes_needless(thorough, usual));
  EXPECT_FALSE(makes_needless(thorough, budget));
  EXPECT_FALSE(makes_needless(with(budget, &Search::reach, Reach::thorough), exhaustive));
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

std::vector<int64_t> shares(const std::vector<Pick>& picks, std::size_t lists) {
  std::vector<int64_t> counts(lists);
  for (const Pick& pick : picks) ++counts[pick.list];
  return counts;
}

TEST(ConfigSearch, SharesALimitEvenlyAmongVariantsThatNothingIsKnownOf) {
  const ConfigList list = grid();
  const auto picks = run({{&list, &list, &list}, {.max_candidates = 6}, 0}, in_bowl);
  EXPECT_THAT(std::span(picks).first(3), ElementsAre(Pick{0, 0}, Pick{1, 0}, Pick{2, 0}));
  EXPECT_THAT(shares(picks, 3), ElementsAre(2, 2, 2));
}

// Each config of a grid is estimated to take 0.5% longer than the one before.
Prediction predicted(double best_us, bool is_calibrated = true) {
  Prediction prediction{.best_us = best_us, .is_calibrated = is_calibrated};
  for (int i = 0; i < 625; ++i) prediction.ratios.push_back(std::pow(1.005, i));
  return prediction;
}

TEST(ConfigSearch, SpendsALimitOnThePredictedLeaders) {
  const ConfigList list = grid();
  const std::vector predictions{predicted(100), predicted(11), predicted(10)};
  const auto under = [&](int64_t limit) {
    return run({{&list, &list, &list}, {.max_candidates = limit}, 0, predictions}, in_bowl);
  };
  EXPECT_THAT(under(1), ElementsAre(Pick{2, 0}));
  EXPECT_THAT(shares(under(8), 3), ElementsAre(0, Ge(1), Ge(5)));
}

TEST(ConfigSearch, AVariantThatTheModelDoesNotKnowCountsAsALeader) {
  const ConfigList list = grid();
  const auto picks = run({{&list, &list}, {.max_candidates = 2}, 0, {predicted(10), {}}}, in_bowl);
  EXPECT_THAT(picks, ElementsAre(Pick{1, 0}, Pick{0, 0}));
}

TEST(ConfigSearch, TimesOverruleThePredictionAfterTheFirstRound) {
  const ConfigList list = grid();
  const auto first_round = static_cast<int64_t>(Effort().lag);
  const auto picks =
      run({{&list, &list}, {.max_candidates = 2 * first_round}, 0, {predicted(10), predicted(12)}},
          [](const Pick& pick) { return in_bowl(pick) * (pick.list == 0 ? 3 : 1); });
  EXPECT_GT(shares({picks.begin(), picks.begin() + first_round}, 2)[0], first_round / 2);
  EXPECT_THAT(shares({picks.end() - first_round / 2, picks.end()}, 2), ElementsAre(0, first_round / 2));
}

TEST(ConfigSearch, ExceedsALimitOnlyUntilSomethingMayWin) {
  const ConfigList list = grid();
  const std::vector predictions{predicted(100), predicted(30), predicted(10)};
  const auto fails_if_last = [](const Pick& pick) {
    return pick.list == 2 ? std::nullopt : std::optional(1.0);
  };
  EXPECT_THAT(run({{&list, &list, &list}, {.max_candidates = 1}, 0, predictions}, fails_if_last),
              ElementsAre(Pick{2, 0}, Pick{1, 0}));
}

TEST(ConfigSearch, UnderALimitTheWinnerOfASimilarLayerComesSecond) {
  const ConfigList list = grid();
  ConfigSearch search({&list, &list}, {.max_candidates = 2}, 0, {predicted(10), predicted(100)});
  search.suggest({1, 444});
  EXPECT_THAT(run(search, in_bowl), ElementsAre(Pick{0, 0}, Pick{1, 444}));
}

// Of two grids.
ConfigSearch default_search(std::vector<Prediction> predictions) {
  const ConfigList list = grid();
  return {{&list, &list}, TuneOptions().effort_on(typical_device_info(90)), 0, std::move(predictions)};
}

// The second variant takes `factor` times as long as the first, and configs differ as estimated.
auto as_estimated(double factor, double scale = 10) {
  return
      [=](const Pick& pick) { return scale * std::pow(1.005, pick.config) * (pick.list == 1 ? factor : 1); };
}

TEST(DefaultSearch, EndsSoonWhereThePredictionHoldsWhateverTheScale) {
  const auto picks = run(default_search({predicted(10), predicted(30)}), as_estimated(3));
  EXPECT_THAT(shares(picks, 2), ElementsAre(AllOf(Ge(6), Lt(24)), 0));
  EXPECT_EQ(run(default_search({predicted(10), predicted(30)}), as_estimated(3, 500)), picks);
}

TEST(DefaultSearch, GoesOnWhereTheEstimatesProveTooSure) {
  const ConfigSearch search = default_search({predicted(10), predicted(30)});
  const auto all_alike = [](const Pick& pick) { return pick.list == 1 ? 30.0 : 10.0; };
  EXPECT_GT(run(search, all_alike).size(), run(search, as_estimated(3)).size());
}

TEST(DefaultSearch, FollowsTheTimesAgainstTheOrder) {
  // The best is the 9th, and there is none so good after the 25th.
  const auto time_of = [](const Pick& pick) {
    return bowl(pick.config % 25) * (pick.list == 1 || pick.config >= 25 ? 3 : 1);
  };
  EXPECT_THAT(run(default_search({predicted(10), predicted(30)}), time_of), testing::Contains(Pick{0, 8}));
}

TEST(DefaultSearch, TriesAnOutsiderOnlyWhereTheModelIsInDoubt) {
  const auto outsiders_share = [](const Prediction& outsider, double factor) {
    return shares(run(default_search({predicted(10), outsider}), as_estimated(factor)), 2)[1];
  };
  EXPECT_EQ(outsiders_share(predicted(30), 0.5), 0);
  EXPECT_EQ(outsiders_share(predicted(30, false), 3), 1);
  EXPECT_GT(outsiders_share(predicted(30, false), 0.5), 6);
  EXPECT_THAT(outsiders_share({}, 5), AllOf(Ge(6), Lt(9)));
}

TEST(DefaultSearch, TurnsToAnOutsiderIfTheLeaderFails) {
  const auto picks = run(default_search({predicted(10), predicted(30)}), [](const Pick& pick) {
    return pick.list == 0 ? std::nullopt : std::optional(as_estimated(3)(pick));
  });
  EXPECT_THAT(shares(picks, 2), ElementsAre(Lt(16), Ge(6)));
}

TEST(DefaultSearch, TriesThePredictedLeaderHoweverManyTrialsItRemembersOfAnother) {
  ConfigSearch search = default_search({predicted(10), predicted(20)});
  for (std::size_t config = 0; config < 100; ++config)
    search.remember({1, config}, as_estimated(2)({1, config}));
  EXPECT_THAT(shares(run(search, as_estimated(2)), 2), ElementsAre(Ge(6), 0));
}

TEST(DefaultSearch, TriesTheWinnerOfASimilarLayerButNotInItsFirstRound) {
  ConfigSearch search = default_search({predicted(10), predicted(30)});
  search.suggest({1, 444});
  const auto picks = run(search, as_estimated(3), 64);
  EXPECT_EQ(std::ranges::find(picks, Pick{1, 444}) - picks.begin(), 6);
}

TEST(DefaultSearch, PicksTheSameWhateverOrderTheResultsComeIn) {
  const ConfigSearch search = default_search({predicted(10), predicted(11)});
  EXPECT_EQ(run_latest_first(search, in_bowl), run(search, in_bowl));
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

TEST(ConfigSearch, TriesASuggestionAfterTheOpeningAndNeverRepeatsWhatItRemembers) {
  const ConfigList list = grid();
  ConfigSearch search({&list}, {}, 0);
  search.remember({0, 1}, 20);
  search.suggest({0, 444});
  const auto picks = run(search, in_bowl);
  EXPECT_EQ(picks.at(Effort().opening - 1), (Pick{0, 444}));
  EXPECT_EQ(std::ranges::count(picks, Pick{0, 1}), 0);
}

TEST(Flawed, TimesGuideTheBaselinesWalkAndEarnItNoMore) {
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
  EXPECT_EQ(flawed[1], sound[1]);
  EXPECT_GT(sound[0].size(), flawed[0].size() + Effort().refinement / 2);
  sound[0].resize(baseline.essential + Effort().baseline_walk);
  EXPECT_EQ(flawed[0], sound[0]);
}

}  // namespace
}  // namespace convtune::test
