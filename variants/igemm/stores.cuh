// Predicated stores. Given an `if`, the compiler moves each output's loads and arithmetic behind a branch of
// its own, and a thread's outputs then wait for each other.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/epilogue.cuh"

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
