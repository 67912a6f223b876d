#include "tuner/sweep.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/spec.h"
#include "plan/execution/executable.h"
#include "tests/support/on_each_device.h"
#include "tests/tuner/planted_variant.h"
#include "tuner/layer_queue.h"

namespace convtune::test {
namespace {

class Sweep : public OnEachDevice {
 protected:
  // Returns the trials that it added.
  std::vector<Trial> tune(const std::vector<const Variant*>& variants, bool retune = false) {
    TuningDevice tuning({.program = convtune_program(),
                         .setup = {.device = GetParam(), .extra_files = files},
                         .timeout_seconds = 5});
    key = tuning.key_of(layer.problem);
    const auto before = std::ssize(database.trials(key));
    summary =
        sweep({layer}, {&tuning}, folder.path() / "test.db", {.selection = {variants}, .retune = retune});
    const auto trials = database.trials(key);
    return {trials.begin() + before, trials.end()};
  }

  static std::map<std::string, int> searched_by_variant(const std::vector<Trial>& trials) {
    std::map<std::string, int> counts;
    for (const Trial& trial : trials) {
      if (!trial.is_finalist() && !trial.size_generic) ++counts[trial.variant];
    }
    return counts;
  }

  using Counts = std::map<std::string, int>;
  const Layer layer{"layer", 1, parse_spec("conv c=8 in=6 k=4")};
  const TemporaryFolder folder;
  Database database = Database::open_for_writing(folder.path() / "test.db");
  FileSet files = planted_sources();
  const PlantedVariant sound{{Fault::none}};
  TuningKey key;
  SweepSummary summary;
};

TEST_P(Sweep, OutlivesKernelsThatCrashHangOrWriteOutOfBounds) {
  const PlantedVariant variant({Fault::crash, Fault::hang, Fault::write_past_end, Fault::none});
  std::map<Config, Status> statuses;
  for (const Trial& trial : tune({&variant})) statuses[trial.config] = trial.status;
  EXPECT_EQ(statuses,
            (std::map<Config, Status>{{PlantedVariant::config_of(Fault::crash), Status::crashed},
                                      {PlantedVariant::config_of(Fault::hang), Status::timeout},
                                      {PlantedVariant::config_of(Fault::write_past_end), Status::wrong},
                                      {PlantedVariant::config_of(Fault::none), Status::ok}}));
  EXPECT_EQ(database.ranking(key).at(0).config, PlantedVariant::config_of(Fault::none));

  // A new config opens the search again, and still none of them is tried twice.
  const PlantedVariant extended(
      {Fault::crash, Fault::hang, Fault::write_past_end, Fault::none, Fault::not_a_number});
  EXPECT_EQ(searched_by_variant(tune({&extended})), (Counts{{"planted", 1}}));
}

TEST_P(Sweep, MeasuresNothingTheSecondTimeUnlessAsked) {
  EXPECT_FALSE(tune({&sound}).empty());
  EXPECT_TRUE(tune({&sound}).empty());
  EXPECT_EQ(summary.already_tuned, 1);
  EXPECT_EQ(searched_by_variant(tune({&sound}, true)), (Counts{{"planted", 1}}));
}

TEST_P(Sweep, ANewVariantMeasuresOnlyItselfAndTheWinner) {
  tune({&sound});
  const std::string winner = database.ranking(key).at(0).hash;
  const auto added = tune({&sound, &find_variant("naive")});
  EXPECT_EQ(searched_by_variant(added), (Counts{{"naive", 1}}));
  EXPECT_EQ(std::ranges::count(added, "planted", &Trial::variant), 1);
  EXPECT_EQ(std::ranges::count(added, winner, &Trial::hash), 1);
}

TEST_P(Sweep, AChangedSourceOutdatesOnlyItsOwnTrials) {
  tune({&sound, &find_variant("naive")});
  files[planted_path] += "// changed\n";
  const auto added = tune({&sound, &find_variant("naive")});
  std::set<std::string> measured;
  for (const Trial& trial : added) {
    if (!trial.is_finalist() && trial.status == Status::ok) measured.insert(trial.variant);
  }
  EXPECT_EQ(measured, std::set<std::string>{"planted"});

  // Whatever still stands can be loaded: on the host device, the old Plans cannot.
  FileSet all_files = files;
  all_files.insert(builtin_kernel_files().begin(), builtin_kernel_files().end());
  for (const Trial& trial : database.ranking(key)) {
    EXPECT_NO_THROW(
        Executable(deserialize(database.plan(trial.plan_hash).value()), layer.problem, *device, &all_files));
  }
}

TEST_P(Sweep, AReturnToAnEarlierSourceBringsItsPlanBack) {
  tune({&sound});
  const std::string first_hash = database.ranking(key).at(0).hash;
  const FileSet first_files = files;
  files[planted_path] += "// changed\n";
  tune({&sound});
  files = first_files;
  tune({&sound});
  EXPECT_EQ(std::ranges::count(database.ranking(key), first_hash, &Trial::hash), 1);
  EXPECT_TRUE(tune({&sound}).empty());
}

TEST_P(Sweep, RecordsAKernelThatDoesNotCompile) {
  files[planted_path] += "this is no C++\n";
  const auto trials = tune({&sound});
  ASSERT_EQ(trials.size(), 1);
  EXPECT_EQ(trials[0].status, Status::build_failed);
  EXPECT_NE(trials[0].detail.find("tests/tuner/planted.cu"), std::string::npos);
  EXPECT_TRUE(database.ranking(key).empty());
}

TEST_P(Sweep, KeepsASizeGenericPlan) {
  tune({&sound});
  const auto ranking = database.ranking(key);
  const auto generic = std::ranges::find(ranking, true, &Trial::size_generic);
  ASSERT_NE(generic, ranking.end());
  EXPECT_TRUE(
      serves(deserialize(database.plan(generic->plan_hash).value()), parse_spec("conv n=9 c=8 in=1001 k=4")));
}

TEST_P(Sweep, ADeviceThatFailsHandsItsLayersOnOrReportsThem) {
  // Only its first worker starts.
  const std::filesystem::path failing = folder.path() / "failing";
  write_file(failing, "#!/bin/sh\n[ $1 != " + std::string(worker_argument) +
                          " ] || mkdir \"$0.used\" || exit 1\nexec '" + std::string(convtune_program()) +
                          "' $1\n");
  std::filesystem::permissions(failing, std::filesystem::perms::owner_all);
  const WorkerSetup setup{.device = GetParam(), .extra_files = files};
  TuningDevice broken({.program = failing, .setup = setup});
  TuningDevice working({.program = convtune_program(), .setup = setup});

  const PlantedVariant variant({Fault::crash, Fault::none});
  const std::vector layers{layer, Layer{"other", 1, parse_spec("conv c=8 in=7 k=4")}};
  const auto run = [&](const std::vector<TuningDevice*>& devices) {
    return sweep(layers, devices, folder.path() / "test.db", {.selection = {{&variant}}});
  };
  EXPECT_EQ(run({&broken}).skipped, 2);
  // The device's own failure may have been what ended the worker.
  EXPECT_EQ(
      std::ranges::count(database.trials(broken.key_of(layer.problem)), Status::crashed, &Trial::status), 0);
  summary = run({&broken, &working});
  EXPECT_EQ(summary.measured, 2);
  EXPECT_EQ(summary.skipped, 0);
}

TEST_P(Sweep, TwoLayersShareAWorkerAndOutliveEachOthersCrashes) {
  TuningDevice first(
      {.program = convtune_program(), .setup = {.device = GetParam(), .extra_files = files}, .jobs = 4});
  const PlantedVariant variant({Fault::crash, Fault::write_past_end, Fault::none});
  const std::vector layers{layer, Layer{"other", 1, parse_spec("conv c=8 in=7 k=4")}};
  const auto built = [&](const Layer& of, Fault fault) {
    Pipeline pipeline = first.pipeline();
    pipeline.add(0, make_candidate(variant, {of.problem, first.info()}, PlantedVariant::config_of(fault),
                                   first.files()));
    return pipeline.take().built;
  };
  {
    TuningDevice second(first, 1);
    first.worker().begin_layer(layers[0].name, layers[0].problem);
    second.worker().begin_layer(layers[1].name, layers[1].problem);
    EXPECT_EQ(first.worker().verify(built(layers[0], Fault::crash)).trial.status, Status::crashed);
    EXPECT_EQ(second.worker().verify(built(layers[1], Fault::none)).trial.status, Status::ok);
    EXPECT_EQ(first.worker().verify(built(layers[0], Fault::none)).trial.status, Status::ok);
  }

  summary = sweep(layers, {&first}, folder.path() / "test.db", {.selection = {{&variant}}});
  EXPECT_EQ(summary.rejected, 4);
  for (const Layer& each : layers)
    EXPECT_EQ(database.ranking(first.key_of(each.problem)).at(0).config,
              PlantedVariant::config_of(Fault::none));
  first.worker().begin_layer(layer.name, layer.problem);
  EXPECT_EQ(first.worker().verify(built(layer, Fault::none)).trial.status, Status::ok);
}

INSTANTIATE_ON_EACH_DEVICE(Sweep);

TEST(LayerQueue, LookingAheadLeavesNoGpuIdle) {
  const Layer first, second, third;
  LayerQueue queue({&first, &second, &third}, 2);
  EXPECT_EQ(queue.take(), &first);
  EXPECT_EQ(queue.take_ahead(), &second);
  EXPECT_EQ(queue.take_ahead(), nullptr);
  EXPECT_EQ(queue.take(), &third);
  EXPECT_EQ(queue.retire({&first, &second}), 0);
  EXPECT_EQ(queue.take(), &first);
}

}  // namespace
}  // namespace convtune::test
