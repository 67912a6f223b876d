// A layer whose products are of floats needs no kernel of its own for 8-bit weights or an 8-bit output. Each
// such weight is exact in every float type, so packing widens it, and its scale is the `scale` step. The
// output is made in f32, and then quantised by a pass.
#pragma once

#include "variants/variant.h"

namespace convtune {

// For a quantised layer.
Support has_float_form(const Problem& problem);

Target float_form(Target target);

// Turns a Plan of the float form into one of `given`.
void complete_float_form(const Target& given, Plan& plan);

}  // namespace convtune
