#pragma once

#include <span>
#include <vector>

#include "bench/timer.h"

namespace convtune {

struct StopRule {
  int min_samples;
  int max_samples;
  double max_error;  // the spread over the root of the number of samples: about the median's relative error
  double max_total_us;  // slow work gets fewer samples
};

// For ranking the candidates of a search, and for the figures that are reported.
constexpr StopRule search_rule{
    .min_samples = 7, .max_samples = 19, .max_error = 0.012, .max_total_us = 5'000};
constexpr StopRule final_rule{
    .min_samples = 25, .max_samples = 151, .max_error = 0.004, .max_total_us = 40'000};

enum class Stop { not_yet, steady, too_noisy, out_of_time };
Stop should_stop(std::span<const double> times_us, const StopRule& rule);

struct Timing {
  double median_us = 0;
  double spread = 0;  // interquartile range over median
  int samples = 0;
};
Timing summarize(std::span<const double> times_us);

// Samples the works, interleaved, until the rule stops each. `times_us` may hold samples taken before.
std::vector<Timing> time_until_stop(Timer& timer, std::span<const Work> works, const StopRule& rule,
                                    std::vector<std::vector<double>> times_us = {});

}  // namespace convtune
