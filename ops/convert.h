#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/element_math.h"

namespace convtune {

// Values to and from the bytes of a tensor of the type. Rounds once, to nearest even. Only f32, f16 and
// bf16 overflow to infinities; the others saturate.
std::string encode(DType type, std::span<const double> values);
std::vector<double> decode(DType type, std::string_view bytes);

}  // namespace convtune
