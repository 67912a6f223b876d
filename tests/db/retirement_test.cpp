// Flawed and retired finalists: they are baselines, and never winners.
#include "db/results/retirement.h"

#include "db/export.h"
#include "db/results/ranking.h"
#include "db/store.h"
#include "db/upkeep.h"
#include "tests/db/database_file.h"

namespace convtune::made_up {
namespace {

Trial old(const Trial& trial) { return with(trial, &Trial::verification, 1); }
Trial flawed(const Trial& trial) { return with(trial, &Trial::flaw, "it spreads NaN"); }
Trial spreading(const Trial& trial) { return with(trial, &Trial::spreads_nan, true); }

TEST(Retirement, CoversWhatAnEarlierVerificationMissed) {
  const auto with_intermediate = [](const char* type) {
    return with(trial("gemm_reduce", 1), &Trial::config, Config{{"intermediate", type}});
  };
  for (const Trial& each :
       {trial("cudnn", 1), spreading(trial("a", 1)), with_intermediate("f16"), trial("user.mine", 1)}) {
    EXPECT_TRUE(is_retired(old(each))) << each.variant;
    EXPECT_FALSE(is_retired(each)) << each.variant;
    EXPECT_FALSE(is_retired(old(with(each, &Trial::status, Status::crashed)))) << each.variant;
  }
  for (const Trial& each : {trial("a", 1), with_intermediate("bf16"), with_intermediate("f32")})
    EXPECT_FALSE(is_retired(old(each))) << each.variant;
}

class Barred : public DatabaseFile {
 protected:
  static std::string summary(const Database& database) {
    const auto snapshot = database.snapshot();
    EXPECT_EQ(find_damage(database), std::vector<std::string>{});
    return hashes(database.ranking(key())) + " | " + hashes(database.passed_over(key())) + " | " +
           std::to_string(static_cast<int>(database.cudnn_times(key(), "cupti").layer_us.value_or(0)));
  }
};

TEST_F(Barred, AreBaselinesThatNoPinExportOrMergeMakesWinners) {
  for (const auto bar : {old, flawed}) {
    const TemporaryFolder folder;
    Database database = Database::open_for_writing(folder.path() / "tuned.db");
    conclude(database, {bar(finalist("cudnn", 3)), old(finalist("a", 5))});
    database.set_pin(key(), Pin{"cudnn"});
    EXPECT_EQ(summary(database), "a | cudnn | 3");

    export_winners(database, {key()}, {}, {}, folder.path() / "export.db", 0);
    EXPECT_EQ(summary(Database::open_for_reading(folder.path() / "export.db")), "a | cudnn | 3");
    Database merged = Database::open_for_writing(folder.path() / "merged.db");
    merge(merged, {folder.path() / "export.db", folder.path() / "tuned.db"});
    EXPECT_EQ(summary(merged), "a | cudnn | 3");
  }
}

TEST_F(Barred, ANewTrialReplacesARetiredOneEvenIfItIsDisturbed) {
  Database database = writer();
  conclude(database, {old(finalist("cudnn", 3)), old(spreading(finalist("a", 2)))});
  EXPECT_EQ(summary(database), " | a cudnn | 3");
  conclude(database, {with(finalist("cudnn", 4), &Trial::disturbed, true)});
  EXPECT_EQ(summary(database), "cudnn |  | 4");
}

TEST_F(Barred, AFlawThatIsFoundLaterRevokesTheFinalist) {
  Database database = writer();
  conclude(database, {finalist("a", 1), finalist("b", 2)});
  database.add_trial(flawed(trial("a", 1)));
  EXPECT_EQ(summary(database), "b |  | 0");
}

TEST_F(Barred, PruningKeepsAStaleWinnerThatOnlyAFlawedOneFollows) {
  Database database = writer();
  conclude(database, {finalist("a", 2)});
  conclude(database, {flawed(with(finalist("a", 1), &Trial::hash, "new"))});
  prune(database, [](const Trial& trial) { return trial.hash == "a"; });
  EXPECT_EQ(summary(database), "a | new | 0");
}

// As when a release adds a rule, and no migration.
TEST_F(Barred, TheViewsFollowANewRule) {
  add_winner("a", 5);
  add_winner("cudnn", 3);
  run_sql("UPDATE trials SET verification = 1; UPDATE ranked_under SET verification = 1");
  EXPECT_EQ(summary(reader()), "a | cudnn | 3");
  EXPECT_EQ(writer().store().sql().integer("SELECT time_us FROM winners"), 5);
}

}  // namespace
}  // namespace convtune::made_up
