#include <gmock/gmock.h>

#include <cmath>

#include "base/files.h"
#include "db/database.h"
#include "device/common/known_cards.h"
#include "ops/spec.h"
#include "tuner/candidates/candidate.h"
#include "tuner/history/unlikely_libraries.h"
#include "tuner/prediction/cost_model.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsEmpty;

// Its level for `known` is e^0.5 times the estimate, and e^1.5 on a deconv. It holds `a=1` to be e times
// slower.
constexpr const char* small_model = R"({
  "compute_capabilities": [90], "reordered": 3,
  "levels": [{"variants": ["known"], "trees": [0.5, ["layer.transposed", 0, 0, 1]]}],
  "orders": [{"variants": ["known"], "trees": [["a", 1, 1, 0]]}]})";

ConfigList four_configs() {
  ConfigList list;
  for (const int64_t a : {1, 2, 3, 4}) list.configs.push_back({{"a", a}});
  list.estimates_us = {10, 11, 12, 40};
  return list;
}

TEST(CostModel, CorrectsTheLevelAndReordersTheHeadOfAList) {
  const CostModel model(small_model);
  const DeviceInfo card = known_card("H200");
  const Problem conv = parse_spec("conv c=8 in=8 k=8 filter=3"),
                deconv = parse_spec("deconv c=8 in=8 k=8 filter=3");
  ConfigList list = four_configs(), other = four_configs();
  const Prediction prediction = model.predict("known", {conv, card}, list);
  EXPECT_THAT(prediction.best_us, testing::Optional(DoubleNear(10 * std::exp(0.5), 1e-9)));
  EXPECT_THAT(list.estimates_us, ElementsAre(11, 12, 10, 40));
  EXPECT_EQ(list.configs[2], (Config{{"a", int64_t{1}}}));
  EXPECT_THAT(prediction.ratios,
              ElementsAre(1, DoubleNear(12.0 / 11, 1e-9), DoubleNear(10 * std::exp(1) / 11, 1e-9), 4));
  EXPECT_TRUE(prediction.is_calibrated);
  EXPECT_THAT(model.predict("known", {deconv, card}, other).best_us,
              testing::Optional(DoubleNear(10 * std::exp(1.5), 1e-9)));
}

TEST(CostModel, SaysNothingOfAVariantOrACardThatItHasNotSeen) {
  const CostModel model(small_model);
  const Problem conv = parse_spec("conv c=8 in=8 k=8 filter=3");
  const DeviceInfo card = known_card("H100");
  ConfigList list = four_configs();
  const Prediction prediction = model.predict("new", {conv, card}, list);
  EXPECT_FALSE(prediction.best_us || prediction.is_calibrated);
  EXPECT_EQ(list.configs, four_configs().configs);
  const DeviceInfo unseen = known_card("A100");
  EXPECT_FALSE(model.predict("known", {conv, unseen}, list).is_calibrated);
}

TEST(UnlikelyLibraries, AreLeftOutOnlyWhereTheModelIsTrustedOrThereIsALimit) {
  const TemporaryFolder folder;
  const Database database = Database::open_for_writing(folder.path() / "empty.db");
  DeviceInfo card = known_card("H200");
  const auto left_out = [&](const std::string& spec, TuneOptions options) {
    const Problem problem = parse_spec(spec);
    options.selection.variants = variants_matching(options.selection.catalog, "");
    std::vector<SearchSpace> spaces = search_spaces(options.selection, {problem, card});
    return leave_out_unlikely_libraries(spaces, {problem, card}, {to_spec(problem), gpu_of(card), "cold"},
                                        options, database);
  };
  const std::string depthwise = "conv n=32 c=96 in=56x56 k=96 filter=7 pad=3 groups=96 dtype=bf16";
  EXPECT_THAT(left_out(depthwise, {}), ElementsAre("cudnn"));
  for (const TuneOptions& options : {TuneOptions{.thorough = true},
                                     {.budget_seconds = 1},
                                     {.exhaustive = true},
                                     {.restrictions = {.max_workspace_bytes = 0}}})
    EXPECT_THAT(left_out(depthwise, options), IsEmpty());
  EXPECT_THAT(left_out("conv c=512 in=256x256 k=512 filter=3 pad=1 dtype=bf16", {}),
              testing::Not(testing::Contains("cudnn")));
  card = known_card("A100");
  EXPECT_THAT(left_out(depthwise, {}), IsEmpty());
  EXPECT_THAT(left_out(depthwise, {.selection = {.max_candidates = 8}}), ElementsAre("cudnn"));
}

}  // namespace
}  // namespace convtune::test
