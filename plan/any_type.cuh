// For kernels that learn their tensors' types from their arguments.
#pragma once

#include "device/kernel/memory.cuh"
#include "ops/element_math.h"

// Returns use(a value of the type).
template <class Use>
INLINE auto with_type(convtune::DType type, Use use) {
  if (type == convtune::DType::f16) return use(Half{});
  if (type == convtune::DType::bf16) return use(BFloat{});
  return use(0.0f);
}

INLINE float load_value(const void* data, convtune::DType type, i64 offset) {
  return with_type(type, [&]<class T>(T) { return load_global<1>(static_cast<const T*>(data) + offset)[0]; });
}

INLINE float rounded_to(convtune::DType type, float value) {
  return with_type(type, [&]<class T>(T) { return to_float(from_float<T>(value)); });
}
