// What a database holds, which candidate wins, and how that survives merge, prune and export.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/files.h"
#include "db/export.h"
#include "db/results/ranking.h"
#include "db/store.h"
#include "db/upkeep.h"
#include "ops/spec.h"
#include "tests/db/made_up.h"

namespace convtune {
namespace {

using namespace made_up;

// Ranks trials that happened in this order, and checks that the order of the list is of no account.
std::string ranked(std::vector<Trial> trials, const Restrictions& restrictions = {},
                   const std::optional<Pin>& pin = {}) {
  int64_t clock = 0;
  for (Trial& each : trials) each.created_us = ++clock;
  std::string result = hashes(rank(trials, pin, restrictions));
  std::mt19937 random(1);
  for (int round = 0; round < 10; ++round) {
    std::shuffle(trials.begin(), trials.end(), random);
    EXPECT_EQ(hashes(rank(trials, pin, restrictions)), result);
  }
  return result;
}

TEST(Ranking, OnlyOkFinalistsWithATimeCompete) {
  EXPECT_EQ(ranked({finalist("a", 9), trial("b", 1), with(finalist("c", 1), &Trial::status, Status::pruned),
                    with(finalist("d", 1), &Trial::time_us, std::nullopt), finalist("e", 5)}),
            "e a");
}

TEST(Ranking, TheLatestTimeStandsUnlessItIsDisturbed) {
  const auto disturbed = [](double time_us) { return with(finalist("a", time_us), &Trial::disturbed, true); };
  EXPECT_EQ(ranked({finalist("a", 1), finalist("b", 5), finalist("a", 9)}), "b a");
  EXPECT_EQ(ranked({finalist("a", 1), finalist("b", 5), disturbed(9)}), "a b");
  EXPECT_EQ(ranked({finalist("a", 9), finalist("b", 5), disturbed(1)}), "b a");
}

TEST(Ranking, TimesFromEventsNeverCompeteWithCupti) {
  const auto by_events = [](const char* variant) {
    return with(finalist(variant, 1), &Trial::timer, "events");
  };
  EXPECT_EQ(ranked({finalist("b", 5), by_events("a")}), "b a");
  EXPECT_EQ(ranked({finalist("a", 9), finalist("b", 5), by_events("a")}), "b a");
  EXPECT_FALSE(cudnn_times(std::vector{by_events("cudnn")}, "cupti").layer_us);
}

TEST(Ranking, ALaterFailureRevokes) {
  for (const Status status : {Status::wrong, Status::crashed}) {
    const Trial failure = with(trial("a", 0), &Trial::status, status);
    EXPECT_EQ(ranked({finalist("a", 1), finalist("b", 5), failure}), "b");
    EXPECT_EQ(ranked({finalist("a", 1), finalist("b", 5), failure}, {}, Pin{"a"}), "b");
    EXPECT_EQ(ranked({failure, finalist("a", 1), finalist("b", 5)}), "a b");
  }
}

TEST(Ranking, TiesBreakByAFixedOrder) {
  EXPECT_EQ(ranked({finalist("b", 100), finalist("a", 100.9)}), "a b");
  EXPECT_EQ(ranked({finalist("b", 100), finalist("a", 101.1)}), "b a");
  EXPECT_EQ(ranked({with(finalist("a", 100), &Trial::workspace_bytes, 8), finalist("b", 100.9)}), "b a");
}

TEST(Ranking, InTrainingThePackingCounts) {
  const auto packing = [](const char* variant, double time_us, double packing_us) {
    return with(finalist(variant, time_us), &Trial::packing_us, packing_us);
  };
  const std::vector trials{packing("a", 10, 5), packing("b", 12, 2), finalist("unmeasured", 11)};
  EXPECT_EQ(ranked(trials), "a unmeasured b");
  EXPECT_EQ(ranked(trials, {.training = true}), "b a unmeasured");
  EXPECT_EQ(ranked(trials, {.training = true}, Pin{"a"}), "a b unmeasured");
  EXPECT_EQ(rank(trials, {}, {.training = true}).front().time_us, 12);
  EXPECT_EQ(ranked({packing("cudnn", 100, 1), packing("a", 99, 2.5)}, {.training = true}), "cudnn a");
}

TEST(Ranking, ATieNeverMakesTheWinnerSlowerThanCudnn) {
  EXPECT_EQ(ranked({finalist("cudnn", 100), finalist("a", 100.5)}), "cudnn a");
  const Trial excluded = with(finalist("cudnn", 100.2), &Trial::deterministic, false);
  EXPECT_EQ(ranked({finalist("b", 100), excluded, finalist("a", 100.5)}, {.deterministic = true}), "b a");
}

Trial overlapping(const std::string& variant, double time_us) {
  return with(with(finalist(variant, time_us), &Trial::overlaps, true), &Trial::hash, "new_" + variant);
}

TEST(Ranking, AKernelFromBeforeOverlapYieldsToOneAboutAsFast) {
  EXPECT_EQ(ranked({finalist("a", 2), finalist("b", 2.1), overlapping("c", 2.15)}), "new_c a b");
  EXPECT_EQ(ranked({finalist("a", 2), overlapping("a", 2.25)}), "a new_a");
  EXPECT_EQ(ranked({finalist("a", 100), overlapping("a", 101.9)}), "new_a a");
  EXPECT_EQ(ranked({finalist("a", 100), overlapping("a", 102.1)}), "a new_a");
  EXPECT_EQ(ranked({finalist("a", 2), overlapping("b", 2.05), overlapping("a", 2.1)}, {}, Pin{"a"}),
            "new_a a new_b");
  const auto generic = [](const Trial& trial) { return with(trial, &Trial::size_generic, true); };
  EXPECT_EQ(ranked({overlapping("a", 1), generic(finalist("b", 2)), generic(overlapping("b", 2.1))}),
            "new_a new_b b");
  EXPECT_EQ(ranked({finalist("a", 2), generic(overlapping("a", 2.1))}), "a new_a");
}

TEST(Ranking, OverlapBeatsNeitherALibraryNorAUsersKernelNorAPin) {
  for (const std::string variant : {"cudnn", "gemm_reduce", "user.own"})
    EXPECT_EQ(ranked({finalist(variant, 2), overlapping("a", 2.1)}), variant + " new_a");
  EXPECT_EQ(ranked({finalist("a", 2), finalist("cudnn", 2.05), overlapping("a", 2.1)}), "a cudnn new_a");
  EXPECT_EQ(ranked({finalist("a", 2), overlapping("b", 2.1)}, {}, Pin{"a"}), "a new_b");
}

TEST(Ranking, RestrictionsBindEvenAPin) {
  const std::vector trials{with(finalist("a", 1), &Trial::workspace_bytes, 100),
                           with(finalist("b", 2), &Trial::deterministic, false), finalist("c", 3),
                           with(finalist("d", 4), &Trial::config, Config{{"rows", 4}})};
  EXPECT_EQ(ranked(trials, {.max_workspace_bytes = 100}), "a b c d");
  EXPECT_EQ(ranked(trials, {.max_workspace_bytes = 99}), "b c d");
  EXPECT_EQ(ranked(trials, {.variant_glob = "[bc]"}), "b c");
  EXPECT_EQ(ranked(trials, {.config = {{"rows", 4}}}), "d");
  EXPECT_EQ(ranked(trials, {}, Pin{"b"}), "b a c d");
  EXPECT_EQ(ranked(trials, {.deterministic = true}, Pin{"b"}), "a c d");
}

class Stored : public testing::Test {
 protected:
  std::filesystem::path path(const std::string& name) const { return folder_.path() / name; }

  TemporaryFolder folder_;
  Database database_ = Database::open_for_writing(path("main.db"));
};

std::string select(const Database& database, const std::string& query) {
  std::string text;
  for (sql::Rows row = database.store().sql().query(query); row.next();) text += row.text() + '\n';
  return text;
}

// All that a database holds, without the ids that are local to a file.
std::string contents(const Database& database) {
  const std::string of_key = " JOIN tuning_keys s ON s.id = key_id ORDER BY 1";
  return select(database, "SELECT id || spec || device FROM all_trials ORDER BY 1") +
         select(database, "SELECT spec || trial_id || floor_us || pinned FROM winners ORDER BY 1") +
         select(database, "SELECT hash FROM plans ORDER BY 1") +
         select(database, "SELECT spec || variant || first_hash || created_us FROM searches" + of_key) +
         select(database, "SELECT spec || variant || created_us FROM pins" + of_key) +
         select(database, "SELECT workload || position || name || count || spec FROM layers ORDER BY 1");
}

TEST_F(Stored, ATrialComesBackWhole) {
  const auto fields = [](const Trial& t) {
    return std::tie(t.id, t.key.spec, t.variant, t.config, t.size_generic, t.hash, t.status, t.detail,
                    t.timer, t.time_us, t.spread, t.samples, t.bare_us, t.disturbed, t.workspace_bytes,
                    t.deterministic, t.spreads_nan, t.overlaps, t.packing_us, t.registers, t.shared_bytes,
                    t.occupancy, t.plan_hash, t.created_us, t.flaw, t.verification);
  };
  const Trial stored{"id",
                     key(),
                     "v",
                     {{"rows", 4}, {"way", "it's"}},
                     true,
                     "hash",
                     Status::pruned,
                     "'); DROP TABLE trials; --",
                     "cupti",
                     1.5,
                     0.25,
                     7,
                     1.25,
                     2.75,
                     true,
                     int64_t{1} << 40,
                     false,
                     true,
                     true,
                     32,
                     1024,
                     0.5,
                     "",
                     99,
                     "flaw",
                     7};
  database_.add_trial(stored);
  EXPECT_TRUE(fields(database_.trials(key()).at(0)) == fields(stored));
}

TEST_F(Stored, TuningKeysKeepApart) {
  conclude(database_, {finalist("a", 1)});
  conclude(database_, {finalist("b", 1, key(3))});
  const Gpu gpu = key().gpu;
  EXPECT_EQ(hashes(database_.ranking(key())), "a");
  EXPECT_TRUE(database_.ranking({key().spec, gpu, "hot"}).empty());
  EXPECT_TRUE(database_.ranking({key().spec, {gpu.name, 90, 60}}).empty());
  const std::vector both{key(2).spec, key(3).spec};
  std::vector<std::string> cold;
  for (const TuningKey& each : database_.keys()) {
    if (each.gpu == gpu && each.cache == "cold") cold.push_back(each.spec);
  }
  EXPECT_EQ(cold, both);
  EXPECT_EQ(database_.specs_in_family(family_key(parse_spec(key(9).spec)), gpu, "cold"), both);
  EXPECT_TRUE(database_.specs_in_family(family_key(parse_spec("conv c=5 k=4 in=8x8")), gpu, "cold").empty());
}

TEST_F(Stored, AFailedConclusionStoresNothing) {
  const Trial first = finalist("a", 1);
  EXPECT_THROW(database_.conclude({key(), {first, finalist("b", 2)}, {plan_of(first)}}), Error);
  EXPECT_EQ(contents(database_), "");
}

TEST_F(Stored, TheViewsFollowTheWinner) {
  const auto shown = [&] {
    return select(database_,
                  "SELECT printf('%s %s %d %g', name, variant, pinned, cudnn_us) FROM workload_winners");
  };
  database_.add_workload({"net", {{"old", 1, parse_spec(key().spec)}}});
  database_.add_workload({"net", {{"stem", 1, parse_spec(key().spec)}}});
  conclude(database_, {finalist("a", 1), finalist("b", 2), finalist("cudnn", 3)});
  EXPECT_EQ(shown(), "stem a 0 3\n");
  database_.set_pin(key(), Pin{"cudnn"});
  EXPECT_EQ(shown(), "stem cudnn 1 3\n");
  database_.set_pin(key(), std::nullopt);
  database_.add_trial(with(trial("a", 0), &Trial::status, Status::wrong));
  EXPECT_EQ(shown(), "stem b 0 3\n");
  EXPECT_TRUE(find_damage(database_).empty());
}

TEST_F(Stored, MergesAreIdempotentAndCommute) {
  for (int i = 0; i < 3; ++i) {
    Database shard = Database::open_for_writing(path(std::to_string(i)));
    shard.add_workload({"net", {{"stem", i + 1, parse_spec(key().spec)}}});
    conclude(shard, {finalist("own", 4, key(10 + i))});
    conclude(shard, {finalist("a", 3 - i), finalist("b", 1.5)}, std::to_string(i));
    if (i < 2) shard.set_pin(key(), i == 0 ? std::optional(Pin{"b"}) : std::nullopt);
  }
  std::vector sources{path("0"), path("1"), path("2")};
  EXPECT_EQ(merge(database_, sources), 9);
  EXPECT_EQ(hashes(database_.ranking(key())), "a b");
  EXPECT_EQ(database_.workloads().at(0).layers.at(0).count, 3);
  EXPECT_EQ(database_.searches(key()).size(), 6);
  const std::string expected = contents(database_);
  EXPECT_EQ(merge(database_, {path("0"), path("main.db")}), 0);
  EXPECT_EQ(contents(database_), expected);
  while (std::next_permutation(sources.begin(), sources.end())) {
    Database other = Database::open_for_writing(path(random_id()));
    for (const auto& source : sources) merge(other, {source});
    EXPECT_EQ(contents(other), expected);
  }
}

TEST_F(Stored, AMergeWithOneBadSourceAddsNothing) {
  Database good = Database::open_for_writing(path("good"));
  Database bad = Database::open_for_writing(path("bad"));
  conclude(good, {finalist("a", 1)});
  conclude(bad, {finalist("b", 1)});
  bad.store().sql().execute("UPDATE plans SET bytes = x'00'");
  EXPECT_THROW(merge(database_, {path("good"), path("bad")}), InputError);
  EXPECT_EQ(contents(database_), "");
}

TEST_F(Stored, ADamagedPlanIsFoundNeverServedAndPrunedForRetuning) {
  const Trial damaged = finalist("a", 1);
  conclude(database_, {damaged, finalist("b", 2)});
  EXPECT_EQ(database_.plan(damaged.plan_hash), plan_of(damaged));
  database_.store().sql().execute("UPDATE plans SET bytes = x'00' WHERE hash = ?", damaged.plan_hash);
  EXPECT_FALSE(database_.plan(damaged.plan_hash));
  EXPECT_EQ(find_damage(database_).size(), 1);
  EXPECT_EQ(prune(database_, [](const Trial&) { return false; }).damaged_finalists, 1);
  EXPECT_TRUE(find_damage(database_).empty());
  EXPECT_EQ(hashes(database_.ranking(key())), "b");
  EXPECT_TRUE(database_.searches(key()).empty());
}

TEST_F(Stored, PruneKeepsAStaleWinnerUntilItsLayerIsTunedAgain) {
  const auto is_stale = [](const Trial& each) { return each.hash.starts_with("old"); };
  database_.add_trial(with(trial("a", 7), &Trial::hash, "old_loser"));
  conclude(database_, {with(finalist("a", 1), &Trial::hash, "old")});
  EXPECT_EQ(prune(database_, is_stale).stale_trials, 1);
  EXPECT_EQ(hashes(database_.trials(key())), "old");
  EXPECT_TRUE(database_.searches(key()).empty());

  conclude(database_, {finalist("a", 3)}, "second");
  conclude(database_, {finalist("a", 2)}, "second");
  const Pruned pruned = prune(database_, is_stale);
  EXPECT_EQ(std::tuple(pruned.stale_trials, pruned.replaced_finalists, pruned.plans), std::tuple(1, 1, 1));
  EXPECT_EQ(database_.ranking(key()).at(0).time_us, 2);
  EXPECT_EQ(std::ranges::count(database_.searches(key()), "second", &Search::first_hash), 2);
}

TEST_F(Stored, ALoserOfTheSameSweepDoesNotTakeOverFromAStaleWinner) {
  database_.add_trial(trial("cudnn", 9));
  conclude(database_, {finalist("old", 1), finalist("cudnn", 9)});
  prune(database_, [](const Trial& each) { return each.hash == "old"; });
  EXPECT_EQ(hashes(database_.ranking(key())), "old cudnn");
}

TEST_F(Stored, ALoserOfALaterSweepTakesOverOnlyOnceTheStaleVariantIsTriedAgain) {
  const auto is_stale = [](const Trial& each) { return each.hash == "old"; };
  conclude(database_, {finalist("old", 1)});
  conclude(database_, {finalist("cudnn", 9)});
  prune(database_, is_stale);
  EXPECT_EQ(hashes(database_.ranking(key())), "old cudnn");
  database_.add_trial(with(with(trial("old", 0), &Trial::hash, "edited"), &Trial::status, Status::wrong));
  prune(database_, is_stale);
  EXPECT_EQ(hashes(database_.ranking(key())), "cudnn");
}

TEST_F(Stored, PruneKeepsPinsAndFailures) {
  conclude(database_, {finalist("old", 5), finalist("revoked", 1)});
  database_.set_pin(key(), Pin{"old"});
  database_.add_trial(with(trial("revoked", 0), &Trial::status, Status::wrong));
  conclude(database_, {finalist("new", 2)});
  prune(database_, [](const Trial& each) { return each.hash == "old"; });
  EXPECT_EQ(hashes(database_.trials(key())), "old revoked new");
  EXPECT_EQ(hashes(database_.ranking(key())), "old new");
}

TEST_F(Stored, AnExportHoldsTheRestrictedWinnerAndTheFastestSizeGenericPlan) {
  const auto generic = [](const char* variant, double time_us) {
    return with(finalist(variant, time_us), &Trial::size_generic, true);
  };
  database_.add_trial(trial("loser", 9));
  conclude(database_, {with(finalist("cudnn", 1), &Trial::deterministic, false), finalist("a", 2),
                       finalist("b", 3), generic("g", 4), generic("h", 5)});
  export_winners(database_, {key()}, {}, {}, path("out"));
  EXPECT_EQ(hashes(Database::open_for_reading(path("out")).trials(key())), "cudnn g");
  export_winners(database_, {key()}, {}, {.deterministic = true}, path("out"));
  const Database exported = Database::open_for_reading(path("out"));
  EXPECT_EQ(hashes(exported.trials(key())), "a g");
  EXPECT_TRUE(find_damage(exported).empty());
  EXPECT_TRUE(exported.searches(key()).empty());
}

TEST_F(Stored, AnExportHoldsAPlanForAnyRowBesideAFasterOneForAlignedRows) {
  const auto generic = [](const char* variant, double time_us, const Config& config) {
    return with(with(finalist(variant, time_us), &Trial::size_generic, true), &Trial::config, config);
  };
  conclude(database_, {finalist("a", 1), generic("eights", 2, {{"in.multiple", 8}, {"out.multiple", 8}}),
                       generic("any", 3, {}), generic("slower", 4, {{"out.multiple", 8}})});
  export_winners(database_, {key()}, {}, {}, path("out"));
  EXPECT_EQ(hashes(Database::open_for_reading(path("out")).ranking(key())), "a eights any");
}

TEST_F(Stored, AnExportKeepsBothTimesOfCudnn) {
  const auto cudnn = [](const char* hash, double time_us, std::optional<double> bare_us) {
    return with(with(finalist("cudnn", time_us), &Trial::hash, hash), &Trial::bare_us, bare_us);
  };
  conclude(database_, {finalist("a", 1), cudnn("fused", 4, {}), cudnn("slow", 5, 3.5), cudnn("bare", 6, 3)});
  export_winners(database_, {key()}, {}, {}, path("out"));
  const Database exported = Database::open_for_reading(path("out"));
  EXPECT_EQ(hashes(exported.ranking(key())), "a fused bare");
  EXPECT_EQ(exported.cudnn_times(key(), "cupti").layer_us, 4);
  EXPECT_EQ(exported.cudnn_times(key(), "cupti").conv_us, 3);
}

TEST_F(Stored, ExportedLosersKeepTheirLastTimesAndCannotRun) {
  database_.add_trial(trial("b", 0.9));
  database_.add_trial(with(trial("b", 3), &Trial::hash, "b2"));
  database_.add_trial(trial("c", 9));
  database_.add_trial(
      with(with(trial("d", 0), &Trial::time_us, std::nullopt), &Trial::status, Status::wrong));
  conclude(database_, {finalist("a", 1), finalist("b", 2)});
  export_winners(database_, {key()}, {}, {}, path("out"), 9);
  export_winners(database_, {key()}, {}, {}, path("out"), 2);
  Database exported = Database::open_for_writing(path("out"));
  EXPECT_EQ(hashes(exported.trials(key())), "c d a b");
  EXPECT_EQ(exported.trials(key()).back().time_us, 2);
  EXPECT_EQ(hashes(exported.ranking(key())), "a");
  EXPECT_TRUE(find_damage(exported).empty());

  merge(exported, {path("main.db")});
  EXPECT_EQ(hashes(exported.ranking(key())), "a b");
}

TEST_F(Stored, AnExportHasTheSameWinnerThroughATie) {
  const auto hungry = [](const char* variant, double time_us, int bytes) {
    return with(finalist(variant, time_us), &Trial::workspace_bytes, bytes);
  };
  conclude(database_, {hungry("fastest", 100, 9), hungry("winner", 100.8, 5),
                       with(finalist("g", 101.5), &Trial::size_generic, true)});
  export_winners(database_, {key()}, {}, {}, path("out"));
  EXPECT_EQ(Database::open_for_reading(path("out")).ranking(key()).at(0).hash, "winner");
}

TEST_F(Stored, AnExportOverwritesNothingOfValue) {
  conclude(database_, {finalist("a", 1)});
  write_file(path("notes"), "some notes");
  Database::open_for_writing(path("other")).add_trial(trial("b", 1));
  for (const char* name : {"main.db", "notes", "other"}) {
    EXPECT_THROW(export_winners(database_, {key()}, {}, {}, path(name)), InputError) << name;
  }
  EXPECT_EQ(read_file(path("notes")), "some notes");
}

}  // namespace
}  // namespace convtune
