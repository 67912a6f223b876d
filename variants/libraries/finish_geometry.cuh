// What the cudnn variant works out for finish.cu.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune {

struct FinishGeometry {
  Int blocks_per_sm;
  Wide a_step, b_step, tap_step;  // the weights' shape is [a, b, taps], as in pack.cu
};

}  // namespace convtune
