// benchdnn's attributes as a layer's epilogue. Applying them returns what a spec cannot say, if anything.
#pragma once

#include <optional>
#include <string_view>

#include "ops/problem.h"

namespace convtune::benchdnn {

// The layout that a format tag such as "axb" or "nchw" names; nothing for "any" and for blocked ones.
std::optional<Layout> layout_of(std::string_view tag);

// "src:common:2+wei:per_oc"
std::string_view apply_scales(std::string_view scales, Problem& p);

// "sum+relu:0.1". The layer must have its batch size, types and layouts.
std::string_view apply_post_ops(std::string_view post_ops, Problem& p);

}  // namespace convtune::benchdnn
