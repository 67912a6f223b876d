// Conditional loads and stores that the optimiser sees as single instructions. Given an `if` for each of a
// hundred unrolled accesses, it recomputes addresses inside every one and takes several times as long.
#pragma once

#include "device/kernel/memory.cuh"

#ifdef __CUDACC__
#define CONVTUNE_IF_VALID(operand, instruction) \
  "{.reg .pred p; setp.ne.u32 p, " operand ", 0; @p " instruction ";}"

#define CONVTUNE_PREDICATED_LOAD(qualifier, load, at, clobber)                                              \
  u32* w = vector.words;                                                                                    \
  if constexpr (vector.bytes == 16) {                                                                       \
    asm qualifier(CONVTUNE_IF_VALID("%5", load ".v4.u32 {%0,%1,%2,%3}, [%4]")                               \
                  : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])                                          \
                  : at, "r"(u32{valid})clobber);                                                            \
  } else if constexpr (vector.bytes == 8) {                                                                 \
    asm qualifier(CONVTUNE_IF_VALID("%3", load ".v2.u32 {%0,%1}, [%2]")                                     \
                  : "+r"(w[0]), "+r"(w[1])                                                                  \
                  : at, "r"(u32{valid})clobber);                                                            \
  } else if constexpr (vector.bytes == 4) {                                                                 \
    asm qualifier(CONVTUNE_IF_VALID("%2", load ".u32 %0, [%1]") : "+r"(w[0]) : at, "r"(u32{valid})clobber); \
  } else {                                                                                                  \
    asm qualifier(CONVTUNE_IF_VALID("%2", load ".u16 %0, [%1]") : "+r"(w[0]) : at, "r"(u32{valid})clobber); \
  }

#define CONVTUNE_PREDICATED_STORE(store, at)                                                                 \
  const u32* w = vector.words;                                                                               \
  if constexpr (Vector<T, N>::bytes == 16) {                                                                 \
    asm volatile(CONVTUNE_IF_VALID("%1", store ".v4.u32 [%0], {%2,%3,%4,%5}")::at, "r"(u32{valid}),          \
                 "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])                                                  \
                 : "memory");                                                                                \
  } else if constexpr (Vector<T, N>::bytes == 8) {                                                           \
    asm volatile(CONVTUNE_IF_VALID("%1", store ".v2.u32 [%0], {%2,%3}")::at, "r"(u32{valid}), "r"(w[0]),     \
                 "r"(w[1])                                                                                   \
                 : "memory");                                                                                \
  } else if constexpr (Vector<T, N>::bytes == 4) {                                                           \
    asm volatile(CONVTUNE_IF_VALID("%1", store ".u32 [%0], %2")::at, "r"(u32{valid}), "r"(w[0]) : "memory"); \
  } else {                                                                                                   \
    asm volatile(CONVTUNE_IF_VALID("%1", store ".u16 [%0], %2")::at, "r"(u32{valid}), "r"(w[0]) : "memory"); \
  }
#endif

template <class T, int N>
constexpr bool is_one_access = Vector<T, N>::bytes > 1 && Vector<T, N>::bytes == Vector<T, N>::access_bytes;

// Both loads give zeros unless `valid`. A single byte, and vectors that take more than one access, fall to
// an ordinary `if`.
template <int N, class T>
INLINE Vector<T, N> load_global_if(bool valid, const T* address) {
#ifdef __CUDACC__
  if constexpr (is_one_access<T, N>) {
    Vector<T, N> vector{};
    CONVTUNE_PREDICATED_LOAD(, "ld.global.nc", "l"(address), )
    return vector;
  }
#endif
  return load_global<N>(address, valid);
}

template <int N, class T>
INLINE Vector<T, N> load_shared_if(bool valid, const T* address) {
#ifdef __CUDACC__
  if constexpr (is_one_access<T, N>) {
    Vector<T, N> vector{};
    CONVTUNE_PREDICATED_LOAD(volatile, "ld.shared", "r"(static_cast<u32>(__cvta_generic_to_shared(address))),
                             : "memory")
    return vector;
  }
#endif
  return valid ? load_shared<N>(address) : Vector<T, N>{};
}

template <class T, int N>
INLINE void store_global_if(bool valid, T* address, const Vector<T, N>& vector) {
#ifdef __CUDACC__
  if constexpr (is_one_access<T, N>) {
    CONVTUNE_PREDICATED_STORE("st.global", "l"(address))
    return;
  } else if constexpr (Vector<T, N>::access_bytes == 16) {
    UNROLL
    for (int i = 0; i < Vector<T, N>::word_count; i += 4) {
      const u32* const w = vector.words + i;
      store_global_if(valid, reinterpret_cast<u32*>(address) + i, Vector<u32, 4>{{w[0], w[1], w[2], w[3]}});
    }
    return;
  }
#endif
  if (valid) store_global(address, vector);
}

template <class T, int N>
INLINE void store_shared_if(bool valid, T* address, const Vector<T, N>& vector) {
#ifdef __CUDACC__
  if constexpr (is_one_access<T, N>) {
    CONVTUNE_PREDICATED_STORE("st.shared", "r"(static_cast<u32>(__cvta_generic_to_shared(address))))
    return;
  }
#endif
  if (valid) store_shared(address, vector);
}
