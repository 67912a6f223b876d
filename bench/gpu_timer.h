#pragma once

#include "bench/timer.h"

namespace convtune {

// Times by CUPTI, or by CUDA events while a profiler owns CUPTI.
std::unique_ptr<Timer> make_gpu_timer(Device& device, Cache cache);

}  // namespace convtune
