// The sizes and strides of the input and the output, as a depthwise kernel sees them.
#pragma once

#include "variants/common/layer.cuh"

struct Tensors {
  Sizes size;
  InStrides from;
  OutStrides to;

  INLINE explicit Tensors(const KernelArgs& args) : Tensors(extents_of(args)) {}
  INLINE explicit Tensors(const Extents& e) : size(e), from(input_strides(e)), to(output_strides(e)) {}

  // Lets the items of a 1D layer's batch stand in for its rows, so that a tile can span several.
  INLINE Tensors with_batch_as_rows() const {
    Tensors turned = *this;
    if constexpr (layer::rank == 1) {
      turned.size.in.h = turned.size.out.h = size.n;
      turned.from.h = from.n;
      turned.to.h = to.n;
      turned.size.n = 1;
    }
    return turned;
  }
};
