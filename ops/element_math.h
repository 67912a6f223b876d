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
// The precision of the factors of a stage's products. It is the spec's `dtype`. Sums are always in f32.
enum class Arithmetic { f32, tf32, f16, bf16 };
// How a tensor's elements are stored.
enum class DType { f32, f16 = 2, bf16 };

constexpr DType stored_as(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::tf32 ? DType::f32 : static_cast<DType>(arithmetic);
}
// The one that takes the type's values as they are.
constexpr Arithmetic arithmetic_of(DType type) { return static_cast<Arithmetic>(type); }

constexpr int size_of(DType type) { return type == DType::f32 ? 4 : 2; }

// Half the spacing of the stored values at 1.
constexpr double unit_roundoff(DType type) {
  return type == DType::f16 ? 0x1p-11 : type == DType::bf16 ? 0x1p-8 : 0x1p-24;
}

// The nearest value of the type, ties to even, for values within its range.
inline double round_to(DType type, double value) {
  if (type == DType::f32) return static_cast<float>(value);
  int exponent = 0;
  frexp(value, &exponent);
  const int smallest_exponent = type == DType::f16 ? -13 : -125;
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
