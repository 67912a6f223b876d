// Activations in f32. `Result` is the type that the value is rounded to, which sets the accuracy needed.
#pragma once

#include "device/kernel/fast_math.cuh"
#include "ops/activations.h"

using convtune::Act;

INLINE float fast_sigmoid(float z) { return fast_reciprocal(1.0f + fast_exp2(z * -1.44269504f)); }

// With half the special functions of z * fast_sigmoid(z), and within 2^-12 of z: enough for a 16-bit output,
// but not for an input, whose errors add up.
INLINE float fast_silu(float z) { return fmaf(0.5f * z, fast_tanh(0.5f * z), 0.5f * z); }

// erff can take longer than a thin layer's convolution. This fits log2 of the normal distribution's tail, and
// is within 2e-6 of gelu everywhere.
INLINE float fast_gelu(float z) {
  const float t = fminf(fabsf(z), 12.0f);
  float log_tail = fmaf(t, -0.000455571783f, 0.00701646388f);
  log_tail = fmaf(t, log_tail, -0.0518285073f);
  log_tail = fmaf(t, log_tail, -0.459779305f);
  log_tail = fmaf(t, log_tail, -1.15098165f);
  return fmaf(-t, fast_exp2(fmaf(t, log_tail, -1.0f)), at_least(z, 0.0f));
}

// With n = e^z (e^z + 2), tanh(softplus(z)) is n / (n + 2). Written as 1 - 2 / (n + 2), it survives the
// overflow of n, but cancels below 0.
INLINE float fast_mish(float z) {
  const float power = fast_exp2(z * 1.44269504f), n = power * (power + 2.0f),
              share = fast_reciprocal(n + 2.0f);
  return z * (z > 0.0f ? fmaf(-2.0f, share, 1.0f) : n * share);
}

// For z < 0, to a relative 2^-15. Near 0 the subtraction would cancel, so a series takes over.
INLINE float fast_expm1(float z) {
  return z > -0x1p-7f ? fmaf(0.5f * z, z, z) : fast_exp2(z * 1.44269504f) - 1.0f;
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and the constants hold the factor -2 log2(e).
INLINE float fast_gelu_tanh(float z) {
  return z * fast_reciprocal(1.0f + fast_exp2(z * fmaf(z * z, -0.102943240f, -2.30220820f)));
}

// z + sin^2(t) / alpha, with t = alpha z, is z + z sin^2(t) / t, which needs no case for a tiny alpha or for
// 0. Counted in periods, t is reduced exactly. From 2^23 on it is a whole number, and the term is below an
// ulp of z.
template <class Result>
INLINE float fast_snake(float z, float alpha) {
  const float periods = z * alpha * 0.318309886f;
  const float size = at_most(at_least(fabsf(periods), 0x1p-60f), 0x1p23f);
  const float phase = size - ((size + 0x1p23f) - 0x1p23f), s = phase * phase;
  // Fits of sin^2(pi phase) / (pi s), which leave the result within 2^-15 and 2^-24 of z.
  float fit = fmaf(fmaf(fmaf(s, -7.47863913f, 13.2215576f), s, -10.3097f), s, 3.14111876f);
  if constexpr (sizeof(Result) == 4) {
    fit = fmaf(fmaf(fmaf(s, -1.05382776f, 4.14393187f), s, -9.57908344f), s, 13.600214f);
    fit = fmaf(fmaf(fit, s, -10.3354053f), s, 3.1415925f);
  }
  const float share = fit * s * fast_reciprocal(size);
  return fmaf(z, periods < 0.0f ? -share : share, z);
}

template <Act act, class Result>
INLINE float activate(float z, float parameter) {
  if constexpr (act == Act::relu) return at_least(z, 0.0f);
  if constexpr (act == Act::relu6) return at_most(at_least(z, 0.0f), 6.0f);
  if constexpr (act == Act::silu) return z * fast_sigmoid(z);
  if constexpr (act == Act::gelu && sizeof(Result) == 2) return fast_gelu(z);
  if constexpr (act == Act::gelu && sizeof(Result) == 4) return 0.5f * z * (1.0f + erff(z * 0.707106781f));
  if constexpr (act == Act::tanh) return tanhf(z);
  if constexpr (act == Act::sigmoid) return fast_sigmoid(z);
  if constexpr (act == Act::hardswish) return z * fminf(fmaxf(fmaf(z, 1.0f / 6, 0.5f), 0.0f), 1.0f);
  if constexpr (act == Act::prelu || act == Act::prelu_per_channel) return z < 0.0f ? z * parameter : z;
  if constexpr (act == Act::mish) return fast_mish(z);
  if constexpr (act == Act::elu)
    return z < 0.0f ? parameter * (sizeof(Result) == 2 ? fast_expm1(z) : expm1f(z)) : z;
  if constexpr (act == Act::gelu_tanh) return fast_gelu_tanh(z);
  if constexpr (act == Act::snake) return fast_snake<Result>(z, parameter);
  return z;
}
