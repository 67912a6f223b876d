#pragma once

#include <optional>
#include <string_view>

#include "ops/problem.h"

namespace convtune::benchdnn {

// The layout that a format tag such as "axb" or "nchw" names; nothing for "any" and for blocked ones.
inline std::optional<Layout> layout_of(std::string_view tag) {
  for (const std::string_view first : {"abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw", "ncx"}) {
    if (tag == first) return Layout::nchw;
  }
  for (const std::string_view last : {"axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc", "nxc"}) {
    if (tag == last) return Layout::nhwc;
  }
  return std::nullopt;
}

}  // namespace convtune::benchdnn
