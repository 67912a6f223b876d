// 8-bit numbers, four to a 32-bit word.
#pragma once

#include "device/kernel/number_types.cuh"

struct I8 {
  unsigned char bits;
};
struct U8 {
  unsigned char bits;
};
struct E4M3 {
  unsigned char bits;
};

#if defined(__CUDACC__) && __CUDA_ARCH__ >= 890
#define CONVTUNE_CONVERTS_E4M3
#endif

// The first or the last two values of a word of E4M3, as a word of Half. That is exact.
INLINE u32 widen_e4m3(u32 word, int pair) {
#ifdef CONVTUNE_CONVERTS_E4M3
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<u16>(word >> 16 * pair)));
  return halves;
#else
  const auto widen = [](u32 bits) {
    // With the fields of a float lined up, only the biases differ. That holds for subnormals too.
    const float value = __uint_as_float((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120f;
    return (bits & 0x7f) == 0x7f ? __uint_as_float(0x7fc00000) : value;
  };
  return pack<Half>(widen(word >> 16 * pair), widen(word >> (16 * pair + 8)));
#endif
}

// 0 is the one at the lowest address.
template <class T>
INLINE float unpack_byte(u32 word, int which) {
  if constexpr (is_same<T, E4M3>) return unpack<Half>(widen_e4m3(word, which / 2), which % 2);
  if constexpr (is_same<T, I8>) return static_cast<signed char>(word >> 8 * which);
  return static_cast<unsigned char>(word >> 8 * which);
}

// That byte of each of four words. The four results of the same words take eight instructions together.
INLINE u32 same_byte_of(u32 first, u32 second, u32 third, u32 fourth, int which) {
  const u32 interleave = which < 2 ? 0x5140 : 0x7362;
  return __byte_perm(__byte_perm(first, second, interleave), __byte_perm(third, fourth, interleave),
                     which % 2 == 0 ? 0x5410 : 0x7632);
}

namespace byte_detail {

// Two values in the low half of a word.
INLINE u32 narrow_to_e4m3(float first, float second) {
#ifdef CONVTUNE_CONVERTS_E4M3
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  return pair;
#else
  const auto narrow = [](float value) -> u32 {
    if (value != value) return 0x7f;
    const float magnitude = fminf(fabsf(value), 448);
    const u32 bits = __float_as_uint(magnitude), sign = __float_as_uint(value) >> 24 & 0x80;
    // Below 2^-6 the spacing is that of floats at 2^14, so an addition does the rounding.
    if (magnitude < 0x1p-6f) return sign | (__float_as_uint(magnitude + 0x1p14f) - 0x46800000);
    return sign | (bits - 0x3c000000 + 0x7ffff + (bits >> 20 & 1)) >> 20;
  };
  return narrow(first) | narrow(second) << 8;
#endif
}

// Within 16 bits, so that adding a zero point cannot overflow. NaN gives 0.
INLINE int nearest_integer(float value) {
#ifdef __CUDACC__
  short nearest;
  asm("cvt.rni.s16.f32 %0, %1;" : "=h"(nearest) : "f"(value));
  return nearest;
#else
  return value != value ? 0 : static_cast<int>(rint(fmin(fmax(double{value}, -32768), 32767)));
#endif
}

// Moves `later` up by two bytes, and puts these below it.
template <class T>
INLINE u32 push_saturated(u32 later, int first, int second) {
#ifdef __CUDACC__
  u32 word;
  if constexpr (is_same<T, I8>) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(second), "r"(first), "r"(later));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(second), "r"(first), "r"(later));
  }
  return word;
#else
  constexpr int lowest = is_same<T, I8> ? -128 : 0;
  const auto saturated = [](int value) -> u32 { return smaller(larger(value, lowest), lowest + 255) & 0xff; };
  return later << 16 | saturated(second) << 8 | saturated(first);
#endif
}

}  // namespace byte_detail

// Rounds to nearest even, adds an integer's zero point, and saturates.
template <class T>
INLINE u32 pack_bytes(const float (&values)[4], int zero) {
  using namespace byte_detail;
  if constexpr (is_same<T, E4M3>) {
    return narrow_to_e4m3(values[0], values[1]) | narrow_to_e4m3(values[2], values[3]) << 16;
  } else {
    const auto at = [&](int i) { return nearest_integer(values[i]) + zero; };
    return push_saturated<T>(push_saturated<T>(0, at(2), at(3)), at(0), at(1));
  }
}

// Without a zero point, one instruction rounds and packs two values.
template <class T>
INLINE u32 pack_bytes(const float (&values)[4]) {
#ifdef __CUDACC__
  if constexpr (!is_same<T, E4M3>) {
    using byte_detail::push_saturated;
    const auto at = [&](int i) { return __float2int_rn(values[i]); };
    return push_saturated<T>(push_saturated<T>(0, at(2), at(3)), at(0), at(1));
  }
#endif
  return pack_bytes<T>(values, 0);
}

// sum + the four products of the bytes of two words. Each of A and B is I8 or U8.
template <class A, class B>
INLINE int dot_bytes(u32 a, u32 b, int sum) {
#ifdef __CUDACC__
#define CONVTUNE_DP4A(types) asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
  if constexpr (is_same<A, I8> && is_same<B, I8>) CONVTUNE_DP4A("s32.s32");
  if constexpr (is_same<A, I8> && is_same<B, U8>) CONVTUNE_DP4A("s32.u32");
  if constexpr (is_same<A, U8> && is_same<B, I8>) CONVTUNE_DP4A("u32.s32");
  if constexpr (is_same<A, U8> && is_same<B, U8>) CONVTUNE_DP4A("u32.u32");
#else
  for (int i = 0; i < 4; ++i) sum += static_cast<int>(unpack_byte<A>(a, i) * unpack_byte<B>(b, i));
#endif
  return sum;
}
