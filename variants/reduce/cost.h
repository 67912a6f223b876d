// A rough time for a memory-bound launch, which orders the configs of the reduce variants.
#pragma once

#include <algorithm>
#include <cmath>

#include "variants/variant.h"

namespace convtune::reduce {

struct Work {
  int64_t blocks = 0;
  int64_t threads = 0;  // this and the rest are per block
  int64_t registers = 32;
  int64_t shared_bytes = 0;
  double l2_bytes = 0;
  double busy_cycles = 0;  // of the SM's L1 or schedulers, whichever is the busier
  double round_trips = 1;  // to memory, one after the other
};

inline double time_us(const Target& target, const Work& work) {
  constexpr double round_trip_us = 0.7, dram_bytes_per_us = 4.5e6, l2_bytes_per_cycle = 36;
  const DeviceInfo& device = target.device;
  const int64_t lanes = round_up(work.threads, 32);
  const int64_t resident =
      std::clamp<int64_t>(std::min({device.max_threads_per_sm / lanes, 65536 / (lanes * work.registers),
                                    device.shared_bytes_per_sm / (work.shared_bytes + 1024)}),
                          1, 32);
  const int64_t per_sm = ceil_div(work.blocks, device.sm_count);

  const double dram_us = static_cast<double>(compulsory_bytes(target.problem)) / dram_bytes_per_us;
  const double l2_us = per_sm * work.l2_bytes / l2_bytes_per_cycle / target.cycles_per_us();
  const double busy_us = per_sm * work.busy_cycles / target.cycles_per_us();
  const double latency_us = ceil_div(per_sm, resident) * work.round_trips * round_trip_us;
  const double dispatch_us = per_sm * 0.08;
  // The limits overlap, though never perfectly.
  return std::sqrt(dram_us * dram_us + l2_us * l2_us + busy_us * busy_us + latency_us * latency_us +
                   dispatch_us * dispatch_us);
}

}  // namespace convtune::reduce
