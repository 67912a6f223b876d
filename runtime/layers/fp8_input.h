// Makes the e4m3 input of a layer that the model runs in floats. Its scale follows each call's data, and no
// value can saturate.
#pragma once

#include <variant>

#include "runtime/packing/packed_batch.h"

namespace convtune::layers {

class Fp8Input {
 public:
  // A bias_act with the layer's steps before its op. A bare Problem must be one that needs no tuned kernel:
  // of 16-bit nhwc, with SiLU or no activation.
  using Quantizer = std::variant<Handle, Problem>;

  // `normed_values` are those of each group of a norm, if that is all that makes its scale and shift; else 0.
  Fp8Input(Quantizer quantizer, int64_t normed_values);

  const Problem& problem() const;
  bool takes_moments() const { return std::holds_alternative<Problem>(quantizer_); }
  int64_t workspace_bytes() const;
  int64_t bytes() const;

  // Queues the launches that write it and its scale to `memory`, and binds those in place of the input.
  // `vectors` are the quantiser's, and `constants` what they were made of.
  void make(const PackingMap& layer, const ModulationArgs& vectors, PackedBatch::ScaleAndShift constants,
            std::byte* memory, Operands& operands, Stream stream) const;

 private:
  Quantizer quantizer_;
  Fp8InputArgs search_;  // all but its addresses
};

}  // namespace convtune::layers
