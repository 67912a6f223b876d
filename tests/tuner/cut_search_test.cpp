// The choice of fusions and cuts, on made-up times.
#include "tuner/chains/cut_search.h"

#include <gmock/gmock.h>

namespace convtune::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

PartOffer fusion(int first, int last, double time_us) { return {{{first, last}, "fused"}, time_us}; }

// Each stage takes 10 us alone.
CutSearch search_of(int stages, std::vector<PartOffer> estimates) {
  CutSearch search(stages, std::move(estimates));
  for (int stage = 1; stage <= stages; ++stage) search.report({{{stage, stage}, "layer"}, 10});
  return search;
}

TEST(CutSearch, TunesNoFusionThatPromisesNoGain) {
  CutSearch search = search_of(3, {fusion(1, 2, 40), fusion(1, 3, 60)});
  EXPECT_THAT(search.next_fusions(), IsEmpty());
  EXPECT_THAT(search.cuts_for(apart_variant), ElementsAre(parse_config("1=layer,2=layer,3=layer")));
  EXPECT_THAT(search.cuts_for(cut_variant), IsEmpty());
}

TEST(CutSearch, TunesOnlyTheFusionsOfTheMostPromisingCut) {
  CutSearch search = search_of(4, {fusion(1, 2, 8), fusion(2, 3, 7), fusion(3, 4, 8), fusion(1, 4, 20)});
  EXPECT_THAT(search.next_fusions(), ElementsAre(StageRange{1, 2}, StageRange{3, 4}));
  search.report(fusion(1, 2, 9));
  search.report(fusion(3, 4, 25));
  EXPECT_THAT(search.cuts_for(cut_variant),
              ElementsAre(parse_config("1-2=fused,3=layer,4=layer"), parse_config("1-2=fused,3-4=fused"),
                          parse_config("1=layer,2=layer,3-4=fused")));
}

TEST(CutSearch, CorrectsTheEstimatesByWhatItHasMeasured) {
  const auto second_round = [](double whole_us) {
    CutSearch search = search_of(3, {fusion(1, 2, 5), fusion(1, 3, 10)});
    EXPECT_THAT(search.next_fusions(), ElementsAre(StageRange{1, 3}));
    search.report(fusion(1, 3, whole_us));
    return search.next_fusions();
  };
  EXPECT_THAT(second_round(11), IsEmpty());
  EXPECT_THAT(second_round(28), ElementsAre(StageRange{1, 2}));
  EXPECT_THAT(second_round(90), IsEmpty());
}

TEST(CutSearch, HasNoCutWithAStageThatLacksAWinner) {
  CutSearch search(2, {});
  search.report({{{1, 1}, "layer"}, 10});
  EXPECT_THAT(search.next_fusions(), IsEmpty());
  EXPECT_THAT(search.cuts_for(apart_variant), IsEmpty());
}

}  // namespace
}  // namespace convtune::test
