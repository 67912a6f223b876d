#pragma once

#include "variants/variant.h"

namespace convtune {

// Turns a Plan whose output is dense and in f32 into one of the target, whose output has 8 bits.
void add_quantizing_pass(const Target& target, Plan& plan);

}  // namespace convtune
