#pragma once

#include <algorithm>

#include "device/common/device.h"
#include "tuner/verify/kernels/kernel_arguments.h"

namespace convtune {

// Queues one of the verifier's kernels, whose threads share out so many elements.
template <class Args>
void launch_over(Device& device, Module& module, const char* kernel, int64_t elements, const Args& args) {
  const int64_t blocks = std::min<int64_t>(ceil_div(elements, verifier_threads), 64 * device.info().sm_count);
  module.kernel(kernel).launch(
      {.grid = {static_cast<unsigned>(blocks), 1, 1}, .block = {verifier_threads, 1, 1}}, &args,
      device.stream());
}

}  // namespace convtune
