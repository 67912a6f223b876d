#include <gmock/gmock.h>

#include "formats/csv/workload_file.h"
#include "tests/runtime/stored_layers.h"

namespace convtune::testing_runtime {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Match = Choice::Match;

template <class Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

void for_another_architecture(Plan& plan) { plan.architecture = "sm_10"; }

class Dispatch : public ::testing::Test, public StoredLayers {
 protected:
  void expect_right(const Handle& handle) {
    const TestLayer layer(device(), handle.spec());
    EXPECT_EQ(layer.run(handle, handle.pack(layer.weights(), nullptr), nullptr), layer.expected());
  }

  std::string chosen(const DispatcherOptions& options, const std::string& spec = conv(8)) {
    return open(options).resolve(spec).choice().variant;
  }
};

TEST_F(Dispatch, RunsTheWinnerUnderAnySpellingAndAfterTheDispatcherIsGone) {
  store(conv(8), {{"slow", 2}, {"fast", 1, Sizing::fixed}});
  const std::string before = read_file(path());
  const Handle handle = open().resolve("conv bias=1 pad=1 filter=3 k=3 in=8 c=2 n=1 dtype=f32");
  EXPECT_EQ(handle.spec(), conv(8));
  EXPECT_EQ(handle.choice().match, Match::winner);
  EXPECT_TRUE(handle.choice().verified);
  EXPECT_EQ(handle.choice().variant, "fast");
  EXPECT_EQ(handle.choice().config, "rows=4");
  EXPECT_EQ(handle.choice().tuned_time_us, 1);
  EXPECT_THAT(handle.input_shape(), ElementsAre(1, 8, 2));
  EXPECT_THAT(handle.weight_shape(), ElementsAre(3, 2, 3));
  EXPECT_THAT(handle.output_shape(), ElementsAre(1, 8, 3));
  expect_right(handle);
  EXPECT_EQ(read_file(path()), before);
}

TEST_F(Dispatch, RestrictionsChangeTheWinnerAndAreNoMiss) {
  store(conv(8), {{"a.hungry", 1, Sizing::generic, [](Plan& plan) { plan.workspace_bytes = 512; }},
                  {"a.racy", 2, Sizing::generic, [](Plan& plan) { plan.deterministic = false; }},
                  {"a.plain", 3},
                  {"b.plain", 4}});
  EXPECT_EQ(chosen({.max_workspace_bytes = SIZE_MAX}), "a.hungry");
  EXPECT_EQ(chosen({.strict = true, .max_workspace_bytes = 511}), "a.racy");
  EXPECT_EQ(chosen({.max_workspace_bytes = 0, .deterministic = true}), "a.plain");
  EXPECT_EQ(chosen({.strict_nan = true}), "a.hungry");
  EXPECT_EQ(chosen({.variant = "b.*"}), "b.plain");
  EXPECT_THAT(refusal([&] { chosen({.variant = "c.*"}); }),
              AllOf(HasSubstr("restrictions"), HasSubstr("--variant 'c.*'")));
  EXPECT_THAT(refusal([&] { chosen({.cache = "hot"}); }), HasSubstr("with a cold cache"));
}

TEST_F(Dispatch, ARetiredWinnerGivesWayAndSaysWhyUntilTheLayerIsTunedAgain) {
  store(conv(8),
        {{.variant = "padded", .alter = [](Plan& plan) { plan.spreads_nan = true; }, .verification = 1},
         {.variant = "plain", .time_us = 3, .verification = 1}});
  for (const auto& [length, match] : {std::pair{8, Match::runner_up}, {9, Match::other_size}}) {
    const Choice choice = open().resolve(conv(length)).choice();
    EXPECT_EQ(choice.variant, "plain");
    EXPECT_EQ(choice.match, match);
    EXPECT_THAT(choice.skipped, ElementsAre(HasSubstr("padded rows=4: it is retired: one Inf")));
  }
  EXPECT_THAT(open().resolve(conv(8)).choice().reason, HasSubstr("is retired"));
  EXPECT_THAT(
      refusal([&] { chosen({.variant = "padded"}); }),
      AllOf(HasSubstr("is retired"), HasSubstr("Run: convtune tune"), testing::Not(HasSubstr("--retune"))));

  store(conv(8), {{"mended", 2}});
  EXPECT_EQ(chosen({.strict = true}), "mended");
}

TEST_F(Dispatch, AFlawedFinalistNeverRuns) {
  store(conv(8), {{.variant = "fast", .flaw = "it spreads NaN"}});
  EXPECT_THAT(refusal([&] { chosen({}); }), HasSubstr("is flawed: it spreads NaN"));
  store(conv(8), {{"sound", 2}});
  EXPECT_EQ(chosen({.strict = true}), "sound");
  EXPECT_EQ(chosen({}, conv(9)), "sound");
}

TEST_F(Dispatch, LowAlignmentPassesOverKernelsThatNeedMore) {
  store(conv(8), {{"wide", 1, Sizing::generic, [](Plan& plan) { plan.alignment = 16; }},
                  {"narrow", 2, Sizing::generic, [](Plan& plan) { plan.alignment = 4; }}});
  const Dispatcher dispatcher = open({.strict = true});
  EXPECT_EQ(dispatcher.resolve(conv(8)).choice().variant, "wide");
  const Choice choice = dispatcher.resolve(conv(8), {.alignment = 4}).choice();
  EXPECT_EQ(choice.variant, "narrow");
  EXPECT_THAT(choice.skipped, ElementsAre(HasSubstr("alignment of 16 bytes, not 4")));
  EXPECT_THAT(dispatcher.misses(), IsEmpty());
  EXPECT_THAT(refusal([&] { dispatcher.resolve(conv(8), {.alignment = 2}); }), HasSubstr("more alignment"));
  EXPECT_THAT(refusal([&] { dispatcher.resolve(conv(8), {.alignment = 24}); }), HasSubstr("power of two"));
}

// Loading a winner of cuDNN's can compile it. Here a Plan that fails to load shows whether that was tried.
TEST_F(Dispatch, AKernelThatNeedsMoreAlignmentIsNotLoaded) {
  const auto wide = [](Plan& plan) {
    plan.alignment = 16;
    plan.modules[0].source_hash = "other";
  };
  store(conv(8), {{"wide", 1, Sizing::generic, wide}, {"narrow", 2}});
  const Choice choice = open({.strict = true}).resolve(conv(8), {.alignment = 4}).choice();
  EXPECT_THAT(choice.skipped, ElementsAre(HasSubstr("alignment of 16 bytes, not 4")));
}

TEST_F(Dispatch, AnUnusablePlanIsAMissWithAReason) {
  store(conv(8), {{"foreign", 1, Sizing::generic, for_another_architecture},
                  {"edited", 2, Sizing::generic, [](Plan& plan) { plan.modules[0].source_hash = "other"; }},
                  {"sound", 3}});
  const Dispatcher dispatcher = open();
  const Handle handle = dispatcher.resolve(conv(8));
  EXPECT_EQ(handle.choice().match, Match::runner_up);
  EXPECT_THAT(handle.choice().skipped, ElementsAre(HasSubstr("sm_10"), HasSubstr("has changed")));
  expect_right(handle);
  ASSERT_EQ(dispatcher.misses().size(), 1);
  EXPECT_THAT(dispatcher.misses()[0].reason, HasSubstr("foreign"));
  EXPECT_THAT(refusal([&] { chosen({.strict = true}); }), AllOf(HasSubstr("sm_10"), HasSubstr("--retune")));
}

TEST_F(Dispatch, AMissTakesTheNearestSizeAndSharesItsWeights) {
  store(conv(8), {{"only_8", 1, Sizing::fixed}, {"near_8", 2}});
  store(conv(200), {{"near_200"}});
  store(conv(3, 4), {{"same_pixels_as_12"}});
  const Dispatcher dispatcher = open();
  const Handle twelve = dispatcher.resolve(conv(12));
  const Handle seven = dispatcher.resolve(conv(7));
  const Handle long_one = dispatcher.resolve(conv(90));
  EXPECT_EQ(twelve.choice().match, Match::other_size);
  EXPECT_EQ(twelve.choice().variant, "near_8");
  EXPECT_EQ(twelve.choice().tuned_spec, conv(8));
  EXPECT_EQ(long_one.choice().variant, "near_200");
  expect_right(long_one);

  const TestLayer first(device(), conv(12), 1);
  const TestLayer second(device(), conv(7), 2);
  const PackedWeights packed = twelve.pack(first.weights(), nullptr);
  EXPECT_EQ(second.run(seven, packed, nullptr), second.expected_with_weights_of(first));
  EXPECT_FALSE(dispatcher.resolve(conv(8)).accepts(packed));
  EXPECT_THAT(refusal([&] { chosen({.strict = true}, conv(12)); }), HasSubstr("strict"));
}

TEST_F(Dispatch, AStandInMustHoldAtTheNewSize) {
  store(conv(8),
        {{"guarded", 1, Sizing::generic, [](Plan& plan) { plan.guards.push_back(Expr(Extent::in_w) <= 10); }},
         {"growing", 2, Sizing::generic, [](Plan& plan) { plan.workspace_bytes = Expr(Extent::in_w) * 256; }},
         {"plain", 3}});
  EXPECT_EQ(chosen({}, conv(10)), "guarded");
  EXPECT_EQ(chosen({.max_workspace_bytes = 3072}, conv(12)), "growing");
  EXPECT_EQ(chosen({.max_workspace_bytes = 3072}, conv(13)), "plain");
}

// A kernel may rely on its layer's far side, and is verified at no other.
TEST_F(Dispatch, AnotherFarSideIsNotAnotherSize) {
  const auto stands_in = [&](const std::string& family, const std::string& tuned, const std::string& asked) {
    store(family + tuned, {{"generic"}});
    const std::string error = refusal([&] { expect_right(open().resolve(family + asked)); });
    EXPECT_THAT(error, ::testing::Not(HasSubstr("--retune")));
    return error == "no error";
  };
  const std::string pointwise = "conv c=2 k=3 bias=1 ";
  EXPECT_TRUE(stands_in(pointwise, "in=8", "in=9"));
  EXPECT_FALSE(stands_in(pointwise, "in=8", "in=8 pad=0:1"));
  EXPECT_FALSE(stands_in(pointwise, "in=8", "in=8 pad=0:-1"));

  // At a stride, one pad is spelled differently from size to size.
  const std::string strided = "conv c=2 k=3 bias=1 filter=8 stride=4 ";
  for (const std::string in : {"in=17", "in=18", "in=19", "in=20"}) {
    EXPECT_TRUE(stands_in(strided, "in=16 pad=4:0", in + " pad=4:0")) << in;
  }
  EXPECT_FALSE(stands_in(strided, "in=16 pad=4:0", "in=16 pad=4:4"));
  EXPECT_FALSE(stands_in(strided, "in=16 pad=4:0", "in=16 pad=4:-1"));

  const std::string transposed = "deconv c=2 k=3 bias=1 filter=3 stride=2 pad=1 ";
  EXPECT_TRUE(stands_in(transposed, "in=4 out_pad=1", "in=5 out_pad=1"));
  EXPECT_FALSE(stands_in(transposed, "in=4 out_pad=1", "in=5"));
  EXPECT_FALSE(stands_in(transposed, "in=4 out_pad=1", "in=5 out_pad=2"));
}

TEST_F(Dispatch, ADataGradientServesEveryRestOfItsStrideIfItsPlanSaysSo) {
  const std::string layer = "deconv c=2 k=3 bias=1 filter=3 stride=3 pad=1 in=4 ";
  store(layer + "out_pad=1", {{"usual"}});
  EXPECT_THAT(refusal([&] { open().resolve(layer); }), HasSubstr("no kernel"));
  store(layer + "out_pad=1", {{.variant = "wider", .time_us = 2, .rows = {.any_rest = true}}});
  for (const char* rest : {"out_pad=0", "out_pad=2"}) expect_right(open().resolve(layer + rest));
}

TEST_F(Dispatch, AnUntunedModelBorrowsOnlyFromItsOwnArchitecture) {
  store({conv(8), {"other architecture", 90, gpu().sm_count}}, {{"foreign"}});
  EXPECT_THAT(refusal([&] { chosen({}); }), HasSubstr("not tuned on host"));
  store({conv(8), {"a distant model", 0, 64}}, {{"distant"}});
  store({conv(8), {"a similar model", 0, 4}}, {{"similar"}});
  for (const int length : {8, 9}) {
    const Handle handle = open().resolve(conv(length));
    EXPECT_EQ(handle.choice().match, Match::other_gpu);
    EXPECT_EQ(handle.choice().tuned_gpu, "a similar model");
    EXPECT_FALSE(handle.choice().verified);
    expect_right(handle);
  }
  EXPECT_THAT(refusal([&] { chosen({.strict = true}); }), HasSubstr("strict"));
}

TEST_F(Dispatch, MissesAreKeptOnceEachWhetherOrNotAKernelStoodIn) {
  store(conv(8), {{"generic"}});
  const Dispatcher dispatcher = open();
  const std::string untuned = "bias_act c=4 in=5 act=relu";
  dispatcher.resolve(conv(8));
  dispatcher.resolve(conv(9));
  dispatcher.resolve(conv(9), {.name = "again"});
  EXPECT_THAT(refusal([&] { dispatcher.resolve(untuned); }),
              HasSubstr("convtune tune '" + untuned + "' --db"));

  const auto file = path().parent_path() / "misses.csv";
  dispatcher.write_misses(file);
  std::vector<std::string> specs;
  const Imported imported = read_workload_csv(read_file(file));
  for (const Layer& layer : imported.layers()) specs.push_back(to_spec(layer.problem));
  EXPECT_THAT(specs, ElementsAre(untuned, conv(9)));
  EXPECT_THAT(refusal([&] { dispatcher.write_misses(path()); }),
              HasSubstr("will not overwrite the database"));

  store(untuned, {{"tuned_since"}});
  EXPECT_EQ(dispatcher.resolve(untuned).choice().variant, "tuned_since");
}

TEST_F(Dispatch, TheErrorSaysWhyTheLastResortDoesNotApply) {
  const auto why = [&](const DispatcherOptions& options, const std::string& spec = conv(8)) {
    return refusal([&] { chosen(options, spec); });
  };
  EXPECT_THAT(why({}), AllOf(HasSubstr("does not run on the host device"), HasSubstr("Run: convtune tune")));
  EXPECT_THAT(why({.variant = "igemm.*"}), HasSubstr("restricted to 'igemm.*'"));
  EXPECT_THAT(why({.strict_nan = true}), HasSubstr("strict_nan excludes it"));
  EXPECT_THAT(why({}, "bias_act c=4 in=5"), HasSubstr("only conv, deconv and wgrad"));
  EXPECT_THAT(why({}, "conv c=4 k=4 in=5 pad=-1"), HasSubstr("negative pad"));
  EXPECT_THAT(refusal([&] { open().resolve(conv(8), {.alignment = 2}); }), HasSubstr("of 4 bytes, not 2"));
}

TEST_F(Dispatch, AnEmptyFileIsADatabaseWithNothingTuned) {
  const auto empty = path().parent_path() / "empty.db";
  write_file(empty, "");
  const Dispatcher dispatcher(empty, {.device = "host", .host_kernel_files = &builtin_kernel_files()});
  EXPECT_THAT(refusal([&] { dispatcher.resolve(conv(8)); }), HasSubstr("not tuned on host"));
  EXPECT_EQ(dispatcher.misses().size(), 1);
}

TEST_F(Dispatch, BadOpeningsAreRefusedAndCreateNothing) {
  const auto missing = path().parent_path() / "missing.db";
  const DispatcherOptions host{.device = "host", .host_kernel_files = &builtin_kernel_files()};
  EXPECT_THAT(refusal([&] { Dispatcher(missing, host); }), HasSubstr("missing.db"));
  EXPECT_FALSE(std::filesystem::exists(missing));
  EXPECT_THAT(refusal([&] { Dispatcher(path(), {.device = "host"}); }), HasSubstr("host_kernel_files"));
  EXPECT_THAT(refusal([&] { open({.cache = "warm"}); }), HasSubstr("'warm'"));
}

TEST_F(Dispatch, BadOperandsAreRefusedBeforeAnythingRuns) {
  store(conv(8), {{"hungry", 1, Sizing::generic, [](Plan& plan) { plan.workspace_bytes = 512; }}});
  const Handle handle = open().resolve(conv(8), {.name = "stem"});
  const TestLayer layer(device(), conv(8));
  const PackedWeights packed = handle.pack(layer.weights(), nullptr);
  const PackedWeights foreign = open().resolve(conv(8)).pack(layer.weights(), nullptr);
  const PackedWeights empty;
  const Workspace owned = handle.allocate_workspace();
  const Workspace small(owned.data(), 511);
  const Workspace crooked(static_cast<char*>(owned.data()) + 16, 512);
  const auto run_with = [&](const std::function<void(Operands&)>& change) {
    Operands operands = layer.operands(packed);
    operands.workspace = &owned;
    change(operands);
    return refusal([&] { handle.run(operands, nullptr); });
  };

  EXPECT_THAT(run_with([](Operands& o) { o.bias = nullptr; }), HasSubstr("'stem': Operands::bias is null"));
  EXPECT_THAT(run_with([](Operands& o) { o.scale = o.bias; }), HasSubstr("scale=1"));
  EXPECT_THAT(run_with([](Operands& o) { o.named = {{"bias", o.bias}}; }), HasSubstr("given twice"));
  EXPECT_THAT(run_with([](Operands& o) {
                o.named = {{"weights", o.bias}};
              }),
              HasSubstr("takes input, bias, output"));
  EXPECT_THAT(run_with([](Operands& o) { o.bias += 2; }), HasSubstr("aligned to 8 bytes"));
  EXPECT_THAT(run_with([](Operands& o) { o.input = static_cast<char*>(o.output) + 80; }),
              HasSubstr("overlaps"));
  EXPECT_THAT(run_with([](Operands& o) { o.bias = static_cast<float*>(o.output) + 20; }),
              HasSubstr("overlaps Operands::bias"));
  void* const inside = static_cast<char*>(owned.data()) + 256;
  EXPECT_THAT(run_with([&](Operands& o) { o.input = inside; }),
              HasSubstr("workspace (512 bytes) overlaps Operands::input"));
  EXPECT_THAT(run_with([&](Operands& o) { o.output = inside; }),
              HasSubstr("workspace (512 bytes) overlaps Operands::output"));
  EXPECT_THAT(run_with([](Operands& o) { o.weights = nullptr; }), HasSubstr("Handle::pack()"));
  EXPECT_THAT(run_with([&](Operands& o) { o.weights = &empty; }), HasSubstr("Handle::pack()"));
  EXPECT_THAT(run_with([&](Operands& o) { o.weights = &foreign; }), HasSubstr("another kernel"));
  EXPECT_THAT(run_with([](Operands& o) { o.workspace = nullptr; }),
              HasSubstr("512 bytes of workspace but was given 0"));
  EXPECT_THAT(run_with([&](Operands& o) { o.workspace = &small; }), HasSubstr("given 511"));
  EXPECT_THAT(run_with([&](Operands& o) { o.workspace = &crooked; }), HasSubstr("256 bytes"));
  EXPECT_THAT(refusal([&] { handle.pack({}, nullptr); }), HasSubstr("Weights::data"));
  EXPECT_THAT(layer.output(nullptr), ::testing::Each(0));

  EXPECT_EQ(run_with([](Operands& o) { o.named = {{"bias", std::exchange(o.bias, nullptr)}}; }), "no error");
  EXPECT_EQ(layer.output(nullptr), layer.expected());
}

TEST_F(Dispatch, RefilledWeightsTakeEffect) {
  store(conv(8), {{"generic"}});
  const Handle handle = open().resolve(conv(8));
  const TestLayer layer(device(), conv(8), 1);
  const TestLayer retrained(device(), conv(8), 2);
  PackedWeights packed = handle.pack(layer.weights(), nullptr);
  packed.refill(retrained.weights(), nullptr);
  EXPECT_EQ(layer.run(handle, packed, nullptr), layer.expected_with_weights_of(retrained));
}

}  // namespace
}  // namespace convtune::testing_runtime
