#include "bench/final_timing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace convtune {
namespace {

using Class = Entrant::Class;

// A card whose clock drifts, within tens of milliseconds, to what keeps the present load at its power limit.
class MadeUpCard final : public Timer, public GpuState {
 public:
  // `power` is what it would draw at the full clock, over the limit.
  Entrant kernel(double time_us, double power, Class kind = Class::ours) {
    return {[=, this](Stream) { last_us_ = run(time_us, power); }, kind};
  }

  std::string name() const override { return "cupti"; }
  double lower_bound_us(const Work& /*work*/) override { return 0; }
  void load(const Work& work, int runs) override {
    loaded_runs += runs;
    for (int i = 0; i < runs; ++i) work(nullptr);
  }
  std::vector<std::vector<double>> sample(std::span<const Work> works, int rounds) override {
    std::vector<std::vector<double>> times(works.size());
    for (std::size_t i = 0; i < works.size(); ++i) {
      for (int round = 0; round < rounds; ++round) {
        run(60, 0.8);  // the flush
        works[i](nullptr);
        times[i].push_back(last_us_);
      }
    }
    return times;
  }

  std::string disturbance() const override { return trouble; }
  bool is_power_capped() const override { return slowdown > 1.001; }
  void rest() const override { slowdown = 1; }

  mutable double slowdown = 1;
  int loaded_runs = 0;
  std::string trouble;

 private:
  double run(double time_us, double power) {
    const double taken_us = time_us * slowdown;
    slowdown = std::max(1.0, std::lerp(power, slowdown, std::exp(-taken_us / 30'000)));
    return taken_us;
  }

  double last_us_ = 0;
};

TEST(FinalTiming, AHeavyLayerIsRankedAsUnderSustainedLoadAndIsNotDisturbed) {
  for (const double inherited : {1.0, 1.4}) {
    MadeUpCard card;
    card.slowdown = inherited;
    const std::vector entrants{card.kernel(400, 1.3), card.kernel(430, 1.1),
                               card.kernel(900, 1.2, Class::cudnn), card.kernel(300, 1.4, Class::flawed),
                               card.kernel(9000, 0.5)};
    const FinalTimes result = time_finalists(card, card, entrants);
    EXPECT_EQ(result.disturbance, "");
    const std::array sustained_us{400 * 1.3, 430 * 1.1, 900 * 1.2, 300 * 1.4};
    for (std::size_t i = 0; i < sustained_us.size(); ++i)
      EXPECT_NEAR(result.timings[i].median_us / sustained_us[i], 1, 0.01) << i;
    EXPECT_LE(result.timings[4].samples, 5);  // it took no turn
    EXPECT_FALSE(card.is_power_capped());
  }
}

TEST(FinalTiming, ALightLayerInheritsNoClockAndTakesNoLoad) {
  MadeUpCard card;
  card.slowdown = 1.4;
  const FinalTimes result =
      time_finalists(card, card, std::vector{card.kernel(10, 1.1), card.kernel(200, 0.9)});
  EXPECT_DOUBLE_EQ(result.timings[0].median_us, 10);
  EXPECT_EQ(card.loaded_runs, 0);
}

TEST(FinalTiming, ALightLayerTakesItsLoadWhenAsked) {
  MadeUpCard card;
  const std::vector entrants{card.kernel(50, 1.5), card.kernel(70, 0.9, Class::cudnn)};
  const double brief_us = time_finalists(card, card, entrants).timings[0].median_us;
  const FinalTimes result = time_finalists(card, card, entrants, Sustain::every_layer);
  EXPECT_LT(brief_us, 55);
  EXPECT_NEAR(result.timings[0].median_us, 75, 1);
  EXPECT_NEAR(result.timings[1].median_us, 70, 1);
}

TEST(FinalTiming, ALongLayerBelowTheCapCostsOneTurn) {
  MadeUpCard card;
  const FinalTimes result =
      time_finalists(card, card, std::vector{card.kernel(1000, 0.7), card.kernel(1001, 0.7)});
  EXPECT_DOUBLE_EQ(result.timings[1].median_us, 1001);
  EXPECT_LT(card.loaded_runs, 320);
}

TEST(FinalTiming, AKernelThatOutlastsTheControllerNeedsNoLoad) {
  MadeUpCard card;
  time_finalists(card, card, std::vector{card.kernel(1e6, 1.3)});
  EXPECT_EQ(card.loaded_runs, 0);
}

TEST(FinalTiming, AnyOtherThrottlingIsADisturbance) {
  MadeUpCard card;
  card.trouble = "too hot";
  EXPECT_EQ(time_finalists(card, card, std::vector{card.kernel(400, 1.3)}).disturbance, "too hot");
}

}  // namespace
}  // namespace convtune
