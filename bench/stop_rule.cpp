#include "bench/stop_rule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace convtune {
namespace {

constexpr int most_rounds_at_once = 6;

double quantile(const std::vector<double>& sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

// The GPU's timer ticks every 32 ns, which is 2% of the shortest kernels, so many of their samples equal the
// median. How many lie on either side of those tells where between two ticks the time lies.
double median_between_ticks(const std::vector<double>& sorted) {
  constexpr double tick_us = 0.032, conversion_jitter_us = 0.0025;
  const double median = quantile(sorted, 0.5);
  const auto below = std::ranges::lower_bound(sorted, median - conversion_jitter_us) - sorted.begin();
  const auto above = sorted.end() - std::ranges::upper_bound(sorted, median + conversion_jitter_us);
  return median + tick_us * static_cast<double>(above - below) / static_cast<double>(sorted.size());
}

double total(std::span<const double> times_us) {
  return std::accumulate(times_us.begin(), times_us.end(), 0.0);
}

// As many as its time allows; one if it has never been timed.
int affordable_rounds(std::span<const double> times_us, const StopRule& rule) {
  if (times_us.empty()) return 1;
  const double rounds = std::ceil((rule.max_total_us - total(times_us)) / times_us.back());
  return static_cast<int>(std::clamp<double>(rounds, 1, most_rounds_at_once));
}

}  // namespace

Timing summarize(std::span<const double> times_us) {
  std::vector<double> sorted(times_us.begin(), times_us.end());
  std::ranges::sort(sorted);
  const double median = median_between_ticks(sorted);
  return {median, (quantile(sorted, 0.75) - quantile(sorted, 0.25)) / median,
          static_cast<int>(sorted.size())};
}

Stop should_stop(std::span<const double> times_us, const StopRule& rule) {
  const bool enough = std::ssize(times_us) >= rule.min_samples;
  const double allowed_spread = rule.max_error * std::sqrt(static_cast<double>(times_us.size()));
  if (enough && summarize(times_us).spread <= allowed_spread) return Stop::steady;  // a NaN is never steady
  if (std::ssize(times_us) >= rule.max_samples) return Stop::too_noisy;
  return total(times_us) >= rule.max_total_us ? Stop::out_of_time : Stop::not_yet;
}

std::vector<Timing> time_until_stop(Timer& timer, std::span<const Work> works, const StopRule& rule,
                                    std::vector<std::vector<double>> times_us) {
  times_us.resize(works.size());
  while (true) {
    std::vector<Work> unfinished;
    std::vector<std::vector<double>*> destinations;
    int rounds = most_rounds_at_once;
    for (std::size_t i = 0; i < works.size(); ++i) {
      if (should_stop(times_us[i], rule) != Stop::not_yet) continue;
      unfinished.push_back(works[i]);
      destinations.push_back(&times_us[i]);
      rounds = std::min(rounds, affordable_rounds(times_us[i], rule));
    }
    if (unfinished.empty()) break;
    const auto taken = timer.sample(unfinished, rounds);
    for (std::size_t i = 0; i < taken.size(); ++i)
      destinations[i]->insert(destinations[i]->end(), taken[i].begin(), taken[i].end());
  }
  std::vector<Timing> timings;
  timings.reserve(times_us.size());
  for (const auto& times : times_us) timings.push_back(summarize(times));
  return timings;
}

}  // namespace convtune
