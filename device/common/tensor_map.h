// What the tensor memory accelerator of sm_90 is told of a tensor, so that it can copy boxes of it.
#pragma once

#include <array>
#include <cstddef>

#include "base/integers.h"

namespace convtune {

// A box lands densely, its first axis fastest, with zeros where it is outside the tensor.
struct BoxedTensor {
  static constexpr int rank = 5, longest_box = 256, longest_step = 8;

  const void* start;  // aligned to 16 bytes, like the strides
  int element_bytes;  // 1, 2 or 4
  std::array<int64_t, rank> extents;
  std::array<int64_t, rank> stride_bytes;  // the first axis has no gaps, whatever this says
  std::array<std::int16_t, rank> box;      // elements that land
  std::array<std::int16_t, rank> steps;    // between them. Together they span at most `longest_box`
  bool is_swizzled;  // then its rows have 32, 64 or 128 bytes, and otherwise any multiple of 16

  int row_bytes() const { return box[0] * element_bytes; }
};

// A kernel's argument, in the device's own encoding.
struct alignas(64) TensorMap {
  std::byte bytes[128];
};

}  // namespace convtune
