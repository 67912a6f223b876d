// Branch-free access to a tile's inputs, for kernels that unroll hundreds of accesses.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/input.cuh"

// The arguments with their tensors advanced to a tile, so that offsets within it become immediates.
INLINE KernelArgs advanced(KernelArgs args, InOffset input, OutOffset output) {
  args.input = input_of(args) + offset_in(input);
  args.add = static_cast<const In*>(args.add) + offset_in_operand<StepKey::add>(input);
  args.output = static_cast<Out*>(args.output) + offset_in(output);
  args.residual = static_cast<const Out*>(args.residual) + offset_in_operand<StepKey::residual>(output);
  return args;
}

template <int N>
INLINE Vector<In, N> load_input_if(bool valid, const KernelArgs& args, InOffset offset) {
  if constexpr (layer::plain_input) return load_global_if<N>(valid, input_of(args) + offset_in(offset));
  return load_input<N>(args, offset, valid);
}
