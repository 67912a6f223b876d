// A chain as its fused kernels are told of it. Host and kernels share this file.
#pragma once

#include "variants/common/layer_spec.cuh"

namespace convtune::chain {

// Channels move in chunks of so many bytes, which is one row of an ldmatrix and half the depth of a product.
constexpr int chunk_bytes = 16;

constexpr int most_listed_stages = 12;

struct StageList {
  Int count, operand_count;
  LayerSpec layers[most_listed_stages];
  Int operand_numbers[most_listed_stages]
                     [step_key_count];  // among the kernel's, by StepKey; negative for none
};

}  // namespace convtune::chain
