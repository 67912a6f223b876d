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

// Two values through PReLU, rounded once. A test of each sign would take a predicate, of which a thread has
// too few to keep many values in flight. Here one of the two parts is zero, so their sum is exact.
template <class T>
INLINE u32 pack_with_slopes(const float* values, const float* slopes) {
  float below[2], signs[2];
  UNROLL
  for (int i = 0; i < 2; ++i) {
    below[i] = values[i] * -at_least(fabsf(slopes[i]), 0x1p-126f);  // 0 would make NaN of an Inf
    signs[i] = slopes[i] > 0.0f ? -1.0f : slopes[i] < 0.0f ? 1.0f : 0.0f;
  }
  const u32 sizes = pack_at_least_zero<T>(below[0], below[1]), factors = pack<T>(signs[0], signs[1]);
  u32 word = pack_at_least_zero<T>(values[0], values[1]);
#ifdef __CUDACC__
  if constexpr (is_same<T, BFloat>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(word) : "r"(sizes), "r"(factors));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(word) : "r"(sizes), "r"(factors));
  }
  return word;
#else
  const auto sum = [&](int i) { return unpack<T>(sizes, i) * unpack<T>(factors, i) + unpack<T>(word, i); };
  return pack<T>(sum(0), sum(1));
#endif
}
