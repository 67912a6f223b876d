#include <gtest/gtest.h>

#include "base/csv_text.h"
#include "base/files.h"
#include "reports/comparison.h"
#include "reports/result_output.h"
#include "reports/table.h"
#include "tests/db/made_up.h"

namespace convtune {
namespace {

using namespace made_up;

TEST(Table, AlignsWideAndCombiningLettersAndNeutralisesControls) {
  Table table({{"name"}, {"n", true}});
  table.add_row({"畳み込み", "1"});
  table.add_row({"cafe\u0301", "22"});
  table.add_row({"\x1b[m\xff"});
  EXPECT_EQ(table.text(), "name         n\n畳み込み     1\ncafe\u0301        22\n\\x1b[m\\xff\n");
}

TEST(Table, CutsOnlyTheLastColumnToFitATerminal) {
  Table table({{"name"}, {"config"}});
  table.add_row({"a", "rows=4,threads=128"});
  EXPECT_EQ(table.text(24), "name  config\na     rows=4,threads=128\n");
  EXPECT_EQ(table.text(20), "name  config\na     rows=4,thread…\n");
}

TEST(CsvText, FormulasStayTextAndComeBack) {
  EXPECT_EQ(csv_cell("=A1"), "'=A1");
  EXPECT_EQ(csv_cell("a,\"b\""), "\"a,\"\"b\"\"\"");
  for (const char* text : {"", "plain", "=1", "+1", "-1", "@x", "'=1", "'quoted"})
    EXPECT_EQ(unguard_cell(csv_cell(text)), text);
}

TEST(Results, TotalsAreWeightedAndMeansGeometric) {
  const std::vector<LayerResult> results{{"one", 3, finalist("a", 2), 16, 10, 1},
                                         {"two", 1, finalist("b", 8, key(3)), 16, 10, 1}};
  EXPECT_EQ(render(results, Format::table, Rows::winners),
            "Test GPU (cold L2 cache)\n"
            "layer           count  winner  time us  cuDNN us  speed-up  over floor  config\n"
            "one                 3  a          2.00     16.00     8.00x       2.00x\n"
            "two                 1  b          8.00     16.00     2.00x       8.00x\n"
            "total by count                   14.00     64.00     4.57x       3.50x\n"
            "geometric mean                                       4.00x       4.00x\n");
}

TEST(Results, ALayerWithoutCudnnIsLeftOutOfTheSpeedUp) {
  const std::string table = render({{"one", 1, finalist("a", 2), 6}, {"two", 1, finalist("b", 8, key(3))}},
                                   Format::table, Rows::winners);
  EXPECT_NE(table.find("10.00         -         -"), std::string::npos) << table;
  EXPECT_NE(table.find("2.00      6.00     3.00x\n"), std::string::npos) << table;
}

TEST(Results, HostTimesGiveNoSpeedUp) {
  const Trial on_host = with(finalist("a", 2, {key().spec, {"host"}}), &Trial::timer, "host");
  for (const Rows rows : {Rows::winners, Rows::trials}) {
    const std::string table = render({{"one", 1, on_host, 6}}, Format::table, rows);
    EXPECT_NE(table.find("CPU us"), std::string::npos);
    EXPECT_EQ(table.find("3.00x"), std::string::npos);
  }
}

class TwoDatabases : public testing::Test {
 protected:
  Change change(int batch) const {
    for (const LayerChange& layer : compare({old_, key().gpu}, {new_, key().gpu}, "cold", {}, 0.05)) {
      if (layer.spec == key(batch).spec) return layer.change;
    }
    throw std::out_of_range("not compared");
  }

  TemporaryFolder folder_;
  Database old_ = Database::open_for_writing(folder_.path() / "old.db");
  Database new_ = Database::open_for_writing(folder_.path() / "new.db");
};

TEST_F(TwoDatabases, CudnnTimesIgnoreRestrictions) {
  const auto engine = [](const char* hash, double time_us, double bare_us) {
    return with(with(finalist("cudnn", time_us), &Trial::hash, hash), &Trial::bare_us, bare_us);
  };
  conclude(new_, {engine("fused", 5, 4.5), engine("bare", 6, 4), finalist("a", 9)});
  const LayerResult result = stored_result(new_, "one", 1, key(), {.variant_glob = "a"}).value();
  EXPECT_EQ(result.trial.time_us, 9);
  EXPECT_EQ(result.cudnn_us, 5);
  EXPECT_EQ(result.cudnn_conv_us, 4);
  EXPECT_EQ(result.floor_us, 2);
  EXPECT_FALSE(stored_result(new_, "one", 1, key(), {.variant_glob = "z"}));
}

TEST_F(TwoDatabases, OnlyChangesBeyondTheNoiseCount) {
  for (int batch = 2; batch < 10; ++batch) conclude(old_, {finalist("a", 100, key(batch))});
  conclude(new_, {finalist("a", 104, key(2))});
  conclude(new_, {finalist("a", 106, key(3))});
  conclude(new_, {finalist("a", 90, key(4))});
  conclude(new_, {with(finalist("a", 110, key(5)), &Trial::spread, 0.2)});
  conclude(new_, {with(finalist("a", 200, key(6)), &Trial::timer, "events")});
  new_.add_trial(with(trial("a", 0, key(7)), &Trial::status, Status::wrong));
  new_.add_trial(trial("a", 100, key(8)));
  conclude(new_, {finalist("a", 100, key(10))});
  std::string changes;
  for (int batch = 2; batch <= 10; ++batch) changes.append(name_of(change(batch))).append(" ");
  EXPECT_EQ(changes, "same slower faster same incomparable broken only_old only_old only_new ");
}

}  // namespace
}  // namespace convtune
