// What the igemm variants' host descriptions share: limits, fragment sizes and the terms of their estimates.
#pragma once

#include "variants/common/costs.h"
#include "variants/igemm/geometry.cuh"
#include "variants/variant.h"

namespace convtune::igemm {

// Three tf32 products err by up to about 11 * 2^-24 of a term, and the bound allows 2 * sqrt(terms) *
// 2^-24.
constexpr int64_t fewest_f32_terms = 32;

// The conditions that hold for the whole family.
Support supports_tensor_cores(const Problem& problem);

inline int64_t step_channels(const Problem& problem) { return 2 * per_vector(problem.input().type); }

// The most channels of a pixel that one aligned load can take.
int64_t adjacent_channels(const Target& target);

// With one pixel to a lane.
PixelLoads pixel_loads(const Target& target);

// The most registers that a thread can have with this many warps on an SM.
int64_t register_limit(int64_t warps_per_sm);
// How many blocks an SM holds at once; 0 if it cannot run one.
int64_t resident_blocks(const DeviceInfo& device, int64_t warps, int64_t registers, int64_t shared_bytes);

inline double cycles_per_product(const Problem& problem) {
  return problem.arithmetic == Arithmetic::f32 ? 5.4 : 1.6;
}

}  // namespace convtune::igemm
