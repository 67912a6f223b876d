// Databases that earlier releases tuned must keep serving. Each NAME.db in tests/plan/released holds real GPU
// results, and NAME.txt what they meant when they were made. Neither file may ever change.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "convtune/dispatcher.h"
#include "db/database.h"
#include "db/results/retirement.h"
#include "db/upkeep.h"
#include "ops/spec.h"
#include "plan/cublaslt/product.h"
#include "plan/cudnn/convolution.h"
#include "plan/execution/executable.h"
#include "tests/support/on_each_device.h"
#include "tests/support/other_sizes.h"
#include "tuner/verify/verifier.h"

namespace convtune {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> released_databases() {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator("tests/plan/released")) {
    if (entry.path().extension() == ".db") paths.push_back(entry.path());
  }
  EXPECT_FALSE(paths.empty());
  return paths;
}

std::vector<Trial> finalists(const Database& database, const TuningKey& key) {
  std::vector<Trial> trials = database.trials(key);
  std::erase_if(trials, [](const Trial& trial) { return !trial.is_finalist(); });
  return trials;
}

// Writes down each launch as the driver would get it, with the argument as the bytes that a stored cubin
// reads.
class RecordingKernel final : public Kernel {
 public:
  RecordingKernel(std::string name, std::string& log) : name_(std::move(name)), log_(log) {}

  void launch(const LaunchShape& shape, std::span<const void* const> arguments,
              Stream /*stream*/) const override {
    ASSERT_EQ(arguments.size(), 1);
    EXPECT_FALSE(shape.overlaps);
    const void* argument = arguments[0];
    std::array<std::uint64_t, 19> words{};
    std::uint32_t last = 0;  // fields that were added since lie beyond it
    std::memcpy(words.data(), argument, sizeof(words));
    std::memcpy(&last, static_cast<const char*>(argument) + sizeof(words), sizeof(last));
    log_ += fmt::format("    {} <<<{}, {}, {}>>> {:x} {:x}\n", name_, fmt::join(shape.grid, "x"),
                        fmt::join(shape.block, "x"), shape.shared_bytes, fmt::join(words, " "), last);
  }
  TensorMap map_of(const BoxedTensor& /*tensor*/) const override { throw Error("no released Plan has one"); }
  KernelUsage usage(const LaunchShape& /*shape*/) const override { return {}; }

 private:
  std::string name_;
  std::string& log_;
};

class RecordingModule final : public Module {
 public:
  RecordingModule(std::string_view cubin, std::string& log) : hash_(content_hash(cubin)), log_(log) {}
  const Kernel& kernel(const std::string& name) override {
    return kernels_.try_emplace(name, hash_.substr(0, 8) + ":" + name, log_).first->second;
  }

 private:
  std::string hash_;
  std::string& log_;
  std::map<std::string, RecordingKernel> kernels_;
};

// A GPU that only loads and launches.
class RecordingDevice final : public Device {
 public:
  RecordingDevice(const Gpu& gpu, std::string& log)
      : info_(typical_device_info(gpu.compute_capability)), log_(log) {}

  const DeviceInfo& info() const override { return info_; }
  std::unique_ptr<Module> load(std::string_view cubin) override {
    return std::make_unique<RecordingModule>(cubin, log_);
  }
  void bind_thread() const override {}
  Stream stream() override { return nullptr; }
  Buffer allocate(int64_t, int64_t) override { throw Error("a Plan must not allocate"); }
  void upload(void*, std::string_view, Stream) override { FAIL(); }
  std::string download(const void*, int64_t, Stream) override { throw Error("a Plan must not download"); }
  void fill(void*, unsigned char, int64_t, Stream) override { FAIL(); }
  void synchronize(Stream) override { FAIL(); }

 private:
  DeviceInfo info_;
  std::string& log_;
};

void* address(std::uintptr_t number) {
  return reinterpret_cast<void*>(number << 12);  // NOLINT(performance-no-int-to-ptr): it is only printed
}

void record_launches(const Executable& executable, std::string& log) {
  log += fmt::format("   at {}: workspace {}\n", to_spec(executable.problem()), executable.workspace_bytes());
  Bindings bindings{
      .input = address(1), .packed_weights = address(3), .output = address(8), .workspace = address(9)};
  for (const auto& [key, number] : {std::pair(StepKey::add, 2),
                                    {StepKey::bias, 4},
                                    {StepKey::scale, 5},
                                    {StepKey::act, 6},
                                    {StepKey::residual, 7}})
    bindings.operands[static_cast<int>(key)] = address(number);
  executable.run(bindings, nullptr);
}

// Libraries cannot be loaded without a GPU, so their steps are written down and taken out.
void record_library_steps(Plan& plan, std::string& log) {
  for (const Step& step : plan.steps) {
    const auto* call = std::get_if<LibraryStep>(&step);
    if (call == nullptr) continue;
    const auto text = [](const BufferRef& ref) {
      const std::map<Slot, std::string> names{{Slot::input, "input"},
                                              {Slot::output, "output"},
                                              {Slot::workspace, "workspace"},
                                              {Slot::packed_weights, "weights"}};
      return names.at(ref.slot) + "+" + ref.offset_bytes.text();
    };
    log += fmt::format("   step {}: {} {} {} {} -> {}, workspace {}: {}\n", &step - plan.steps.data(),
                       call->library, call->version, text(call->routing.input), text(call->routing.weights),
                       text(call->routing.output), call->workspace_bytes, call->record);
  }
  std::erase_if(plan.steps, [](const Step& step) { return std::holds_alternative<LibraryStep>(step); });
}

Problem at_another_size(const Problem& p) {
  return resized(p, p.n + 2, {p.d().in + 1, p.h().in + 3, p.w().in + 5});
}

void record_finalist(const Trial& trial, Plan plan, std::string& log) {
  log += fmt::format("  {} {}: alignment {}, packed {}, deterministic {}, spreads NaN {}\n", trial.variant,
                     to_text(trial.config), plan.alignment, plan.packed_weight_bytes, plan.deterministic,
                     plan.spreads_nan);
  record_library_steps(plan, log);
  const Problem problem = parse_spec(trial.key.spec);
  RecordingDevice device(trial.key.gpu, log);
  const Executable executable(plan, problem, device, nullptr);
  record_launches(executable, log);
  executable.pack_weights({address(10), DType::f32, WeightLayout::kcrs}, address(3), nullptr);
  executable.pack_weights({address(10), DType::f16, WeightLayout::krsc}, address(3), nullptr);
  executable.pack_weights({address(10), DType::bf16, WeightLayout::rsck}, address(3), nullptr);
  if (!plan.size_generic) return;
  record_launches(Executable(executable, at_another_size(problem)), log);
  const Problem huge = resized(problem, int64_t{1} << 24, {problem.d().in, problem.h().in, problem.w().in});
  log += fmt::format("   serves n={}: {}\n", huge.n, serves(plan, huge));
}

TEST(ReleasedDatabase, OpensWholeAndMeansTheSameLaunches) {
  for (const fs::path& path : released_databases()) {
    const Database database = Database::open_for_reading(path);
    EXPECT_EQ(find_damage(database), std::vector<std::string>{});
    std::string log;
    for (const TuningKey& key : database.keys()) {
      log += fmt::format("{} on {}\n", key.spec, key.gpu.name);
      for (const Trial& trial : finalists(database, key))
        record_finalist(trial, deserialize(intact_plan(database, trial)), log);
    }
    const fs::path expected = fs::path(path).replace_extension(".txt");
    if (!fs::exists(expected)) {
      write_file(expected, log);
      ADD_FAILURE() << "wrote " << expected << " for a new database. Read it, and commit it.";
    }
    EXPECT_EQ(log, read_file(expected));
  }
}

TEST(ReleasedDatabase, IsFoundByTodaysSpecsAndFamilies) {
  for (const fs::path& path : released_databases()) {
    const Database database = Database::open_for_reading(path);
    for (const TuningKey& key : database.keys()) {
      const Problem problem = parse_spec(key.spec);
      EXPECT_EQ(to_spec(problem), key.spec);
      EXPECT_EQ(database.specs_in_family(family_key(at_another_size(problem)), key.gpu, key.cache),
                std::vector{key.spec});
    }
  }
}

TEST(ReleasedDatabase, EveryLayerKeepsAPlanThatIsNotRetiredAndItsBaseline) {
  int replaced = 0;
  for (const fs::path& path : released_databases()) {
    const Database database = Database::open_for_reading(path);
    for (const TuningKey& key : database.keys()) {
      const std::vector<Trial> ranking = database.ranking(key);
      ASSERT_FALSE(ranking.empty()) << key.spec;
      EXPECT_TRUE(std::ranges::all_of(ranking, is_sound));
      EXPECT_TRUE(serves(deserialize(intact_plan(database, ranking.front())), parse_spec(key.spec)));
      EXPECT_EQ(database.cudnn_times(key, "cupti").layer_us.has_value(), parse_spec(key.spec).has_weights());
      replaced += database.passed_over(key).empty() ? 0 : 1;
    }
  }
  EXPECT_GE(replaced, 2);  // those that cuDNN and gemm_reduce won
}

// The first release's example. An export keeps few finalists, so a retirement can take all of a layer's.
constexpr const char* released_export = "tests/plan/released/exports/0.1.0.db";

TEST(ReleasedDatabase, EveryLayerOfTheExampleKeepsAPlanOrHasALastResort) {
  const Database database = Database::open_for_reading(released_export);
  EXPECT_EQ(find_damage(database), std::vector<std::string>{});
  for (const TuningKey& key : database.keys()) {
    if (!database.ranking(key).empty()) continue;
    EXPECT_TRUE(is_retired(database.passed_over(key).at(0))) << key.spec;
    EXPECT_EQ(cudnn::obstacle(parse_spec(key.spec)), std::nullopt) << key.spec;
  }
}

// Only a GPU runs the readers of these records, which expect the keys that the writers give.
TEST(ReleasedDatabase, LibraryRecordsKeepTheirKeys) {
  EXPECT_EQ(
      cudnn::make_step({parse_spec("conv c=2 in=8 k=4")}, {.engine = 7, .knobs = {{"tile_m", 2}}}).record,
      R"({"engine":7,"input_layout":"nhwc","knobs":{"tile_m":2},"output_layout":"nhwc",)"
      R"("rounded_bias":false,"spec":"conv c=2 in=8 k=4","weight_layout":"krsc"})");
  EXPECT_EQ(cublaslt::make_step({.items = 2, .pixels = 3, .channels = 4, .columns = 5}, 1).record,
            R"({"channels":4,"channels_first":false,"columns":5,"dtype":"f32","items":2,"out_dtype":"f32",)"
            R"("pixels":3,"rank":1})");
}

class ReleasedDatabaseOnGpu : public test::DeviceTest {
 protected:
  void SetUp() override { open("cuda"); }

  static bool has_its_libraries(const Plan& plan) {
    return std::ranges::all_of(plan.steps, [](const Step& step) {
      const auto* call = std::get_if<LibraryStep>(&step);
      return call == nullptr || call->version == library_version(call->library);
    });
  }

  void verify(const Plan& plan, const Problem& problem, Verifier& verifier) {
    if (!has_its_libraries(plan)) {
      EXPECT_THROW(Executable(plan, problem, *device, nullptr), UnusablePlan);
      return;
    }
    const Executable executable(plan, problem, *device, nullptr);
    EXPECT_EQ(verifier.find_fault(executable).value_or(""), "");
    if (plan.size_generic) {
      EXPECT_EQ(find_fault_at_other_sizes(*device, executable).value_or(""), "");
    }
  }
};

TEST_F(ReleasedDatabaseOnGpu, EveryLayerOfTheExampleResolves) {
  const Database database = Database::open_for_reading(released_export);
  const Dispatcher dispatcher(released_export);
  for (const TuningKey& key : database.keys()) {
    if (key.gpu.compute_capability != device->info().compute_capability)
      GTEST_SKIP() << "the example is for an " << key.gpu.name;
    const Choice choice = dispatcher.resolve(key.spec).choice();
    EXPECT_EQ(choice.tuned_spec == key.spec, !database.ranking(key).empty()) << key.spec;
    if (!database.passed_over(key).empty()) {
      EXPECT_NE(join(choice.skipped, " ").find("is retired"), std::string::npos) << key.spec;
    }
  }
}

TEST_F(ReleasedDatabaseOnGpu, MatchesTheReferenceAndServesTheDispatcher) {
  int layers_run = 0;
  for (const fs::path& path : released_databases()) {
    const Database database = Database::open_for_reading(path);
    const Dispatcher dispatcher(path);
    for (const TuningKey& key : database.keys()) {
      if (key.gpu.compute_capability != device->info().compute_capability) continue;
      ++layers_run;
      const Problem problem = parse_spec(key.spec);
      Verifier verifier(*device, problem);
      for (const Trial& trial : database.ranking(key)) {
        SCOPED_TRACE(key.spec + ": " + trial.variant + " " + to_text(trial.config));
        verify(deserialize(intact_plan(database, trial)), problem, verifier);
      }
      EXPECT_EQ(dispatcher.resolve(key.spec).choice().tuned_spec, key.spec);
      EXPECT_EQ(dispatcher.resolve(to_spec(at_another_size(problem))).choice().tuned_spec, key.spec);
    }
  }
  if (layers_run == 0) GTEST_SKIP() << "no released database is for " << device->info().architecture();
}

}  // namespace
}  // namespace convtune
