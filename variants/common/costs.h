// What the descriptions of the matrix-product families share: sizes, and the terms of their estimates.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "device/common/device_info.h"
#include "ops/problem.h"

namespace convtune {

// ColumnConstants has room for every step that may have a value for each output channel.
constexpr int64_t constant_bytes_per_column = [] {
  int64_t bytes = 0;
  for (int key = 0; key < step_key_count; ++key)
    bytes += declaration_of(static_cast<StepKey>(key)).operand == Like::output_channels ? 4 : 0;
  return bytes;
}();

// The largest power of two, up to the power of two `most`, that divides `count`.
constexpr int64_t widest_dividing(int64_t count, int64_t most) { return (count | most) & -(count | most); }

inline int64_t per_vector(DType type) { return 16 / size_of(type); }

inline double real(int64_t count) { return static_cast<double>(count); }

// What each thread, and each block, may take if so many blocks share an SM.
inline int64_t registers_per_thread(int64_t threads, int64_t blocks) {
  return std::min<int64_t>(65536 / (threads * blocks) / 8 * 8, 255);
}
inline int64_t shared_room(const DeviceInfo& device, int64_t blocks) {
  return std::min(device.shared_bytes_per_block, device.shared_bytes_per_sm / blocks - 1024);
}

// Rates of one SM of an H200. Other cards differ, but mostly by a common factor, which reorders nothing.
constexpr double memory_bytes_per_cycle = 18;
constexpr double l2_bytes_per_cycle = 26;
constexpr double shared_bytes_per_cycle = 128;
constexpr double memory_latency_cycles = 1200;

// The time of activities that overlap, though never perfectly.
inline double overlapped(std::initializer_list<double> cycles) {
  double cubes = 0;
  for (const double value : cycles) cubes += value * value * value;
  return std::cbrt(cubes);
}

}  // namespace convtune
