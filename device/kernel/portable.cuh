// The ground that every kernel stands on, the same under NVRTC and on the host device.
// Functions are device functions by default, lambdas and constexpr functions included.
#pragma once

#define CONVTUNE_KERNEL

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll(count))
#define ASSUME(condition) __builtin_assume(condition)
#define ASSUME_GLOBAL(pointer) __builtin_assume(__isGlobal(pointer))
#define KERNEL_ARGUMENT(Type) const Type
#define KERNEL_OF(name, threads, blocks_per_sm, ...) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) name(__VA_ARGS__)
#else
#include "device/kernel/host_shim.cuh"
#define UNROLL
#define NO_UNROLL
#define UNROLL_BY(count)
#define ASSUME(condition) ((condition) ? void() : __builtin_trap())
#define ASSUME_GLOBAL(pointer) void()
#define KERNEL_ARGUMENT(Type) const Type&
#define KERNEL_OF(name, threads, blocks_per_sm, ...)                                \
  static void convtune_kernel_##name(__VA_ARGS__);                                  \
  extern "C" __global__ bool name(const void* const* arguments, unsigned count) {   \
    return ::convtune::host::call_kernel(convtune_kernel_##name, arguments, count); \
  }                                                                                 \
  static void convtune_kernel_##name(__VA_ARGS__)
#endif

#define INLINE __device__ __forceinline__

// KERNEL_OF starts the definition of a kernel with any parameters. A large struct among them is a
// KERNEL_ARGUMENT, which the host device does not copy for each thread. This one's only parameter is `args`.
#define DEFINE_KERNEL(name, Args, threads, blocks_per_sm) \
  KERNEL_OF(name, threads, blocks_per_sm, KERNEL_ARGUMENT(Args) args)

using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

constexpr int warp_size = 32;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool condition, class Then, class Else>
struct Selector {
  using Type = Then;
};
template <class Then, class Else>
struct Selector<false, Then, Else> {
  using Type = Else;
};
template <bool condition, class Then, class Else>
using Select = typename Selector<condition, Then, Else>::Type;

template <class A, class B>
INLINE constexpr auto smaller(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
INLINE constexpr auto larger(A a, B b) {
  return a < b ? b : a;
}

// For a non-negative dividend.
template <class A, class B>
INLINE constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}
template <class A, class B>
INLINE constexpr auto round_up(A a, B multiple) {
  return ceil_div(a, multiple) * multiple;
}

// For any dividend and a positive divisor.
template <class A, class B>
INLINE constexpr auto floor_div(A a, B b) {
  return (a < 0 ? a - b + 1 : a) / b;
}
template <class A, class B>
INLINE constexpr auto floor_mod(A a, B b) {
  return a - floor_div(a, b) * b;
}

// 0 <= position < extent, in one comparison.
template <class A, class B>
INLINE constexpr bool inside(A position, B extent) {
  using Unsigned = Select<sizeof(A) == 8 || sizeof(B) == 8, u64, u32>;
  return static_cast<Unsigned>(position) < static_cast<Unsigned>(extent);
}

// Hides where a value came from, so that the compiler keeps it in a register and does not recompute it in a
// loop.
template <class T>
INLINE T kept(T value) {
#ifdef __CUDACC__
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else if constexpr (is_same<T, float>) {
    asm volatile("" : "+f"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

// The block's dynamic shared memory, aligned to 128 bytes. On the host device it starts full of NaN.
template <class T>
INLINE T* shared_memory(int offset_bytes = 0) {
#ifdef __CUDACC__
  extern __shared__ __align__(128) unsigned char dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory + offset_bytes);
#else
  return reinterpret_cast<T*>(convtune_thread->shared_memory + offset_bytes);
#endif
}
