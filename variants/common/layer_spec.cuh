// A layer as its kernels are told of it. Host and kernels share this file; kernels read it through layer.cuh.
#pragma once

#include "ops/steps.h"
#include "variants/common/from_host.cuh"

namespace convtune {

struct StepSpec {
  Flag present;
  Int act;           // an Act
  Wide number_bits;  // of the activation's number, a float
};

struct LayerSpec {
  Int op, rank;  // an Op
  Flag size_generic, wide_index;
  Wide n, c, k, groups;
  Triple<Wide> in, out;  // zero in a size-generic kernel, as is `n`, so that a family shares one compilation
  Triple<Int> filter, stride, dilation, pad;
  Int arithmetic, out_type, layout, out_layout;  // the values of their enums
  Flag plain_input;
  StepSpec steps[step_key_count];
};

}  // namespace convtune
