// Predicated stores. Given an `if`, the compiler moves each output's loads and arithmetic behind a branch of
// its own, and a thread's outputs then wait for each other.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/epilogue.cuh"

// As store_outputs().
template <int N, int channels>
INLINE void store_outputs_if(bool valid, const KernelArgs& args, OutOffset offset, const float* sums,
                             const Epilogue<channels>& epilogue) {
  const auto outputs = finished<N>(sums, load_residual<N>(args, offset, valid), epilogue);
  store_global_if(valid, output_of(args) + offset_in(offset), outputs);
}
