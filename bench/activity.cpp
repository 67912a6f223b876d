#include "bench/activity.h"

#include <algorithm>

namespace convtune {

std::optional<std::vector<double>> spans_us(std::vector<Activity> activities) {
  const auto lacks_time = [](const Activity& a) { return a.start_ns == 0 || a.end_ns < a.start_ns; };
  if (std::ranges::any_of(activities, lacks_time)) return std::nullopt;
  std::ranges::sort(activities, {}, &Activity::start_ns);

  std::vector<Activity> samples;
  for (const Activity& activity : activities) {
    if (activity.kind == Activity::Kind::gate) {
      samples.clear();
    } else if (activity.kind == Activity::Kind::flush) {
      samples.push_back({Activity::Kind::work, 0, 0});
    } else if (!samples.empty()) {
      Activity& sample = samples.back();
      if (sample.start_ns == 0) sample.start_ns = activity.start_ns;
      sample.end_ns = std::max(sample.end_ns, activity.end_ns);
    }
  }
  if (std::ranges::any_of(samples, lacks_time)) return std::nullopt;
  std::vector<double> spans;
  spans.reserve(samples.size());
  for (const Activity& sample : samples)
    spans.push_back(static_cast<double>(sample.end_ns - sample.start_ns) / 1000);
  return spans;
}

double busy_us(std::vector<Activity> activities) {
  std::ranges::sort(activities, {}, &Activity::start_ns);
  std::uint64_t busy_ns = 0, counted_until = 0;
  for (const Activity& activity : activities) {
    if (activity.start_ns == 0 || activity.end_ns <= std::max(counted_until, activity.start_ns)) continue;
    busy_ns += activity.end_ns - std::max(counted_until, activity.start_ns);
    counted_until = activity.end_ns;
  }
  return static_cast<double>(busy_ns) / 1000;
}

}  // namespace convtune
