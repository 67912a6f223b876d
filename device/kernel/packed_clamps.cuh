// Clamps of two 16-bit values at once. Where the limit is a value of the type, they commute with rounding.
// Both keep a NaN.
#pragma once

#include "device/kernel/fast_math.cuh"
#include "device/kernel/number_types.cuh"

template <class T>
INLINE u32 pack_at_least_zero(float first, float second) {
#ifdef __CUDACC__
  u32 word;
  if constexpr (is_same<T, BFloat>) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
#else
  return pack<T>(at_least(first, 0.0f), at_least(second, 0.0f));
#endif
}

template <class T>
INLINE u32 both_at_most(u32 word, float high) {
#ifdef __CUDACC__
  if constexpr (is_same<T, BFloat>) {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(word) : "r"(pack<T>(high, high)));
  } else {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(word) : "r"(pack<T>(high, high)));
  }
  return word;
#else
  return pack<T>(at_most(unpack<T>(word, 0), high), at_most(unpack<T>(word, 1), high));
#endif
}
