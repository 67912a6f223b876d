#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "bench/activity.h"
#include "bench/floor.h"
#include "bench/stop_rule.h"
#include "bench/timer.h"
#include "ops/spec.h"
#include "tests/support/on_each_device.h"

namespace convtune::test {
namespace {

using Kind = Activity::Kind;

constexpr StopRule rule{.min_samples = 3, .max_samples = 4, .max_error = 0.01, .max_total_us = 1000};

TEST(StopRule, SaysWhyItStopped) {
  EXPECT_EQ(should_stop(std::array{10.0, 10.0}, rule), Stop::not_yet);
  EXPECT_EQ(should_stop(std::array{10.0, 10.1, 10.0}, rule), Stop::steady);
  EXPECT_EQ(should_stop(std::array{10.0, 14.0, 9.0}, rule), Stop::not_yet);
  EXPECT_EQ(should_stop(std::array{10.0, 14.0, 9.0, 13.0}, rule), Stop::too_noisy);
  EXPECT_EQ(should_stop(std::array{5000.0}, rule), Stop::out_of_time);
  EXPECT_EQ(should_stop(std::array{0.0, 0.0, 0.0}, rule), Stop::not_yet);
}

TEST(StopRule, AnOutlierMovesNeitherMedianNorSpread) {
  const Timing timing = summarize(std::array{10.0, 9.0, 900.0, 11.0, 8.0});
  EXPECT_EQ(timing.median_us, 10);
  EXPECT_DOUBLE_EQ(timing.spread, 0.2);
}

TEST(StopRule, TheMedianResolvesLessThanATick) {
  const auto median_with = [](int long_samples) {
    std::vector<double> times(100, 1.504);
    std::fill_n(times.begin(), long_samples, 1.536);
    times.back() += 0.001;
    return summarize(times).median_us;
  };
  EXPECT_DOUBLE_EQ(median_with(0), 1.504);
  EXPECT_DOUBLE_EQ(median_with(25), 1.512);
  EXPECT_DOUBLE_EQ(median_with(75), 1.528);
  EXPECT_DOUBLE_EQ(summarize(std::array{10.0, 10.0, 10.0, 900.0}).median_us, 10.008);
}

// Each work "takes" the time that it writes to its stream.
class ScriptedTimer final : public Timer {
 public:
  std::string name() const override { return "scripted"; }
  double lower_bound_us(const Work& /*work*/) override { return 0; }
  std::vector<std::vector<double>> sample(std::span<const Work> works, int rounds) override {
    std::vector<std::vector<double>> times(works.size(), std::vector<double>(rounds));
    for (std::size_t i = 0; i < works.size(); ++i) {
      for (double& time : times[i]) works[i](&time);
    }
    return times;
  }
};

TEST(StopRule, SlowWorkDropsOutWhileFastWorkGoesOn) {
  const auto taking = [](double time_us) {
    return Work([time_us](Stream time) { *static_cast<double*>(time) = time_us; });
  };
  ScriptedTimer timer;
  const auto timings = time_until_stop(timer, std::array{taking(2), taking(1e6)}, final_rule);
  EXPECT_GE(timings[0].samples, final_rule.min_samples);
  EXPECT_EQ(timings[1].samples, 1);
  EXPECT_EQ(timings[1].median_us, 1e6);
}

TEST(Activity, ASampleSpansFromItsFirstStartToItsLastEnd) {
  const std::vector<Activity> activities{
      {Kind::flush, 10, 20},     {Kind::work, 30, 40},     {Kind::gate, 50, 900},
      {Kind::flush, 1000, 1900}, {Kind::work, 2500, 3000}, {Kind::work, 2000, 4500},
      {Kind::flush, 5000, 5900}, {Kind::work, 6000, 7000}, {Kind::work, 8000, 9000}};
  EXPECT_EQ(spans_us(activities), (std::vector{2.5, 3.0}));
}

TEST(Activity, IncompleteRecordsGiveNoTimes) {
  EXPECT_EQ(spans_us({{Kind::gate, 1, 2}, {Kind::flush, 3, 4}, {Kind::work, 0, 0}}), std::nullopt);
  EXPECT_EQ(spans_us({{Kind::gate, 1, 2}, {Kind::flush, 3, 4}}), std::nullopt);
}

TEST(Activity, BusyTimeCountsOverlapOnceAndGapsNever) {
  EXPECT_EQ(busy_us({{Kind::work, 1000, 3000},
                     {Kind::work, 2000, 4000},
                     {Kind::work, 2500, 2600},
                     {Kind::work, 90000, 91000}}),
            4);
}

TEST(Floor, AnH200HasItsMeasuredRates) {
  EXPECT_NEAR(peak_flops(typical_device_info(90), Arithmetic::f32), 60e12, 0.5e12);
  EXPECT_NEAR(peak_flops(typical_device_info(90), Arithmetic::tf32), 400e12, 2e12);
  EXPECT_NEAR(peak_flops(typical_device_info(90), Arithmetic::bf16), 800e12, 4e12);
}

TEST(TimerKernels, CompileForEachArchitecture) {
  for (const char* target : {"sm_80", "sm_90a", "sm_120"})
    EXPECT_EQ(timer_kernels(target).substr(1, 3), "ELF");
}

using GpuTimer = DeviceTest;

TEST_F(GpuTimer, GivesEachWorkItsOwnSamplesInBothCacheModes) {
  open("cuda");
  if (IsSkipped()) return;
  const Buffer buffer = device->allocate(1 << 20);
  int runs = 0;
  const Work work = [&](Stream stream) {
    device->fill(buffer.get(), 0, 1 << 20, stream);
    ++runs;
  };
  for (const Cache cache : {Cache::cold, Cache::hot}) {
    runs = 0;
    const auto timer = make_timer(*device, cache);
    const auto times = timer->sample(std::array{work, work}, 20);
    EXPECT_EQ(timer->name(), "cupti");
    EXPECT_EQ(runs, 2 * (20 + 1));
    EXPECT_EQ(times.at(0).size(), 20);
    EXPECT_EQ(times.at(1).size(), 20);
  }
}

}  // namespace
}  // namespace convtune::test
