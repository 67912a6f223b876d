// benchdnn's attributes as a layer's epilogue. Both return what a spec cannot say, or nothing if it says all.
#pragma once

#include <string_view>

#include "ops/problem.h"

namespace convtune::benchdnn {

// "src:common:2+wei:per_oc"
std::string_view apply_scales(std::string_view scales, Problem& p);

// "sum+relu:0.1". The layer must have its batch size, types and layouts.
std::string_view apply_post_ops(std::string_view post_ops, Problem& p);

}  // namespace convtune::benchdnn
