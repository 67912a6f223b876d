#include "bench/final_timing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace convtune {
namespace {

constexpr int attempts_while_disturbed = 3;
// About as long as the flush before a sample takes. A shorter layer is not what loads the card.
constexpr double least_heavy_us = 80;
// The cap's controller follows the load within tens of milliseconds. It has further to go from rest.
constexpr double warm_up_us = 150'000, settle_us = 100'000;
// The flushes between samples ease the load, so a few samples alternate with a longer stretch without any.
constexpr double stretch_us = 12'000, sampling_us = 1'500;
constexpr int stretches_per_turn = 5, most_samples_per_stretch = 6;
// Each sample follows a run of the same work. One this long is a sustained load already.
constexpr double self_settling_us = 40'000;
constexpr double noise = 1.02;

int runs_in(double span_us, const Timing& timing) {
  return static_cast<int>(std::ceil(span_us / timing.median_us));
}

void take_turn(Timer& timer, const Work& work, const Timing& brief, std::vector<double>& times_us) {
  timer.load(work, runs_in(settle_us, brief));
  for (int i = 0; i < stretches_per_turn; ++i) {
    timer.load(work, runs_in(stretch_us, brief));
    const auto taken =
        timer.sample({&work, 1}, std::min(runs_in(sampling_us, brief), most_samples_per_stretch));
    times_us.insert(times_us.end(), taken[0].begin(), taken[0].end());
  }
}

// Fastest first, but starting with the fastest that may win.
std::vector<std::size_t> in_order(std::span<const Entrant> entrants, const std::vector<Timing>& timings) {
  std::vector<std::size_t> order(entrants.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return timings[i].median_us; });
  const auto leader = std::ranges::find_if(order, [&](std::size_t i) {
    return entrants[i].kind == Entrant::Class::ours || entrants[i].kind == Entrant::Class::cudnn;
  });
  if (leader != order.end()) std::rotate(order.begin(), leader, leader + 1);
  return order;
}

// Replaces the brief timings of the contenders, unless the leader's load proves harmless.
void time_under_load(Timer& timer, const GpuState& gpu, std::span<const Entrant> entrants,
                     const std::vector<std::size_t>& order, bool is_heavy, std::vector<Timing>& timings) {
  std::vector<std::vector<double>> times_us(entrants.size());
  std::map<Entrant::Class, double> best_us;
  std::vector<std::size_t> contenders;
  timer.load(entrants[order[0]].work, runs_in(warm_up_us, timings[order[0]]));
  for (const std::size_t i : order) {
    if (timings[i].median_us >= self_settling_us) continue;
    // Load only slows, so one that is behind without it needs no turn.
    const auto best = best_us.find(entrants[i].kind);
    if (best != best_us.end() && timings[i].median_us > noise * best->second) continue;
    take_turn(timer, entrants[i].work, timings[i], times_us[i]);
    const double loaded_us = summarize(times_us[i]).median_us;
    if (contenders.empty() && !is_heavy && !gpu.is_power_capped() &&
        loaded_us <= noise * timings[i].median_us)
      return;
    best_us[entrants[i].kind] = best == best_us.end() ? loaded_us : std::min(best->second, loaded_us);
    contenders.push_back(i);
  }
  // In reverse, so that a card that warms up slows all alike.
  std::ranges::reverse(contenders);
  for (const std::size_t i : contenders) {
    take_turn(timer, entrants[i].work, timings[i], times_us[i]);
    timings[i] = summarize(times_us[i]);
  }
}

}  // namespace

FinalTimes time_finalists(Timer& timer, const GpuState& gpu, std::span<const Entrant> entrants,
                          Sustain sustain) {
  if (entrants.empty()) return {};
  const bool is_asked = sustain == Sustain::every_layer;
  std::vector<Work> works(entrants.size());
  std::ranges::transform(entrants, works.begin(), &Entrant::work);
  for (int attempt = 1;; ++attempt) {
    gpu.rest();
    FinalTimes result{.disturbance = gpu.disturbance()};
    result.timings = time_until_stop(timer, works, final_rule);
    const bool met_cap = gpu.is_power_capped();
    const std::vector<std::size_t> order = in_order(entrants, result.timings);
    // CPU times, and those under a profiler, decide nothing about a GPU.
    const double leader_us = result.timings[order[0]].median_us;
    const bool is_long = timer.name() == "cupti" && (is_asked || leader_us >= least_heavy_us);
    if (result.disturbance.empty()) result.disturbance = gpu.disturbance();
    const bool is_last = attempt == attempts_while_disturbed;
    // A short layer met the cap through a slow finalist's load, which it may escape next time.
    if (!is_last && (!result.disturbance.empty() || (met_cap && !is_long))) continue;
    if (is_long && leader_us < self_settling_us) {
      time_under_load(timer, gpu, entrants, order, is_asked || met_cap, result.timings);
      if (result.disturbance.empty()) result.disturbance = gpu.disturbance();
    }
    gpu.rest();  // whatever is timed next must not inherit this clock
    if (is_last || result.disturbance.empty()) return result;
  }
}

}  // namespace convtune
