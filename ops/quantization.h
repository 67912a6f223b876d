// What the values of an 8-bit tensor stand for: real = (q - zero) * scale. A quantised layer is the layer on
// those real values. Host code and kernels share this file, so it uses no library beyond <math.h>.
#pragma once

#include "ops/element_math.h"

namespace convtune {

// Each is a key of the spec, and an operand of f32 values. The names are ONNX's.
enum class QuantKey { x_scale, x_zero, w_scale, w_zero, y_scale, y_zero, end };
constexpr int quant_key_count = static_cast<int>(QuantKey::end);

// Whether a layer has such an operand, and what each of its values is for.
enum class Grain { none, tensor, channel };

constexpr bool is_zero_point(QuantKey key) { return static_cast<int>(key) % 2 == 1; }
// What stands for one that the layer lacks.
constexpr float neutral_value(QuantKey key) { return is_zero_point(key) ? 0 : 1; }

// The stored value for real / scale, as ONNX's QuantizeLinear gives it. An integer has no NaN, and takes it
// for 0.
inline double quantize_exactly(DType type, double quotient, double zero) {
  if (quotient != quotient) return is_integer(type) ? zero : quotient;
  const double value = is_integer(type) ? rint(quotient) + zero : quotient;
  return round_to(type, fmin(fmax(value, lowest_value(type)), largest_value(type)));
}

}  // namespace convtune
