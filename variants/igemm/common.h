// What the igemm variants' host descriptions share: limits, fragment sizes and the terms of their estimates.
#pragma once

#include <initializer_list>

#include "variants/igemm/geometry.cuh"
#include "variants/variant.h"

namespace convtune::igemm {

// ColumnConstants has room for every step that may have a value for each output channel.
constexpr int64_t constant_bytes_per_column = [] {
  int64_t bytes = 0;
  for (int key = 0; key < step_key_count; ++key)
    bytes += declaration_of(static_cast<StepKey>(key)).operand == Like::output_channels ? 4 : 0;
  return bytes;
}();

// The conditions that hold for the whole family.
Support supports_tensor_cores(const Problem& problem);

// The largest power of two, up to the power of two `most`, that divides `count`.
constexpr int64_t widest_dividing(int64_t count, int64_t most) { return (count | most) & -(count | most); }

inline int64_t per_vector(DType type) { return 16 / size_of(type); }
inline int64_t step_channels(const Problem& problem) { return 2 * per_vector(problem.input().type); }

// The most channels of a pixel that one aligned load can take.
int64_t adjacent_channels(const Target& target);

// With one pixel to a lane.
PixelLoads pixel_loads(const Target& target);

// The most registers that a thread can have with this many warps on an SM.
int64_t register_limit(int64_t warps_per_sm);
// How many blocks an SM holds at once; 0 if it cannot run one.
int64_t resident_blocks(const DeviceInfo& device, int64_t warps, int64_t registers, int64_t shared_bytes);

// Rates of one SM of an H200. Other cards differ, but mostly by a common factor, which reorders nothing.
constexpr double memory_bytes_per_cycle = 18;
constexpr double l2_bytes_per_cycle = 26;
constexpr double shared_bytes_per_cycle = 128;
constexpr double memory_latency_cycles = 1200;
inline double cycles_per_product(const Problem& problem) {
  return problem.arithmetic == Arithmetic::f32 ? 5.4 : 1.6;
}

// The time of activities that overlap, though never perfectly.
double overlapped(std::initializer_list<double> cycles);

}  // namespace convtune::igemm
