// The rules for layers with 8-bit tensors.
#pragma once

#include "ops/problem.h"

namespace convtune {

// The 8-bit type that a scale or a zero point is for, if the layer is valid.
DType quantized_type(const Problem& problem, QuantKey key);

// Refuses a mix of types, scales and steps that has no meaning, or that no kernel takes. For canonical().
void check_quantization(const Problem& problem);

// Throws InputError unless that operand may hold the value.
void check_value(const Problem& problem, QuantKey key, double value);

// The layer in another arithmetic. One that turns 8-bit gets the scales that models give it, and one that was
// 8-bit loses all that it had. The result is not canonical.
Problem with_arithmetic(Problem problem, Arithmetic arithmetic);

}  // namespace convtune
