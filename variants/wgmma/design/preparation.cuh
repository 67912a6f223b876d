// What the description of wgmma.prepared works out for prepare.cu.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgmma {

constexpr int preparing_threads = 256;

struct Preparation {
  Int load_width;
  Int pixels, pixel_lanes;  // of a thread, and adjacent threads with the same channels
};

}  // namespace convtune::wgmma
