// Branch-free access to a tile's inputs, for kernels that unroll hundreds of accesses.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/input.cuh"

// The arguments with their tensors advanced to a tile, so that offsets within it become immediates.
INLINE KernelArgs advanced(KernelArgs args, Index input, Index output) {
  args.input = input_of(args) + input;
  args.add = static_cast<const In*>(args.add) + input;
  args.output = static_cast<Out*>(args.output) + output;
  args.residual = static_cast<const Out*>(args.residual) + output;
  return args;
}

template <int N>
INLINE Vector<In, N> load_input_if(bool valid, const KernelArgs& args, Index offset) {
  if constexpr (layer::plain_input) return load_global_if<N>(valid, input_of(args) + offset);
  return load_input<N>(args, offset, valid);
}
