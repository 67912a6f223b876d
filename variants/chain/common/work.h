// The terms of the fused kernels' estimates. Each stage is a number of like jobs, which warps take in turn.
#pragma once

#include "variants/common/costs.h"
#include "variants/variant.h"

namespace convtune::chain {

// From L2, while not all SMs load at once.
constexpr double bytes_per_cycle_of_one_sm = 40;

struct Job {
  double instructions = 0, products = 0, shared_cycles = 0;
};

// Of one stage, for all `blocks` that share an SM.
inline double cycles_of(const Job& job, int64_t jobs, int64_t warps, double blocks) {
  constexpr double schedulers = 4, cycles_of_a_product = 1.6, barrier_cycles = 150;
  constexpr double cycles_of_an_instruction = 2.3;  // for a warp alone
  const double tensor_cycles = job.products * cycles_of_a_product;
  const double busy = overlapped({job.instructions / schedulers, tensor_cycles, job.shared_cycles});
  const double alone =
      real(ceil_div(jobs, warps)) * (cycles_of_an_instruction * job.instructions + 2 * tensor_cycles);
  return overlapped(
      {1.1 * std::ceil(blocks * real(jobs) / schedulers) * schedulers * busy, barrier_cycles + alone});
}

// Given the cycles of the busiest SM.
inline double whole_us(const Target& target, double cycles) {
  constexpr double launch_us = 1.2;
  const double memory =
      real(compulsory_bytes(target.problem)) / memory_bytes_per_cycle / target.device.sm_count;
  return launch_us + overlapped({cycles, memory_latency_cycles + memory}) / target.cycles_per_us();
}

}  // namespace convtune::chain
