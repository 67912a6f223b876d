// The types of elements, and how values round to them.
// Host code and kernels share this file, so it uses no library beyond <math.h>.
#pragma once

#ifndef CONVTUNE_KERNEL
#include <math.h>  // NOLINT(modernize-deprecated-headers): the global names are those that kernels have
#endif

namespace convtune {

// Stored Plans hold the values of these enums: add to their ends only.
enum class Op : long long { conv, deconv, conv_reduce, deconv_reduce, bias_act, norm_stats, wgrad };
enum class Layout { nhwc, nchw, gnhwc };
enum class PadMode : long long { zeros, reflect, replicate };
// Over the channels of each pixel: x / sqrt(mean(x^2) + epsilon), the same of x - mean(x), and
// x / max(sqrt(sum(x^2)), epsilon).
enum class ChannelNorm : long long { none, rms, layer, l2 };
// Which tensor of a wgrad is summed over its pixels too. A deconv's gradient is the `input` of its wgrad.
enum class BiasFrom : long long { none, gradient, input };
// The precision of the factors of a stage's products. It is the spec's `dtype`. Sums of integers are in i32,
// and all others in f32.
enum class Arithmetic { f32, tf32, f16, bf16, i8, u8, e4m3 };
// How a tensor's elements are stored. e4m3 has NaN but no infinities, as PyTorch's float8_e4m3fn.
enum class DType { f32, f16 = 2, bf16, i8, u8, e4m3, i32 };

constexpr DType stored_as(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::tf32 ? DType::f32 : static_cast<DType>(arithmetic);
}
// The one that takes the type's values as they are.
constexpr Arithmetic arithmetic_of(DType type) { return static_cast<Arithmetic>(type); }

// One whose values need no scale.
constexpr bool is_float(DType type) { return type <= DType::bf16; }
constexpr bool is_8_bit(DType type) { return !is_float(type) && type != DType::i32; }
constexpr bool is_integer(DType type) { return !is_float(type) && type != DType::e4m3; }

constexpr int size_of(DType type) {
  return is_8_bit(type) ? 1 : type == DType::f32 || type == DType::i32 ? 4 : 2;
}

// Both are finite.
constexpr double largest_value(DType type) {
  switch (type) {
    case DType::f16: return 65504;
    case DType::bf16: return 0x1.fep127;
    case DType::i8: return 127;
    case DType::u8: return 255;
    case DType::e4m3: return 448;
    case DType::i32: return 0x7fffffff;
    default: return 0x1.fffffep127;
  }
}
constexpr double lowest_value(DType type) {
  return type == DType::u8 ? 0 : -largest_value(type) - (is_integer(type) ? 1 : 0);
}
// A tf32 layer's tensors hold any float, but the operand of a tensor core does not.
constexpr double largest_value(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::tf32 ? 0x1.ffcp127 : largest_value(stored_as(arithmetic));
}

// Half the spacing of the stored values at 1. It is not for integers.
constexpr double unit_roundoff(DType type) {
  return type == DType::f16 ? 0x1p-11 : type == DType::bf16 ? 0x1p-8 : type == DType::e4m3 ? 0x1p-4 : 0x1p-24;
}

// The nearest value of the type, ties to even, for values within its range.
inline double round_to(DType type, double value) {
  if (type == DType::f32) return static_cast<float>(value);
  if (is_integer(type)) return rint(value);
  int exponent = 0;
  frexp(value, &exponent);
  const int smallest_exponent = type == DType::f16 ? -13 : type == DType::e4m3 ? -5 : -125;
  const double spacing =
      ldexp(unit_roundoff(type), exponent < smallest_exponent ? smallest_exponent : exponent);
  return rint(value / spacing) * spacing;
}

// Roundings beyond f32 accumulation that a Plan admits to.
struct Numerics {
  // Unit roundoff of the type in which sums or partial sums are kept before the epilogue; 0 for f32.
  double partial_roundoff = 0;
  // For Winograd and FFT, whose error is spread over the outputs: its bound, as a share of a typical sum.
  // A Plan that needs it is only a baseline.
  double normwise_error = 0;
};

}  // namespace convtune
