// Workloads of one name, from several origins.
#include <algorithm>

#include "db/export.h"
#include "db/upkeep.h"
#include "ops/spec.h"
#include "tests/db/database_file.h"

namespace convtune {
namespace {

using namespace made_up;

Workload model(const std::string& layer) { return {"model", {{layer, 1, parse_spec(key().spec)}}}; }

// "workload: layer; ..."
std::string listed(const Database& database) {
  std::string text;
  for (const Workload& workload : database.workloads())
    text += workload.name + ": " + workload.layers.front().name + "; ";
  return text;
}

class Namesakes : public DatabaseFile {
 protected:
  fs::path other(const std::string& name) const { return folder_.path() / name; }
  Database database_ = writer();
};

TEST_F(Namesakes, OnlyItsOwnOriginReplacesAWorkload) {
  EXPECT_EQ(database_.add_workload(model("a"), "/x/a/model.onnx").name, "model");
  EXPECT_EQ(database_.add_workload(model("b"), "/x/b/model.onnx").name, "model from b/model.onnx");
  EXPECT_FALSE(database_.add_workload(model("y"), "/y/b/model.onnx").replaces);
  EXPECT_FALSE(database_.add_workload(model("a"), "/x/a/model.onnx").replaces);
  EXPECT_TRUE(database_.add_workload(model("a2"), "/x/a/model.onnx").replaces);
  EXPECT_EQ(listed(database_), "model: a2; model from b/model.onnx: b; model from b/model.onnx #2: y; ");
  EXPECT_EQ(find_damage(database_), std::vector<std::string>{});
}

TEST_F(Namesakes, EqualLayersAreOneWorkloadUntilOneOriginChanges) {
  database_.add_workload(model("same"), "/a/model.onnx");
  database_.add_workload(model("same"), "/b/model.onnx");
  EXPECT_EQ(listed(database_), "model: same; ");
  database_.add_workload(model("new"), "/a/model.onnx");
  EXPECT_EQ(listed(database_), "model: new; model from b/model.onnx: same; ");
}

TEST_F(Namesakes, AMergeInAnyOrderKeepsTheLatestOfEachOrigin) {
  Database::open_for_writing(other("0")).add_workload(model("a"), "/a/model.onnx");
  Database::open_for_writing(other("1")).add_workload(model("b"), "/b/model.onnx");
  Database::open_for_writing(other("2")).add_workload(model("a2"), "/a/model.onnx");
  std::vector sources{other("0"), other("1"), other("2")};
  do {
    Database merged = Database::open_for_writing(other(random_id()));
    merge(merged, sources);
    EXPECT_EQ(listed(merged), "model: a2; model from b/model.onnx: b; ");
  } while (std::next_permutation(sources.begin(), sources.end()));
}

TEST_F(Namesakes, AnExportHoldsNoPathAndAddsNothingToItsSource) {
  Workload partly_tuned = model("a");
  partly_tuned.layers.push_back({"untuned", 1, parse_spec(key(9).spec)});
  database_.add_workload(partly_tuned, "/private/a/model.onnx");
  database_.add_workload(model("b"), "/private/b/model.onnx");
  conclude(database_, {finalist("a", 1)});
  const std::string before = listed(database_);
  export_winners(database_, {key()}, database_.workloads(), {}, other("export"));
  EXPECT_EQ(read_file(other("export")).find("private"), std::string::npos);
  EXPECT_EQ(listed(Database::open_for_reading(other("export"))), before);
  merge(database_, {other("export")});
  EXPECT_EQ(listed(database_), before);
  EXPECT_EQ(database_.workloads().front().layers.size(), 2);
}

TEST_F(DatabaseFile, AWorkloadOfTheSecondSchemaIsReplacedOnlyOnceItsOriginIsKnown) {
  run_sql(read_file("db/migrations/001.sql") + read_file("db/migrations/002.sql") +
          "PRAGMA application_id = 0x436e7654; PRAGMA user_version = 2;"
          "INSERT INTO workloads VALUES ('model', '', 5);"
          "INSERT INTO layers VALUES ('model', 0, 'a', 1, '" +
          key().spec + "')");
  EXPECT_EQ(listed(reader()), "model: a; ");
  Database database = writer();
  database.add_workload(model("b"), "/b/model.onnx");
  EXPECT_EQ(listed(database), "model: a; model from b/model.onnx: b; ");
  database.add_workload(model("a"), "/a/model.onnx");
  database.add_workload(model("a2"), "/a/model.onnx");
  EXPECT_EQ(listed(database), "model: a2; model from b/model.onnx: b; ");
}

TEST_F(DatabaseFile, AReleasedDatabaseIsMigratedWhole) {
  const fs::path released = "tests/plan/released/0.1.0.db";
  const auto contents = [](const Database& database) {
    std::string text = listed(database);
    for (const TuningKey& each : database.keys()) text += hashes(database.ranking(each));
    return text;
  };
  const std::string before = contents(Database::open_for_reading(released));
  ASSERT_FALSE(before.empty());
  write_file(path_, read_file(released));
  EXPECT_EQ(contents(writer()), before);
  EXPECT_EQ(find_damage(path_), std::vector<std::string>{});
}

TEST_F(DatabaseFile, TheSearchesOfTheSecondSchemaAreDoneAgainAndItsTrialsKept) {
  write_file(path_, read_file("tests/plan/released/0.1.0.db"));
  run_sql("INSERT INTO searches SELECT id, 'naive', 'a fingerprint', 1 FROM settings");
  const TuningKey released = reader().keys().at(0);
  const std::string trials = hashes(reader().trials(released));
  Database database = writer();
  EXPECT_TRUE(database.searches(released).empty());
  EXPECT_EQ(hashes(database.trials(released)), trials);
  database.conclude(
      {.key = released, .searches = {{.variant = "naive", .budget_seconds = 0.5, .reach = Reach::whole}}});
  const Search stored = reader().searches(released).at(0);
  EXPECT_EQ(std::tuple(stored.variant, stored.budget_seconds, stored.reach, stored.max_workspace_bytes),
            std::tuple("naive", 0.5, Reach::whole, INT64_MAX));
  EXPECT_EQ(find_damage(path_), std::vector<std::string>{});
}

}  // namespace
}  // namespace convtune
