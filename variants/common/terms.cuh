// Which taps and inputs meet in an output, one axis at a time, in forward and transposed layers.
#pragma once

#include "variants/common/layer.cuh"

constexpr int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

// The x with a * x = 1 (mod m), for coprime a and m.
constexpr i64 modular_inverse(i64 a, i64 m) {
  return a % m <= 1 ? a % m : (1 + m * (a % m - modular_inverse(m, a % m))) / (a % m);
}

template <int axis, class L = layer>
struct AxisOf {
  static constexpr int filter = L::filter[axis], stride = L::stride[axis], dilation = L::dilation[axis],
                       pad = L::pad[axis];
  static constexpr bool transposed = L::transposed;
  static constexpr int span = (filter - 1) * dilation + 1;

  // The terms of one output step through the taps and the inputs at these rates.
  static constexpr int common = common_divisor(stride, dilation);
  static constexpr int tap_step = transposed ? stride / common : 1;
  static constexpr int input_step = transposed ? -dilation / common : dilation;
  static constexpr int terms = ceil_div(filter, tap_step);
};
using Depth = AxisOf<0>;
using Height = AxisOf<1>;
using Width = AxisOf<2>;

// The terms of one output, numbered from 0 to Axis::terms. Some may lie outside the filter or the input.
template <class Axis>
struct Terms {
  Index first_input;
  int first_tap = 0;

  Terms() = default;

  INLINE explicit Terms(Index output) {
    if constexpr (Axis::transposed) {
      // Counting from a few strides earlier keeps the division unsigned.
      constexpr int lead = ceil_div(larger(-Axis::pad, 0), Axis::stride);
      UIndex position = output + Axis::pad + lead * Axis::stride;
      const int phase = take(position, Axis::stride);
      first_input = static_cast<Index>(position) - lead;
      first_tap = phase;
      if constexpr (Axis::dilation > 1) {
        constexpr u64 inverse = modular_inverse(-Axis::input_step, Axis::tap_step);
        const int tap = phase / Axis::common * inverse % Axis::tap_step;
        first_tap = phase % Axis::common == 0 ? smaller(tap, +Axis::filter) : +Axis::filter;
        first_input += (phase - first_tap * Axis::dilation) / Axis::stride;
      }
    } else {
      first_input = output * Axis::stride - Axis::pad;
    }
  }

  INLINE Index input(int term) const { return first_input + term * Axis::input_step; }
  INLINE int tap(int term) const { return first_tap + term * Axis::tap_step; }
  INLINE bool exists(int term, Index extent) const {
    return tap(term) < Axis::filter && inside(input(term), extent);
  }
};
