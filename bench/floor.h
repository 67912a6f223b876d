#pragma once

#include "bench/timer.h"
#include "ops/problem.h"

namespace convtune {

// What a large matrix product sustains on the card, in flops per second.
double peak_flops(const DeviceInfo& gpu, Arithmetic arithmetic);

// The larger of a measured copy of the layer's bytes and its flops at the peak rate. For GPUs only.
double measure_floor_us(const Problem& problem, Device& device, Timer& timer);

}  // namespace convtune
