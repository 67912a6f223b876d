// The part of CUDA C++ that kernels use, for the host compiler. It includes no system header, which keeps
// a kernel's compilation short.
#pragma once

#include "device/host/thread_context.h"

// The scheduler points this at the running thread before it resumes one.
extern "C" {
__attribute__((visibility("default"))) const convtune::host::ThreadContext* convtune_thread;
}

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx (convtune_thread->thread_index)
#define blockIdx (convtune_thread->block_index)
#define blockDim (convtune_thread->block_size)
#define gridDim (convtune_thread->grid_size)

extern "C" {
double exp(double) noexcept;
double erfc(double) noexcept;
double tanh(double) noexcept;
double log1p(double) noexcept;
double expm1(double) noexcept;
float expm1f(float) noexcept;
double sin(double) noexcept;
double sqrt(double) noexcept;
double fabs(double) noexcept;
double rint(double) noexcept;
double fmin(double, double) noexcept;
double fmax(double, double) noexcept;
double frexp(double, int*) noexcept;
double ldexp(double, int) noexcept;
float expf(float) noexcept;
float exp2f(float) noexcept;
float erff(float) noexcept;
float tanhf(float) noexcept;
float sqrtf(float) noexcept;
float fabsf(float) noexcept;
float fminf(float, float) noexcept;
float fmaxf(float, float) noexcept;
float fmaf(float, float, float) noexcept;
}

inline void __syncthreads() { convtune_thread->sync_block(); }
inline int __syncthreads_or(int predicate) {
  static bool any;
  __syncthreads();  // all threads have read the last result
  any = false;
  __syncthreads();
  any |= predicate != 0;
  __syncthreads();
  return any;
}
inline void __syncwarp() { convtune_thread->sync_warp(); }
inline void __threadfence() {}
inline void __trap() { __builtin_trap(); }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline float __fdiv_rn(float dividend, float divisor) { return dividend / divisor; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (8 * (selector >> 4 * i & 7)) & 0xff) << 8 * i;
  return result;
}

// One thread runs at a time, so these need no hardware support.
template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomicMin(T* address, T value) {
  const T old = *address;
  if (value < old) *address = value;
  return old;
}

namespace convtune::host {

// Every lane's value of T, after all have arrived. Valid until the warp's next exchange but one.
template <class T>
class WarpValues {
 public:
  explicit WarpValues(const T& own) : bytes_(convtune_thread->exchange(&own, sizeof(T))) {
    static_assert(sizeof(T) <= exchange_bytes);
  }
  const T& operator[](unsigned lane) const {
    return *reinterpret_cast<const T*>(bytes_ + lane * exchange_bytes);
  }

 private:
  const unsigned char* bytes_;
};

template <class T>
struct Argument {
  static const T& at(const void* address) { return *static_cast<const T*>(address); }
};
template <class T>
struct Argument<const T&> : Argument<T> {};

template <class... Parameters>
bool call_kernel(void (*kernel)(Parameters...), const void* const* arguments, unsigned count) {
  struct Call {
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  // Braces, unlike a function's parentheses, evaluate from left to right.
  if (count == sizeof...(Parameters)) Call{kernel, Argument<Parameters>::at(*arguments++)...};
  return count == sizeof...(Parameters);
}

inline float half_to_float(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, magnitude = (bits & 0x7fffu) << 13;
  if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(sign | 0x7f800000 | magnitude);
  return __uint_as_float(sign | __float_as_uint(__uint_as_float(magnitude) * 0x1p112f));
}

inline unsigned short float_to_half(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000,
                 magnitude = __float_as_uint(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) return 0x7fff;
  if (magnitude >= 0x477ff000) return sign | 0x7c00;
  // Below 2^-14 the spacing is that of floats at 0.5, so an addition does the rounding.
  if (magnitude < 0x38800000) return sign | (__float_as_uint(__uint_as_float(magnitude) + 0.5f) - 0x3f000000);
  return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline unsigned short float_to_bfloat(float value) {
  const unsigned bits = __float_as_uint(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace convtune::host
