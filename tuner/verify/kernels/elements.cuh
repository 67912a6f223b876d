// How the verifier's kernels go over tensors of any type.
#pragma once

#include "constants.h"
#include "device/kernel/byte_types.cuh"
#include "tuner/verify/kernels/kernel_arguments.h"

using namespace convtune;

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name to declare
#define FOR_EACH_ELEMENT(i, count)                                            \
  for (i64 i = i64{blockIdx.x} * verifier_threads + threadIdx.x; i < (count); \
       i += i64{gridDim.x} * verifier_threads)
// NOLINTEND(bugprone-macro-parentheses)

// Holds any element of the layer's tensors, which for i32 a float does not.
using Element = Select<layer::is_quantized != 0, double, float>;

INLINE Element element(const void* data, DType type, i64 i) {
  if (layer::is_quantized && !is_float(type)) {
    if (type == DType::i32) return static_cast<const int*>(data)[i];
    const u32 bits = static_cast<const unsigned char*>(data)[i];
    return type == DType::e4m3 ? unpack_byte<E4M3>(bits, 0)
           : type == DType::i8 ? unpack_byte<I8>(bits, 0)
                               : unpack_byte<U8>(bits, 0);
  }
  if (type == DType::f16) return to_float(static_cast<const Half*>(data)[i]);
  if (type == DType::bf16) return to_float(static_cast<const BFloat*>(data)[i]);
  return static_cast<const float*>(data)[i];
}
