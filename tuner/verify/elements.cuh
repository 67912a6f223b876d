// How the verifier's kernels go over tensors of any type.
#pragma once

#include "device/kernel/number_types.cuh"
#include "tuner/verify/kernel_arguments.h"

using namespace convtune;

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name to declare
#define FOR_EACH_ELEMENT(i, count)                                            \
  for (i64 i = i64{blockIdx.x} * verifier_threads + threadIdx.x; i < (count); \
       i += i64{gridDim.x} * verifier_threads)
// NOLINTEND(bugprone-macro-parentheses)

INLINE float element(const void* data, DType type, i64 i) {
  if (type == DType::f16) return to_float(static_cast<const Half*>(data)[i]);
  if (type == DType::bf16) return to_float(static_cast<const BFloat*>(data)[i]);
  return static_cast<const float*>(data)[i];
}
