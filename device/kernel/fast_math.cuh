// Single instructions that C++ has no name for.
#pragma once

#include "device/kernel/portable.cuh"

#ifdef __CUDACC__
#define CONVTUNE_INSTRUCTION(text, on_host, ...) \
  float result;                                  \
  asm(text : "=f"(result) : __VA_ARGS__);        \
  return result
#else
#define CONVTUNE_INSTRUCTION(text, on_host, ...) return on_host
#endif

// Within 2 ulps; results below 2^-126 become zero.
INLINE float fast_exp2(float x) { CONVTUNE_INSTRUCTION("ex2.approx.ftz.f32 %0, %1;", exp2f(x), "f"(x)); }
INLINE float fast_reciprocal(float x) { CONVTUNE_INSTRUCTION("rcp.approx.ftz.f32 %0, %1;", 1 / x, "f"(x)); }
// Within a relative 2^-11.
INLINE float fast_tanh(float x) { CONVTUNE_INSTRUCTION("tanh.approx.f32 %0, %1;", tanhf(x), "f"(x)); }

// Unlike fmaxf and fminf, these keep a NaN in x, as PyTorch's activations do.
INLINE float at_least(float x, float low) {
  CONVTUNE_INSTRUCTION("max.NaN.f32 %0, %1, %2;", x < low ? low : x, "f"(x), "f"(low));
}
INLINE float at_most(float x, float high) {
  CONVTUNE_INSTRUCTION("min.NaN.f32 %0, %1, %2;", x > high ? high : x, "f"(x), "f"(high));
}

// Gives `sum` unless `valid`. Written as a condition, it often becomes a product and a selection.
INLINE float fma_if(bool valid, float a, float b, float sum) {
#ifdef __CUDACC__
  asm("{.reg .pred p; setp.ne.u32 p, %3, 0; @p fma.rn.f32 %0, %1, %2, %0;}"
      : "+f"(sum)
      : "f"(a), "f"(b), "r"(u32{valid}));
  return sum;
#else
  return valid ? fmaf(a, b, sum) : sum;
#endif
}
