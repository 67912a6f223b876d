// Predicated stores. Given an `if`, the compiler moves each output's loads and arithmetic behind a branch of
// its own, and a thread's outputs then wait for each other.
#pragma once

#include "variants/common/epilogue.cuh"

#define PREDICATED_STORE(instruction, ...)                                                         \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global." instruction ";}" ::"l"(piece), \
               "r"(int{valid}), __VA_ARGS__)

// For N a power of two.
template <class T, int N>
INLINE void store_global_if(bool valid, T* address, const Vector<T, N>& vector) {
#ifdef __CUDACC__
  constexpr int bytes = Vector<T, N>::access_bytes;
  UNROLL
  for (int i = 0; i < Vector<T, N>::bytes / bytes; ++i) {
    const char* const piece = reinterpret_cast<char*>(address) + i * bytes;
    const u32* const words = vector.words + i * bytes / 4;
    if constexpr (bytes == 2) PREDICATED_STORE("b16 [%0], %2", "h"(static_cast<u16>(words[0])));
    if constexpr (bytes == 4) PREDICATED_STORE("b32 [%0], %2", "r"(words[0]));
    if constexpr (bytes == 8) PREDICATED_STORE("v2.b32 [%0], {%2, %3}", "r"(words[0]), "r"(words[1]));
    if constexpr (bytes == 16)
      PREDICATED_STORE("v4.b32 [%0], {%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]),
                       "r"(words[3]));
  }
#else
  if (valid) store_global(address, vector);
#endif
}

// As store_outputs().
template <int N, int channels>
INLINE void store_outputs_if(bool valid, const KernelArgs& args, OutOffset offset, const float* sums,
                             const Epilogue<channels>& epilogue) {
  const auto residual = load_residual<N>(args, offset, valid);
  float values[N];
  UNROLL
  for (int i = 0; i < N; ++i) values[i] = epilogue.apply(i % channels, sums[i], residual[i]);
  store_global_if(valid, output_of(args) + offset_in(offset), Vector<Out, N>::from(values));
}
