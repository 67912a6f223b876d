// Makes the e4m3 input of a layer that the model runs in floats. Its scale follows each call's data, and no
// value can saturate.
#pragma once

#include "runtime/packing/packed_batch.h"

namespace convtune::layers {

class Fp8Input {
 public:
  // `quantizer` is a bias_act with the layer's steps before its op.
  // `normed_values` are those of each group of a norm, if that is all that makes its scale and shift; else 0.
  Fp8Input(Handle quantizer, int64_t normed_values);

  const Problem& problem() const { return state_of(quantizer_).problem(); }
  int64_t workspace_bytes() const { return static_cast<int64_t>(quantizer_.workspace_bytes()); }
  int64_t bytes() const;

  // Queues the launches that write it and its scale to `memory`, and binds those in place of the input.
  // `vectors` are the quantiser's, and `constants` what they were made of.
  void make(const PackKernels& kernels, const ModulationArgs& vectors, PackedBatch::ScaleAndShift constants,
            std::byte* memory, Operands& operands, Stream stream) const;

 private:
  Handle quantizer_;
  Fp8InputArgs search_;  // all but its addresses
};

}  // namespace convtune::layers
