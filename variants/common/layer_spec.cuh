// A layer as its kernels are told of it. Host and kernels share this file; kernels read it through layer.cuh.
#pragma once

#include "ops/quantization.h"
#include "ops/steps.h"
#include "plan/kernel_args.h"
#include "variants/common/from_host.cuh"

namespace convtune {

// How a tensor like the input or the output lies in memory.
struct ViewSpec {
  Flag has_strides;    // else they follow from its extents
  Wide pitch;          // from one pixel of a row to the next
  OuterStrides outer;  // zero in a size-generic kernel, which takes them as arguments
};

struct StepSpec {
  Flag present;
  Int act;           // an Act
  Wide number_bits;  // of its number, a float
  Flag by_item;
  ViewSpec operand;
  Int slot;  // of its operand among Offsets; 0 if it lies as the input or the output does
};

struct LayerSpec {
  Int op, rank;  // an Op
  Flag size_generic, wide_index;
  Wide n, c, k, groups, moment_groups;
  Triple<Wide> in, out;  // zero in a size-generic kernel, as is `n`, so that a family shares one compilation
  Triple<Int> filter, stride, dilation, pad;
  Int arithmetic, in_type, weight_type, out_type, layout, out_layout, pad_mode,
      in_norm;  // the values of their enums
  Flag plain_input, upsamples, shuffles, is_mirrored, has_one_scale, has_quantizers;
  Wide epsilon_bits;
  StepSpec steps[step_key_count];
  Int grains[quant_key_count];

  Flag has_views;
  ViewSpec input, output;
  Int input_slots, output_slots;
};

}  // namespace convtune
